"""The farm, as a program uses it."""

import contextlib
import os
import secrets
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from kernelfarm.client.admin import Access
from kernelfarm.client.connection import Connection
from kernelfarm.client.downloads import Downloads
from kernelfarm.client.options import Overrides, Selectors
from kernelfarm.client.run import Run
from kernelfarm.model.device import Device
from kernelfarm.model.errors import FarmError, KernelfarmError, UsageError
from kernelfarm.model.job import Job
from kernelfarm.model.overview import FarmStatus
from kernelfarm.model.result import Result
from kernelfarm.transport import wire
from kernelfarm.transport.address import Address
from kernelfarm.transport.logins import CLIENTS, find_tracker
from kernelfarm.v1 import farm_pb2

if TYPE_CHECKING:
    from kernelfarm.manifest.benchmark import Benchmark

PathLike: TypeAlias = str | os.PathLike[str]
Benchmarks: TypeAlias = "Benchmark | PathLike | Iterable[Benchmark | PathLike]"

# Up to this much goes inside the request. Above it, asking what is missing is worth its round trip.
INLINE_BYTES = 256 << 10


def connect(url: str | None = None, *, token: str | None = None, ca: PathLike | None = None) -> "Farm":
    """Connect to the tracker at `url`, or $KFARM_TRACKER, or that of the latest login; or else start a private farm.

    `token` and `ca`, a file, default to $KFARM_TOKEN and $KFARM_CA, and then to those of a login to that tracker.
    """
    return Farm(find_tracker(url, CLIENTS, token, ca))


class Farm:
    """Get one from connect(). Close it, or use it in a with statement. Threads may share one."""

    def __init__(self, address: Address | None = None) -> None:
        self._connection = Connection(address)
        self.address = self._connection.address
        self.access = Access(self._connection)
        # A private farm cancels a run whose stream closes, which collecting the Run would do.
        self._attached: dict[str, Run] = {}

    @property
    def is_private(self) -> bool:
        return self._connection.is_private

    def run(self, benchmarks: Benchmarks, **options: Any) -> list[Result]:
        """Build, check and time, and return the results in order. The options are those of submit()."""
        return _wait_or_cancel(self.submit(benchmarks, **options))

    def submit(
        self,
        benchmarks: Benchmarks,
        *,
        on: Selectors | None = None,
        sizes: Mapping[str, object] | None = None,
        defines: Mapping[str, object] | None = None,
        samples: int | None = None,
        warmup: int | None = None,
        cache: str | None = None,
        timeout: float | None = None,
        build_timeout: float | None = None,
        wait_for_device: float | None = None,
        seed: int | None = None,
        sanitize: bool = False,
        priority: int = 0,
        save: PathLike | None = None,
    ) -> Run:
        """Return as soon as the run is stored. The options mean what those of `kfarm run` do."""
        overrides = Overrides(
            on=on,
            samples=samples,
            warmup=warmup,
            cache=cache,
            timeout=timeout,
            build_timeout=build_timeout,
            wait_for_device=wait_for_device,
            seed=seed,
            sanitize=sanitize,
            priority=priority,
            save=save is not None,
        )
        return self._plan_and_start(benchmarks, sizes, defines, overrides, arrays=save)

    def build(self, benchmarks: Benchmarks, target: str | None = None, **options: Any) -> list[Result]:
        """Compile and verify only. The options are those of submit_build()."""
        return _wait_or_cancel(self.submit_build(benchmarks, target, **options))

    def submit_build(
        self,
        benchmarks: Benchmarks,
        target: str | None = None,
        *,
        on: Selectors | None = None,
        sizes: Mapping[str, object] | None = None,
        defines: Mapping[str, object] | None = None,
        build_timeout: float | None = None,
        output: PathLike | None = None,
    ) -> Run:
        """Build for a target, or else for the device that `on` selects. Binaries are written to `output`."""
        overrides = Overrides(on=on, target=target, build_timeout=build_timeout, build_only=True)
        return self._plan_and_start(benchmarks, sizes, defines, overrides, binaries=output)

    def get(self, run_id: str, *, save: PathLike | None = None) -> Run:
        """Return an earlier run with the results that it has now. "last" names your latest run."""
        run = Run(self._connection, self._resolve(run_id), Downloads(self._connection, arrays=_path(save)))
        run._read_stored()
        return run

    def rerun(self, run_id: str, *, save: PathLike | None = None, **options: Any) -> Run:
        """Submit an earlier run's jobs again, from the tracker's record of them.

        It takes the options of submit(), except for sizes, defines and seed.
        """
        overrides = Overrides(save=save is not None, seed=None, **options)
        request = farm_pb2.RunId(run=self._resolve(run_id))
        stored = self._connection.call(lambda: self._connection.farm.GetJobs(request))
        if wire.has_unknown_fields(stored):  # the jobs would be run without them
            raise self._connection.too_new("that run has settings that this one doesn't know")
        jobs = overrides.apply(self._connection.decode(Job, job) for job in stored.jobs)
        # New selectors make one job of those that differed only in theirs.
        distinct = {wire.to_bytes(job): job for job in jobs}.values() if overrides.on else jobs
        return self._start(list(distinct), {}, Downloads(self._connection, arrays=_path(save)), overrides.priority)

    def cancel(self, run_id: str) -> int:
        """End a run's unfinished jobs as cancelled, and return how many there were."""
        return Run(self._connection, self._resolve(run_id), Downloads(self._connection)).cancel()

    def devices(self) -> list[Device]:
        answer = self._connection.call(lambda: self._connection.farm.ListDevices(farm_pb2.ListDevicesRequest()))
        return [self._connection.decode(Device, device) for device in answer.devices]

    def status(self, *, jobs: int = 50, own_runs: bool = False) -> FarmStatus:
        """Describe up to that many unfinished jobs, and the latest runs of everyone or of the caller."""
        request = farm_pb2.GetStatusRequest(jobs=jobs, own_runs=own_runs)
        return self._connection.decode(
            FarmStatus, self._connection.call(lambda: self._connection.farm.GetStatus(request))
        )

    def close(self) -> None:
        """Unfinished runs go on at a tracker, and are cancelled on a private farm."""
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self.close()

    def _resolve(self, run_id: str) -> str:
        if run_id != "last":
            return run_id
        if not (runs := self.status(jobs=1, own_runs=True).runs):
            raise UsageError("there is no last run: you have run nothing on this farm.")
        return runs[0].run

    def _plan_and_start(
        self,
        benchmarks: Benchmarks,
        sizes: Mapping[str, object] | None,
        defines: Mapping[str, object] | None,
        overrides: Overrides,
        binaries: PathLike | None = None,
        arrays: PathLike | None = None,
    ) -> Run:
        from kernelfarm.manifest.benchmark import gather  # most commands plan nothing
        from kernelfarm.manifest.plan import make_plan

        plan = make_plan(gather(benchmarks), sizes or {}, defines or {}, overrides.seed or 0)
        downloads = Downloads(self._connection, _path(binaries), _path(arrays))
        return self._start(overrides.apply(plan.jobs), plan.blobs, downloads, overrides.priority)

    def _start(
        self, jobs: list[Job], blobs: Mapping[str, Path | bytes], downloads: Downloads, priority: int = 0
    ) -> Run:
        run = Run(self._connection, secrets.token_hex(6), downloads)
        request = farm_pb2.SubmitRequest(
            run=run.id, jobs=map(wire.encode, jobs), attached=self.is_private, priority=priority
        )
        needed = {file.digest for job in jobs for file in job.files()}
        self._send_blobs({digest: blobs[digest] for digest in blobs if digest in needed}, request)
        try:
            run._submit(request)
        except KeyboardInterrupt:
            with contextlib.suppress(KernelfarmError):  # it may not have arrived
                run.cancel()
            raise
        if self.is_private:
            for finished in [each for each in list(self._attached.values()) if each.done]:
                self._attached.pop(finished.id, None)
            self._attached[run.id] = run
        return run

    def _send_blobs(self, blobs: Mapping[str, Path | bytes], request: farm_pb2.SubmitRequest) -> None:
        large, room = {}, INLINE_BYTES
        for digest, content in blobs.items():
            if isinstance(content, bytes) and len(content) <= room:
                request.blobs.add(digest=digest, data=content)
                room -= len(content)
            else:
                large[digest] = content

        try:
            if large:
                self._connection.greet()  # so that a link that drops during the upload is waited for
                self._connection.call(lambda: self._connection.blobs.upload_missing(large))
        except OSError as error:
            raise UsageError(f"{error.filename} can't be read: {error.strerror}.") from None


def _path(path: PathLike | None) -> Path | None:
    if not isinstance(path, str | os.PathLike | None):
        raise UsageError(f"save and output name a folder, unlike {path!r}.")
    return None if path is None else Path(path)


def _wait_or_cancel(run: Run) -> list[Result]:
    try:
        return run.wait()
    except KeyboardInterrupt as interrupt:
        try:
            run.cancel()
        except FarmError as error:
            interrupt.add_note(f"Run {run.id} was not cancelled: {error}")
        raise
