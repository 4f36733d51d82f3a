"""Gives the scheduler its clock and its events, and carries out its instructions."""

import asyncio
import contextlib
import functools
import logging
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

from kernelfarm.model.command import Printed
from kernelfarm.model.job import Job
from kernelfarm.model.transcript import Transcript
from kernelfarm_tracker.blob_store import BlobStore
from kernelfarm_tracker.build_cache import BuildCache
from kernelfarm_tracker.journal import Journal
from kernelfarm_tracker.mailbox import Mailbox
from kernelfarm_tracker.run_filter import HISTORY_KINDS
from kernelfarm_tracker.scheduler import events
from kernelfarm_tracker.scheduler.core import Scheduler
from kernelfarm_tracker.scheduler.instructions import (
    Acknowledge,
    Dismiss,
    LookUp,
    Order,
    Publish,
    SaveBuild,
    SaveJob,
    SavePeakRate,
)
from kernelfarm_tracker.scheduler.saved_state import JobRecord, Owner
from kernelfarm_tracker.store.rows import RunRecord
from kernelfarm_tracker.store.store import Store

log = logging.getLogger(__name__)

TICK_S = 0.5
# A longer gap means that the tracker itself was stopped, which must not count as its workers' silence.
LONGEST_STEP_S = 2.0
# After a restart, how long a private farm's run waits for its client to come back before it is cancelled.
REATTACH_TIMEOUT_S = 3.0
_NOTE_AFTER_S = 0.05
ABANDONED = "the command that started it ended"


class JobObserver(Protocol):
    """Is told of jobs' changes once they have been committed."""

    def restore(self, records: Iterable[JobRecord]) -> None: ...

    def saw(self, record: JobRecord, submitted: float) -> None: ...


class Engine:
    def __init__(
        self,
        journal: Journal,
        blobs: BlobStore,
        grace_s: float,
        expected_workers: int | None,
        observer: JobObserver | None = None,
    ) -> None:
        self.journal, self.blobs, self._observer = journal, blobs, observer
        self.settled = asyncio.Event()
        self._settings = grace_s, expected_workers
        self._cache = BuildCache(journal, blobs)
        self._look_ups = Mailbox[str]()
        self._streams: dict[str, Mailbox[Order]] = {}
        self._watchers: dict[str, set[Mailbox[Publish]]] = {}
        self._live_runs: dict[str, RunRecord] = {}
        # By run. They aren't stored: after a restart, the workers send them again.
        self.transcripts: dict[str, Transcript] = {}
        self._unnoted: list[tuple[JobRecord, float]] = []
        self._now, self._last_read = 0.0, time.monotonic()
        self._failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def restore(self, first_fence: int) -> None:
        unfinished = await self.journal.read(Store.unfinished)
        peak_rates = await self.journal.read(Store.peak_rates)
        drained = await self.journal.read(Store.drained)
        stored = [record.lease.fence + 1 for record in unfinished.records if record.lease]
        self.scheduler = Scheduler(max([first_fence, *stored]), *self._settings)
        self._live_runs = {run.id: run for run in unfinished.runs}
        self._last_read = time.monotonic()
        self.blobs.pinned_by.append(self.scheduler.jobs.needed_blobs)
        self.blobs.on_evicted = self._cache.forget
        if self._observer:
            self._observer.restore(unfinished.records)
        self.apply(events.Restored(unfinished.records, unfinished.totals, peak_rates))
        self.apply(events.DrainsSet(drained))
        for run in self._live_runs:
            asyncio.get_running_loop().call_later(REATTACH_TIMEOUT_S, self._cancel_if_abandoned, run)
        if unfinished.records:
            log.info("carrying on with %d unfinished jobs", len(unfinished.records))

    async def run(self) -> None:
        """Keep time and answer look-ups until cancelled."""
        background = asyncio.gather(self._tick(), self._answer_look_ups(), self._failure)
        try:
            await background
        finally:
            background.cancel()
            self._tell_observer()

    def apply(self, event: events.Event) -> None:
        try:
            queue = deque([event])
            while queue:
                queue.extend(self._handle(queue.popleft()))
        except Exception as error:
            # The scheduler's state can't be trusted after an exception, so stop the tracker. It restarts from the
            # store.
            if not self._failure.done():
                self._failure.set_exception(error)
            raise
        if self.scheduler.registry.settled:
            self.settled.set()

    async def find_run(self, run: str) -> RunRecord | None:
        """Return None if there is no such run, either stored or about to be."""
        return (
            self._live_runs.get(run)
            or await self.journal.read(lambda store: store.run(run))
            or self._live_runs.get(run)
        )

    def submit(self, run: RunRecord, jobs: Sequence[Job], group: str = "") -> None:
        self._live_runs[run.id] = run
        self.journal.changes.runs.append(run)
        self.apply(events.Submitted(run.id, jobs, Owner(run.user, run.priority, group)))

    def relay(self, worker: str, fence: int, piece: Printed) -> None:
        """Keep a piece of a command's output for its run's watchers, if that worker holds the command's lease."""
        lease = self.scheduler.leases.leases.get(fence)
        if lease and lease.worker.instance == worker and lease.state.stage and lease.state.job.command:
            self.transcripts.setdefault(lease.state.run, Transcript()).add(piece)
            for mailbox in self._watchers.get(lease.state.run, ()):
                mailbox.wake()

    def set_drained(self, name: str, drained: bool) -> None:
        self.journal.changes.drains[name] = drained
        names = self.scheduler.registry.drained
        self.apply(events.DrainsSet(names | {name} if drained else names - {name}))

    @contextlib.contextmanager
    def watching(self, run: str) -> Iterator[Mailbox[Publish]]:
        mailbox = Mailbox[Publish]()
        self._watchers.setdefault(run, set()).add(mailbox)
        try:
            yield mailbox
        finally:
            self._watchers[run].remove(mailbox)
            if not self._watchers[run]:
                del self._watchers[run]
                self._cancel_if_abandoned(run)

    @contextlib.contextmanager
    def connected(self, joined: events.WorkerJoined) -> Iterator[Mailbox[Order]]:
        instance, mailbox = joined.info.instance, Mailbox[Order]()
        if instance in self._streams:
            self._streams[instance].put(Dismiss(instance))
        self._streams[instance] = mailbox
        try:
            self.apply(joined)
            yield mailbox
        finally:
            if self._streams.get(instance) is mailbox:
                del self._streams[instance]
                self.apply(events.WorkerDisconnected(instance))

    def _handle(self, event: events.Event) -> Iterator[events.Event]:
        """Carry out the instructions for one event, and yield the events that follow at once."""
        for instruction in self.scheduler.handle(event, self._read_clock()):
            match instruction:
                case SaveJob(record, is_new):
                    self.journal.changes.put_job(record, is_new)
                    if record.result and record.result.timing and self._is_in_history(record.run):
                        self.journal.changes.timed[record.job.name] = record.run
                    if self._observer and not is_new:
                        submitted = self._live_runs[record.run].submitted
                        self.journal.then(functools.partial(self._note, record, submitted))
                case SaveBuild(key, product):
                    self._cache.add(key, product)
                case SavePeakRate(peak):
                    self.journal.changes.peak_rates[peak[:4]] = peak
                case LookUp(key):
                    if (products := self._cache.recall(key)) is None:
                        self._look_ups.put(key)
                    else:
                        yield events.CacheAnswered(key, products)
                case Publish():
                    if instruction.is_last:
                        self.journal.changes.ended[instruction.run] = time.time()
                    self.journal.then(functools.partial(self._publish, instruction))
                case _:
                    # Send only on the stream that is open now. A later stream starts with the worker's whole state.
                    if stream := self._streams.get(instruction.worker):
                        self.journal.then(functools.partial(stream.put, instruction, self._is_urgent(instruction)))

    def _is_in_history(self, run: str) -> bool:
        return self._live_runs[run].context.kind in HISTORY_KINDS

    def _note(self, record: JobRecord, submitted: float) -> None:
        """Tell the observer a moment later, in a batch, so that no job waits for the log or the metrics."""
        if not self._unnoted:
            asyncio.get_running_loop().call_later(_NOTE_AFTER_S, self._tell_observer)
        self._unnoted.append((record, submitted))

    def _tell_observer(self) -> None:
        unnoted, self._unnoted = self._unnoted, []
        if self._observer:
            for each in unnoted:
                self._observer.saw(*each)

    def _is_urgent(self, order: Order) -> bool:
        """An acknowledgement can wait for the next order, unless its worker is draining and needs it to exit."""
        worker = self.scheduler.registry.workers.get(order.worker)
        return not isinstance(order, Acknowledge) or bool(worker and worker.info.draining)

    def _publish(self, news: Publish) -> None:
        if news.is_last:
            del self._live_runs[news.run]
            self.transcripts.pop(news.run, None)
        for mailbox in self._watchers.get(news.run, ()):
            mailbox.put(news)

    def _cancel_if_abandoned(self, run: str) -> None:
        if run in self._live_runs and self._live_runs[run].attached and run not in self._watchers:
            self.apply(events.Cancelled(run, ABANDONED))

    def _read_clock(self) -> float:
        real = time.monotonic()
        self._now += min(real - self._last_read, LONGEST_STEP_S)
        self._last_read = real
        return self._now

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(TICK_S)
            self.apply(events.Tick())

    async def _answer_look_ups(self) -> None:
        while True:
            keys = await self._look_ups.take()
            for key, products in zip(keys, await self._cache.look_up(keys), strict=True):
                self.apply(events.CacheAnswered(key, products))
