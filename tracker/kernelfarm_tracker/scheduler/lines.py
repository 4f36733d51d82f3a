"""Built jobs that wait for a device."""

import bisect
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from kernelfarm.model.tasks import Offer
from kernelfarm_tracker.scheduler.jobs import JobState
from kernelfarm_tracker.scheduler.registry import Registry, Slot


class Pool(NamedTuple):
    """Devices that are interchangeable to a built job."""

    selector: str
    backend: str
    model: str
    target: str
    machine: str

    @staticmethod
    def of(selector: str, offer: Offer) -> "Pool":
        return Pool(selector, offer.device.backend, offer.device.name, offer.device.target, offer.machine)

    @staticmethod
    def wanted_by(state: JobState) -> "Pool":
        assert state.offer
        return Pool.of(state.job.placement.selector, state.offer)


@dataclass(slots=True, eq=False)
class Party:
    """One run's jobs in one line, in the order that they were submitted in."""

    # When it joined the line, or was last served.
    since: float
    jobs: deque[JobState] = field(default_factory=deque)


@dataclass(slots=True, eq=False)
class Line:
    slots: list[Slot]
    parties: dict[str, Party] = field(default_factory=dict)

    @property
    def units(self) -> set[str]:
        return {unit for slot in self.slots for unit in slot.offer.units}


class Lines:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self.by_pool: dict[Pool, Line] = {}

    def slots_for(self, state: JobState) -> list[Slot]:
        pool = Pool.wanted_by(state)
        return self.by_pool[pool].slots if pool in self.by_pool else self._slots_of(pool)

    def add(self, state: JobState, now: float) -> None:
        pool = Pool.wanted_by(state)
        if pool not in self.by_pool:
            self.by_pool[pool] = Line(self._slots_of(pool))
        jobs = self.by_pool[pool].parties.setdefault(state.run, Party(now)).jobs
        if jobs and state.order < jobs[-1].order:
            bisect.insort(jobs, state, key=lambda each: each.order)
        else:
            jobs.append(state)

    def take(self, party: Party, now: float) -> JobState:
        state, party.since = party.jobs.popleft(), now
        if not party.jobs:
            self._leave(Pool.wanted_by(state), state.run)
        return state

    def drop(self, run: str) -> None:
        for pool in [pool for pool, line in self.by_pool.items() if run in line.parties]:
            self._leave(pool, run)

    def refresh(self) -> list[JobState]:
        """After the registry has changed: take out and return the jobs whose devices are all gone."""
        orphans = []
        for pool, line in list(self.by_pool.items()):
            line.slots = self._slots_of(pool)
            if not line.slots:
                orphans += [state for party in self.by_pool.pop(pool).parties.values() for state in party.jobs]
        return sorted(orphans, key=lambda state: state.order)

    def _leave(self, pool: Pool, run: str) -> None:
        del self.by_pool[pool].parties[run]
        if not self.by_pool[pool].parties:
            del self.by_pool[pool]

    def _slots_of(self, pool: Pool) -> list[Slot]:
        slots = self._registry.matching(pool.selector, (pool.backend,))
        return [slot for slot in slots if Pool.of(pool.selector, slot.offer) == pool]
