"""The ready queues: built jobs that wait for a device, with one queue for each pool of devices."""

import bisect
from collections import deque
from collections.abc import Iterable, KeysView, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from kernelfarm.model.tasks import Offer
from kernelfarm_tracker.scheduler.jobs import JobState
from kernelfarm_tracker.scheduler.registry import Registry, Slot, Wishes

# Bounds the cache of pools, since users can write any number of selectors.
_MOST_REMEMBERED_POOLS = 4096


class Pool(NamedTuple):
    """Devices that are interchangeable to a built job."""

    selector: str
    backend: str
    model: str
    target: str
    machine: str
    group: str
    wishes: Wishes
    # How many of one server's the job holds at once.
    devices: int = 1
    # Servers and devices to keep away from, and a device to go to. Each holds only while it leaves one that takes work.
    shunned: frozenset[str] = frozenset()
    preferred: str | None = None

    @staticmethod
    def of(selector: str, offer: Offer, group: str, wishes: Wishes, devices: int) -> "Pool":
        device = offer.device
        return Pool(selector, device.backend, device.name, device.target, offer.machine, group, wishes, devices)

    @staticmethod
    def wanted_by(state: JobState) -> "Pool":
        assert state.offer
        job, doubt = state.job, state.doubt
        pool = Pool.of(job.placement.selector, state.offer, state.owner.group, state.wishes, job.devices)
        if doubt and doubt.passed:
            return pool._replace(preferred=doubt.suspect)
        # A second opinion matters more than an earlier loss, which may have been on the only twin.
        return pool._replace(shunned=frozenset([doubt.suspect]) if doubt else state.lost_on)

    def narrow(self, slots: list[Slot]) -> list[Slot]:
        if not (self.shunned or self.preferred):
            return slots
        chosen = [
            each
            for each in slots
            if each.worker.accepts and self.preferred in (None, each.offer.device.id)
            if self.shunned.isdisjoint((each.offer.device.id, each.offer.device.server))
        ]
        return chosen or slots


@dataclass(slots=True, eq=False)
class RunQueue:
    """One run's jobs in one ready queue, in the order that they were submitted in."""

    # When the run joined the queue, or last got a lease from it.
    since: float
    jobs: deque[JobState] = field(default_factory=deque)


class Hardware:
    """A pool's devices, best first."""

    def __init__(self, slots: list[Slot]) -> None:
        self.slots = slots
        self.places: dict[str, list[int]] = {}
        for place, slot in enumerate(slots):
            for unit in slot.offer.units:
                self.places.setdefault(unit, []).append(place)


class ReadyQueue:
    def __init__(self, hardware: Hardware) -> None:
        self.run_queues: dict[str, RunQueue] = {}
        self.use(hardware)

    @property
    def slots(self) -> list[Slot]:
        return self._hardware.slots

    @property
    def units(self) -> KeysView[str]:
        return self._hardware.places.keys()

    def slots_on(self, units: Sequence[str]) -> list[Slot]:
        return [self.slots[place] for place in self._hardware.places.get(units[0], ())]

    def use(self, hardware: Hardware) -> None:
        self._hardware = hardware
        self.reopen_all()

    def reopen_all(self) -> None:
        # The indexes of the slots that may be free, best last, so that dispatching needn't scan a thousand busy
        # devices.
        self.open = list(range(len(self.slots) - 1, -1, -1))

    def reopen(self, units: Iterable[str]) -> None:
        for place in {place for unit in units for place in self._hardware.places.get(unit, ())}:
            at = bisect.bisect_left(self.open, -place, key=int.__neg__)
            if self.open[at : at + 1] != [place]:
                self.open.insert(at, place)


class ReadyQueues:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self.by_pool: dict[Pool, ReadyQueue] = {}
        self._hardware: dict[Pool, Hardware] = {}
        self._hardware_as_of = registry.changes

    def slots_for(self, state: JobState) -> list[Slot]:
        return self._hardware_of(Pool.wanted_by(state)).slots

    def add(self, state: JobState, now: float) -> ReadyQueue | None:
        """Queue the job. Return its ready queue if its run had no job there before."""
        pool = Pool.wanted_by(state)
        if (queue := self.by_pool.get(pool)) is None:
            queue = self.by_pool[pool] = ReadyQueue(self._hardware_of(pool))
        if (run_queue := queue.run_queues.get(state.run)) is None:
            queue.run_queues[state.run] = RunQueue(now, deque([state]))
            return queue
        if state.order < run_queue.jobs[-1].order:
            bisect.insort(run_queue.jobs, state, key=lambda each: each.order)
        else:
            run_queue.jobs.append(state)
        return None

    def take(self, run_queue: RunQueue, now: float) -> JobState:
        state, run_queue.since = run_queue.jobs.popleft(), now
        if not run_queue.jobs:
            self._leave(Pool.wanted_by(state), state.run)
        return state

    def drop(self, run: str) -> None:
        for pool in [pool for pool, queue in self.by_pool.items() if run in queue.run_queues]:
            self._leave(pool, run)

    def refresh(self) -> list[JobState]:
        """After the registry has changed, dequeue and return the jobs whose devices are all gone."""
        orphans = []
        for pool, queue in list(self.by_pool.items()):
            queue.use(self._hardware_of(pool))
            if not queue.slots:
                orphans += [
                    state for run_queue in self.by_pool.pop(pool).run_queues.values() for state in run_queue.jobs
                ]
        return sorted(orphans, key=lambda state: state.order)

    def _leave(self, pool: Pool, run: str) -> None:
        del self.by_pool[pool].run_queues[run]
        if not self.by_pool[pool].run_queues:
            del self.by_pool[pool]

    def _hardware_of(self, pool: Pool) -> Hardware:
        if self._hardware_as_of != self._registry.changes or len(self._hardware) > _MOST_REMEMBERED_POOLS:
            self._hardware, self._hardware_as_of = {}, self._registry.changes
        if (found := self._hardware.get(pool)) is None:
            wanted = pool.group, pool.wishes, pool.devices
            slots = self._registry.matching(pool.selector, (pool.backend,), *wanted)
            whole = pool._replace(shunned=frozenset(), preferred=None)
            alike = [each for each in slots if Pool.of(pool.selector, each.offer, *wanted) == whole]
            found = self._hardware[pool] = Hardware(pool.narrow(alike))
        return found
