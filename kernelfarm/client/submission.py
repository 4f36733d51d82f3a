"""Sends jobs and their files to the tracker, as one run."""

import contextlib
import copy
import secrets
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from kernelfarm.client.connection import Connection
from kernelfarm.client.downloads import Downloads
from kernelfarm.client.git import Revision
from kernelfarm.client.run import Run
from kernelfarm.model.errors import FarmError, KernelfarmError, UsageError
from kernelfarm.model.file_lists import FileLists, files_of
from kernelfarm.model.inheritance import Inheritance
from kernelfarm.model.job import Job
from kernelfarm.model.overview import Context
from kernelfarm.model.validation import validate_context
from kernelfarm.model.wording import as_text
from kernelfarm.transport import wire
from kernelfarm.v1 import blobs_pb2, farm_pb2

# Files up to this total go inside the request. For more, it is worth a round trip to ask which the tracker lacks.
INLINE_BYTES = 256 << 10


def context_of(kind: str, revision: Revision, labels: Mapping[str, object] | None) -> Context:
    if not isinstance(labels, Mapping | None):
        raise UsageError(f"labels must map names to values, unlike {labels!r}.")
    given = {as_text(name): as_text(value) for name, value in (labels or {}).items()}
    context = Context(kind, revision.commit, revision.branch, revision.dirty, given, order=revision.order)
    validate_context(context)
    return context


class _Unfinished:
    """Keeps a client's runs from being garbage-collected, since a private farm cancels a run whose stream closes."""

    def __init__(self) -> None:
        self.runs: dict[str, Run] = {}
        self._sweep_at = 0

    def add(self, run: Run) -> None:
        """Those that have ended are dropped only now and then, or thousands in flight would take quadratic time."""
        if len(self.runs) >= self._sweep_at:
            for finished in [each for each in list(self.runs.values()) if each.done]:
                self.runs.pop(finished.id, None)
            self._sweep_at = 2 * len(self.runs)
        self.runs[run.id] = run


class Submitter:
    def __init__(self, connection: Connection) -> None:
        self._connection, self._unfinished = connection, _Unfinished()
        self._on_start: Callable[[Run], None] = lambda _: None
        # The ids of the runs that this client has begun.
        self.begun: set[str] = set()

    def watched_by(self, on_start: Callable[[Run], None]) -> "Submitter":
        watched = copy.copy(self)
        watched._on_start = on_start
        return watched

    def start(
        self,
        jobs: Sequence[Job],
        blobs: Mapping[str, Path | bytes],
        context: Context,
        priority: int = 0,
        downloads: Downloads | None = None,
        inherited: Inheritance | None = None,
    ) -> Run:
        """Return once the run is stored. Files that aren't among the blobs must be on the tracker."""
        connection = self._connection
        run = Run(connection, secrets.token_hex(6), downloads or Downloads(connection), context, inherited)
        lists = FileLists()
        packed = [lists.pack(job) for job in jobs]
        request = farm_pb2.SubmitRequest(
            run=run.id,
            jobs=map(wire.keywords, packed),
            file_lists=map(wire.keywords, lists),
            attached=connection.is_private,
            priority=priority,
            context=wire.encode(context),
        )
        self.begun.add(run.id)
        needed = {file.digest for file in files_of(jobs)}
        self._send_blobs({digest: blobs[digest] for digest in blobs if digest in needed}, request, jobs)
        try:
            run._submit(request)
        except KeyboardInterrupt:
            with contextlib.suppress(KernelfarmError):  # the run may never have been stored
                run.cancel()
            raise
        if connection.is_private:
            self._unfinished.add(run)
        self._on_start(run)
        return run

    def _send_blobs(
        self, blobs: Mapping[str, Path | bytes], request: farm_pb2.SubmitRequest, jobs: Sequence[Job]
    ) -> None:
        large, room = {}, INLINE_BYTES
        for digest, content in blobs.items():
            if isinstance(content, bytes) and len(content) <= room:
                request.blobs.add(digest=digest, data=content)
                room -= len(content)
            else:
                large[digest] = content

        try:
            if large:
                self._connection.greet()  # after one answer, a link that drops in the upload is retried for longer
                self._connection.call(lambda: self._connection.blobs.upload_missing(large, _destinations(jobs)))
        except OSError as error:
            raise UsageError(f"{error.filename} can't be read: {error.strerror}.") from None


def _destinations(jobs: Sequence[Job]) -> dict[str, blobs_pb2.Destination]:
    """Return where the first job that has each file of arrays will run."""
    first = {file.digest: job for job in reversed(jobs) if not job.placement.build_only for file in job.array_files()}
    return {at: blobs_pb2.Destination(selector=it.placement.selector, backends=it.backends) for at, it in first.items()}


def finish_or_cancel(run: Run, wait: Callable[[Run], object] = Run.wait) -> Run:
    try:
        wait(run)
    except KeyboardInterrupt as interrupt:
        try:
            run.cancel()
        except FarmError as error:
            interrupt.add_note(f"Run {run.id} was not cancelled: {error}")
        raise
    return run
