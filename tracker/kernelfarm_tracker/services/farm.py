"""The Farm service."""

import asyncio
import contextlib
import dataclasses
import hashlib
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any
from weakref import WeakValueDictionary

from grpc import StatusCode

from kernelfarm.model.file_lists import FileList, FileLists, files_of
from kernelfarm.model.job import Job
from kernelfarm.model.overview import Context, FarmStatus, Pending
from kernelfarm.model.validation import RUN_ID, validate_context, validate_job
from kernelfarm.transport import wire
from kernelfarm.v1 import farm_pb2, farm_pb2_grpc, job_pb2, result_pb2
from kernelfarm.version import __version__
from kernelfarm_tracker.access.admission import Admission
from kernelfarm_tracker.access.interceptor import CALLER
from kernelfarm_tracker.engine import Engine
from kernelfarm_tracker.mailbox import Mailbox
from kernelfarm_tracker.refusal import RefusalError, no_such_run
from kernelfarm_tracker.result_batches import result_batches
from kernelfarm_tracker.run_filter import RunFilter
from kernelfarm_tracker.scheduler import events, views
from kernelfarm_tracker.scheduler.instructions import Publish
from kernelfarm_tracker.services.blobs import blob_errors
from kernelfarm_tracker.services.records import latest_run_of
from kernelfarm_tracker.store.rows import RunRecord

LONGEST_TITLE = 200
PROGRESS_S, RUNS_AT_FULL_RATE = 0.25, 100
PENDING_PER_UPDATE = 8
WATCHED_PLACES, PLACES_S = 2000, 1.0
PENDING_IN_STATUS, MOST_PENDING = 50, 10_000
RUNS_IN_STATUS = 10
RESULTS_PER_UPDATE = 64
MOST_POSITIONS = 1000
# Decoding a large submission yields to the event loop after this many jobs, so that heartbeats get through.
JOBS_PER_YIELD = 200
# Files in one run's sources. Without it, a small request could name one long list in many, and fill the memory.
MOST_UNPACKED = 10_000_000


class FarmService(farm_pb2_grpc.FarmServicer):
    def __init__(self, engine: Engine, admission: Admission, *, wait_for_workers: bool) -> None:
        self._engine, self._admission = engine, admission
        self._wait_for_workers = wait_for_workers
        self._places_expire = 0.0
        self._submitting = WeakValueDictionary[str, asyncio.Lock]()

    async def Submit(self, request: farm_pb2.SubmitRequest, context: Any) -> AsyncIterator[farm_pb2.RunUpdate]:
        engine, run, caller = self._engine, request.run, CALLER.get()
        if not (RUN_ID.fullmatch(run) and request.jobs):
            raise RefusalError(StatusCode.INVALID_ARGUMENT, "a run needs jobs, and an id of 1 to 64 letters and digits")
        with contextlib.ExitStack() as held:
            # A retry of this submission, on another stream, waits until this attempt has been stored or refused.
            async with self._submitting.setdefault(run, asyncio.Lock()):
                known, fingerprint = await engine.find_run(run), _fingerprint(request)
                if known and (known.fingerprint, known.user) != (fingerprint, caller.token.name):
                    raise RefusalError(StatusCode.ALREADY_EXISTS, f"there is already a run {run}, of other jobs")
                jobs = [] if known else await self._admit(request)  # a repeat has passed the limits once
                news = held.enter_context(engine.watching(run))
                if not known:
                    title = ", ".join(dict.fromkeys(job.name for job in jobs))[:LONGEST_TITLE]
                    origin = caller.token.name, request.priority, _read_context(request)
                    record = RunRecord(run, title, time.time(), request.attached, fingerprint, *origin)
                    engine.submit(record, jobs, caller.group)
            await engine.journal.durable()
            total, stored = await self._stored(run) if known else (len(jobs), [])
            async for update in self._follow(run, total, stored, news):
                yield update

    async def Watch(self, request: farm_pb2.WatchRequest, context: Any) -> AsyncIterator[farm_pb2.RunUpdate]:
        run = request.run
        if not request.follow:
            total, stored = await self._stored(run)
            for update in _updates(total, stored, views.pending(self._engine.scheduler, PENDING_IN_STATUS, run)):
                yield update
            return
        # Listening starts before reading, so that a result can come twice but can't be missed.
        with self._engine.watching(run) as news:
            async for update in self._follow(run, *await self._stored(run), news):
                yield update

    async def Cancel(self, request: farm_pb2.RunId, context: Any) -> farm_pb2.CancelResponse:
        caller, run = CALLER.get(), await self._engine.find_run(request.run)
        if run is None:
            raise no_such_run(request.run)
        if run.user != caller.token.name and not caller.is_admin:
            problem = f"run {run.id} belongs to '{run.user}'. Only they or an admin can cancel it."
            raise RefusalError(StatusCode.PERMISSION_DENIED, problem)
        state = self._engine.scheduler.jobs.runs.get(request.run)
        unfinished = len(state.unfinished) if state else 0
        self._engine.apply(events.Cancelled(request.run, "the run was cancelled"))
        await self._engine.journal.durable()
        return farm_pb2.CancelResponse(cancelled=unfinished)

    async def GetJobs(self, request: farm_pb2.GetJobsRequest, context: Any) -> farm_pb2.Jobs:
        positions = request.positions[:MOST_POSITIONS]
        stored = await self._engine.journal.read(lambda store: store.submitted_jobs(request.run, positions))
        if not stored.jobs:
            raise no_such_run(request.run)
        lists = map(job_pb2.FileList.FromString, stored.file_lists)
        return farm_pb2.Jobs(jobs=map(job_pb2.Job.FromString, stored.jobs), file_lists=lists)

    async def ListDevices(self, request: farm_pb2.ListDevicesRequest, context: Any) -> farm_pb2.Devices:
        if self._wait_for_workers:
            await self._engine.settled.wait()
        return farm_pb2.Devices(devices=map(wire.encode, views.devices(self._engine.scheduler, CALLER.get().group)))

    async def GetStatus(self, request: farm_pb2.GetStatusRequest, context: Any) -> farm_pb2.FarmStatus:
        if self._wait_for_workers:
            await self._engine.settled.wait()
        user = CALLER.get().token.name if request.own_runs else None
        runs = await self._engine.journal.read(lambda store: store.latest_runs(RUNS_IN_STATUS, RunFilter(user=user)))
        scheduler, wanted = self._engine.scheduler, min(max(request.jobs, 0), MOST_PENDING) or PENDING_IN_STATUS
        status: farm_pb2.FarmStatus = wire.encode(
            FarmStatus(
                __version__,
                tuple(views.workers(scheduler, CALLER.get().group)),
                scheduler.jobs.unfinished_by_user.total(),
                tuple(views.pending(scheduler, wanted)),
                tuple(runs),
                dataclasses.asdict(self._admission.limits),
                tuple(self._admission.quotas.values()),
                tuple(sorted(scheduler.registry.drained)),
            )
        )
        return status

    async def _admit(self, request: farm_pb2.SubmitRequest) -> list[Job]:
        caller = CALLER.get()
        self._admission.check_run(caller, len(request.jobs), request.priority)
        await latest_run_of(self._engine.journal, _read_context(request).study)
        jobs = await self._read_jobs(request)
        await self._store_blobs(request, jobs)
        self._admission.check_jobs(caller, jobs)
        self._admission.check_run(caller, len(jobs), request.priority)  # other runs may have come in the meantime
        return jobs

    async def _read_jobs(self, request: farm_pb2.SubmitRequest) -> list[Job]:
        jobs, lists = [], FileLists((wire.decode(FileList, each) for each in request.file_lists), MOST_UNPACKED)
        for number, message in enumerate(request.jobs, 1):
            try:
                jobs.append(lists.unpack(wire.decode(Job, message)))
                validate_job(jobs[-1])
            except ValueError as error:
                problem = f"job {number} is malformed: {str(error)[:500]}"
                raise RefusalError(StatusCode.INVALID_ARGUMENT, problem) from None
            if number % JOBS_PER_YIELD == 0:
                await asyncio.sleep(0)
        return jobs

    async def _store_blobs(self, request: farm_pb2.SubmitRequest, jobs: Sequence[Job]) -> None:
        blobs = self._engine.blobs
        with blob_errors(self._engine.blobs):
            await blobs.add_all({blob.digest: blob.data for blob in request.blobs})
        for file in files_of(jobs):
            if file.digest not in blobs:
                problem = f"the tracker has no blob for {file.path}. If it was evicted, run the benchmark itself."
                raise RefusalError(StatusCode.FAILED_PRECONDITION, problem)

    async def _stored(self, run: str) -> tuple[int, list[result_pb2.Result]]:
        journal = self._engine.journal
        results = [result_pb2.Result.FromString(each) async for batch in result_batches(journal, run) for each in batch]
        # Count the jobs last, since meanwhile "all" may have added some, or retention may have deleted the run.
        if not (total := await journal.read(lambda store: store.count_jobs(run))):
            raise no_such_run(run)
        return total, results

    def _shared_positions(self) -> views.QueuePositions:
        """Share the queue positions among watchers, since ranking the queue for each would take quadratic time."""
        if time.monotonic() >= self._places_expire:
            self._places = views.QueuePositions(self._engine.scheduler, WATCHED_PLACES)
            self._places_expire = time.monotonic() + PLACES_S
        return self._places

    def _progress_s(self) -> float:
        """With thousands of runs in flight, telling each what it waits for would take most of the tracker's time."""
        return PROGRESS_S * max(1, len(self._engine.scheduler.jobs.runs) / RUNS_AT_FULL_RATE)

    async def _follow(
        self, run: str, total: int, results: list[result_pb2.Result], news: Mailbox[Publish]
    ) -> AsyncIterator[farm_pb2.RunUpdate]:
        sent = {result.job for result in results}
        for update in _updates(total, results, []):
            yield update
        shown: list[Pending] = []
        next_look, relayed = time.monotonic() + self._progress_s(), 0
        while len(sent) < total:
            while (transcript := self._engine.transcripts.get(run)) and (pieces := transcript.batch_from(relayed)):
                relayed += len(pieces)
                yield farm_pb2.RunUpdate(total=total, printed=map(wire.encode, pieces))
            published = await news.take(max(0.0, next_look - time.monotonic()))
            total = max([total, *(each.total for each in published)])
            results = [wire.encode_once(each.result) for each in published if each.result.job not in sent]
            sent.update(result.job for result in results)
            changed = []
            if time.monotonic() >= next_look:
                next_look = time.monotonic() + self._progress_s()
                pending = views.pending(self._engine.scheduler, PENDING_PER_UPDATE, run, self._shared_positions())
                if pending != shown:
                    changed = shown = pending
            if results or changed:
                for update in _updates(total, results, changed):
                    yield update


def _updates(total: int, results: list[result_pb2.Result], pending: list[Pending]) -> Iterator[farm_pb2.RunUpdate]:
    for start in range(0, max(1, len(results)), RESULTS_PER_UPDATE):
        batch = results[start : start + RESULTS_PER_UPDATE]
        yield farm_pb2.RunUpdate(total=total, results=batch, pending=map(wire.encode, pending if start == 0 else ()))


def _read_context(request: farm_pb2.SubmitRequest) -> Context:
    context = wire.decode(Context, request.context)
    try:
        validate_context(context)
    except ValueError as error:
        raise RefusalError(StatusCode.INVALID_ARGUMENT, str(error)) from None
    return context if context.kind else dataclasses.replace(context, kind="run")


def _fingerprint(request: farm_pb2.SubmitRequest) -> str:
    digest = hashlib.sha256()
    for each in (*request.jobs, *request.file_lists):
        digest.update(each.SerializeToString(deterministic=True))
    return digest.hexdigest()
