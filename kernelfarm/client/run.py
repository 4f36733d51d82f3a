"""A run that a client follows."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import grpc

from kernelfarm.client.connection import Connection, UnreachableError
from kernelfarm.client.downloads import Downloads
from kernelfarm.client.records_client import RecordsClient
from kernelfarm.client.result_lists import Comparisons, Evaluation, Results
from kernelfarm.model.command import Printed
from kernelfarm.model.errors import FarmError, KernelfarmError
from kernelfarm.model.inheritance import Inheritance
from kernelfarm.model.overview import Context, Pending, RunSummary
from kernelfarm.model.profile_differences import ProfileDifference, compare_profiles
from kernelfarm.model.result import Result, with_latest_peak_rates
from kernelfarm.transport import wire
from kernelfarm.v1 import farm_pb2

if TYPE_CHECKING:
    import pandas

# A user who has pressed Ctrl-C is waiting for their prompt, so cancelling doesn't retry for long.
CANCEL_TIMEOUT_S = 3.0


class Run:
    """Jobs that were submitted together. Iterating yields each result as it arrives.

    `total`, `results` and `pending` are as of the last update. Only cancel() may be called from a
    thread other than the one that reads.
    """

    def __init__(
        self,
        connection: Connection,
        run_id: str,
        downloads: Downloads,
        context: Context | None = None,
        inherited: Inheritance | None = None,
    ) -> None:
        self.id = run_id
        self._context = context
        self.total = 0
        self._connection, self._downloads = connection, downloads
        self._inherited = inherited or Inheritance()
        self._arrived = list(self._inherited.results)
        self._ended: set[str] = set()
        self._pending: list[Pending] = []
        self._stream: Any = None
        self._interrupted = False
        self._on_printed: Callable[[Printed], None] = lambda _: None

    @property
    def context(self) -> Context:
        """The run's kind, git commit, branch and labels."""
        self._context = self._context or self.summary().context
        return self._context

    def summary(self) -> RunSummary:
        return RecordsClient(self._connection).summary(self.id)

    @property
    def done(self) -> bool:
        return 0 < self.total == len(self._arrived)

    @property
    def results(self) -> Results:
        """The results so far, in the order of their jobs."""
        return Results(sorted(with_latest_peak_rates(self._arrived), key=self._inherited.place_of), self.id)

    @property
    def comparisons(self) -> Comparisons:
        kind = Evaluation if self.context.kind == "eval" else Comparisons
        return kind(self.results, self.context, self.total - self.finished)

    @property
    def profile_differences(self) -> list[tuple[Result, Result, list[ProfileDifference]]]:
        """For a profile of two benchmarks: each of A's and B's pairs of results, with what differs between them."""
        return compare_profiles(self.results, self.context.a_jobs)

    @property
    def finished(self) -> int:
        return len(self._arrived)

    @property
    def pending(self) -> list[Pending]:
        """What the first few unfinished jobs are doing or waiting for."""
        return [each for each in self._pending if each.job not in self._ended]

    def __iter__(self) -> Iterator[Result]:
        position = 0
        while position < len(self._arrived) or not self.done:
            if position < len(self._arrived):
                yield self._arrived[position]
                position += 1
            else:
                self.update()

    def wait(self) -> Results:
        """Return every result, in the order of their jobs."""
        while not self.done:
            self.update()
        return self.results

    def cancel(self) -> int:
        """End the unfinished jobs as cancelled, and return how many there were."""
        request = farm_pb2.RunId(run=self.id)
        return int(self._connection.call(lambda: self._connection.farm.Cancel(request), CANCEL_TIMEOUT_S).cancelled)

    def update(self) -> None:
        """Wait for the tracker's next update of this run, unless the run is over."""
        if not self.done:
            request = farm_pb2.WatchRequest(run=self.id, follow=True)
            self._receive(lambda: self._connection.farm.Watch(request))

    def report(self, format: str = "html", *, fail_on: str = "slower") -> str:
        """Return the results so far as html, markdown, junit, csv or gbench. `fail_on` is for junit."""
        return self.reports(format, fail_on=fail_on)[format]

    def reports(self, *formats: str, fail_on: str = "slower") -> dict[str, str]:
        """Return several formats of one report, by name."""
        from kernelfarm.client.reporting import render_run

        summary = self.summary()
        whole = dataclasses.replace(summary, total=summary.total + len(self._inherited.results))
        return render_run(self._connection, whole, self.results, self.pending, formats, fail_on)

    def to_json(self) -> dict[str, Any]:
        """Return what `--json` prints, less its `schema`."""
        return self._document(with_results=True)

    def to_pandas(self) -> "pandas.DataFrame":
        """Return a row for each result so far."""
        return self.results.to_pandas()

    def _repr_html_(self) -> str:
        return self.results._repr_html_(self.total - self.finished)

    def __repr__(self) -> str:
        return f"<Run {self.id}: {len(self._arrived)} of {self.total} jobs finished>"

    def _document(self, *, with_results: bool) -> dict[str, Any]:
        results, context = self.results if with_results else Results(), dataclasses.asdict(self.context)
        unpaired = {key: context.pop(key) for key in ("added", "removed", "missing")}
        document = {
            "run": self.id,
            "context": context,
            "results": [result.to_json() for result in results],
            "unfinished": self.total - len(results),
        }
        if self.context.a is not None:
            compared = [each.to_json() for each in Comparisons(results, self.context)]
            document |= {"comparisons": compared, **unpaired, "url": self._url()}
        if self.context.kind == "eval":
            judged = Evaluation(results, self.context)
            document |= {"solutions": [it.to_json() for it in judged.solutions], "summary": judged.summary.to_json()}
        if context.pop("a_jobs") and with_results:
            document["differences"] = [
                {"a": a.job, "b": b.job, "differences": [each._asdict() for each in found]}
                for a, b, found in self.profile_differences
            ]
        return document

    def _url(self) -> str | None:
        with contextlib.suppress(KernelfarmError):  # the results are worth printing without it
            return None if self._connection.is_private else self.summary().url
        return None

    def _submit(self, request: farm_pb2.SubmitRequest) -> None:
        self._receive(lambda: self._connection.farm.Submit(request))

    def _receive(self, open_stream: Callable[[], Any]) -> None:
        def read() -> farm_pb2.RunUpdate:
            # A stream whose read was interrupted can't be read again. Keep it open until the new stream has answered,
            # since a private farm cancels a run that nobody watches.
            stream = open_stream() if self._stream is None or self._interrupted else self._stream
            previous, self._stream, self._interrupted = self._stream, stream, True
            try:
                update: farm_pb2.RunUpdate = next(stream)
            except grpc.RpcError:
                self._stream = None
                raise
            if previous not in (None, stream):
                previous.cancel()
            return update

        try:
            update = self._connection.call(read)
        except FarmError as error:
            may_be_stored = self.total or (isinstance(error, UnreachableError) and error.may_have_arrived)
            if not may_be_stored:
                raise
            raise self._connection.with_fate(
                error, self.id, "goes on" if self.total else "may have been stored"
            ) from None
        self._absorb(update)
        self._interrupted = False

    def _close_stream(self) -> None:
        stream, self._stream = self._stream, None
        if stream is not None:
            stream.cancel()

    def _absorb(self, update: farm_pb2.RunUpdate) -> None:
        self.total = update.total + len(self._inherited.results)
        for piece in update.printed:
            self._on_printed(wire.decode(Printed, piece))
        for message in update.results:
            if message.job not in self._ended:  # a new stream starts from the beginning
                result = self._downloads.complete(wire.decode(Result, message), one_of_many=self.total > 1)
                self._ended.add(result.job)
                self._arrived.append(result)
        if update.pending:
            self._pending = [wire.decode(Pending, each) for each in update.pending]


def stored_run(
    connection: Connection, run_id: str, downloads: Downloads | None = None, inherited: Inheritance | None = None
) -> Run:
    """Return an earlier run with the results that it has now."""
    run = Run(connection, run_id, downloads or Downloads(connection), inherited=inherited)
    for update in connection.call(lambda: list(connection.farm.Watch(farm_pb2.WatchRequest(run=run_id)))):
        run._absorb(update)
    return run


def inheritance_from(connection: Connection, run_ids: Sequence[str]) -> Inheritance:
    """Each of the runs has ended, and resumed the one before it. Raise UsageError if any has been deleted."""
    return Inheritance.of(stored_run(connection, each).results for each in run_ids)
