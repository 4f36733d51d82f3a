"""Exclusive leases on devices, and whose turn it is for the next."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from kernelfarm.model.overview import Stage
from kernelfarm.model.tasks import JobTask
from kernelfarm_tracker.scheduler import comparing
from kernelfarm_tracker.scheduler.fair_share import FairShare
from kernelfarm_tracker.scheduler.instructions import Assign, Instruction
from kernelfarm_tracker.scheduler.jobs import JobState, JobTable
from kernelfarm_tracker.scheduler.lines import Line, Lines, Party, Pool
from kernelfarm_tracker.scheduler.records import LeaseRecord
from kernelfarm_tracker.scheduler.registry import Registry, Slot, Worker
from kernelfarm_tracker.scheduler.turns import in_turn

# A run that has waited this long without a turn counts as one priority higher, so that none waits for ever.
AGING_S = 60.0


@dataclass(frozen=True, slots=True)
class DeviceLease:
    worker: Worker
    # It may have been cancelled: the units stay taken until the worker confirms that it has stopped.
    state: JobState
    units: tuple[str, ...]
    start: float


class _Claim(NamedTuple):
    party: Party
    line: Line
    slot: Slot


class LeaseTable:
    def __init__(
        self,
        registry: Registry,
        jobs: JobTable,
        new_fence: Callable[[], int],
        now: Callable[[], float],
        out: list[Instruction],
    ) -> None:
        self._registry, self._jobs, self._new_fence, self._now, self._out = registry, jobs, new_fence, now, out
        self.leases: dict[int, DeviceLease] = {}
        self.holders: dict[str, DeviceLease] = {}
        self.lines = Lines(registry)
        self._share = FairShare()
        self._held, self._held_by_run = Counter[str](), Counter[str]()
        self._usual_quota: int | None = None
        self._quotas: Mapping[str, int] = {}
        # Most events are heartbeats, after which there is nothing new to hand out.
        self._may_have_work = False

    def set_quotas(self, usual: int | None, by_user: Mapping[str, int]) -> None:
        self._usual_quota, self._quotas, self._may_have_work = usual, by_user, True

    def full_quota(self, user: str) -> int | None:
        """Return how many devices the user may hold at once, if that is how many they hold."""
        quota = self._quotas.get(user, self._usual_quota)
        return quota if quota is not None and self._held[user] >= quota else None

    def enqueue(self, state: JobState) -> None:
        state.stage, self._may_have_work = Stage.QUEUED, True
        self.lines.add(state, self._now())

    def drop(self, run: str) -> None:
        self.lines.drop(run)
        self._may_have_work = True

    def refresh(self) -> list[JobState]:
        """After the registry has changed: take out and return the jobs whose devices are all gone."""
        self._share.keep_only({slot.offer.units for slot in self._registry.slots()})
        self._may_have_work = True
        return self.lines.refresh()

    def reconsider(self) -> None:
        self._may_have_work = True

    def dispatch(self) -> None:
        reserved: set[str] = set()
        while self._may_have_work and (claims := list(self._claims(reserved))):
            top = max(claim.party.jobs[0].owner.priority for claim in claims)
            party, line, slot = min(claims, key=lambda claim: self._rank(claim.party, claim.slot, top))
            if self._free_units(slot, reserved) == len(slot.offer.units):
                self._grant(self.lines.take(party, self._now()), slot)
            else:  # or jobs on single cores could keep a job that needs all of them waiting for ever
                reserved.update(unit for each in line.slots if each.worker.accepts for unit in each.offer.units)
        self._may_have_work = False

    def in_line(self, pool: Pool) -> Iterator[JobState]:
        """Yield the jobs that want this pool's hardware, in the order that they'd start in if all took as long."""
        line = self.lines.by_pool[pool]
        units, slot = line.units, line.slots[0]
        rivals = [each for each in self.lines.by_pool.values() if not units.isdisjoint(each.units)]
        parties = [party for each in rivals for party in each.parties.values()]
        top = max(party.jobs[0].owner.priority for party in parties)
        ranked = sorted(((self._rank(party, slot, top), party) for party in parties), key=lambda pair: pair[0])
        for _, level in itertools.groupby(ranked, lambda pair: pair[0][0]):
            by_user: dict[str, list[Party]] = {}
            for _, party in level:
                by_user.setdefault(party.jobs[0].owner.user, []).append(party)
            yield from in_turn(in_turn(party.jobs for party in own) for own in by_user.values())

    def hold(self, state: JobState, worker: Worker, record: LeaseRecord) -> None:
        state.stage, state.lease = Stage.RUNNING, record
        lease = self.leases[record.fence] = DeviceLease(worker, state, record.units, self._now())
        self.holders.update(dict.fromkeys(record.units, lease))
        self._held[state.owner.user] += 1
        self._held_by_run[state.run] += 1
        self._share.begin(record.units, state, lease.start)
        worker.phases[record.fence] = "running"

    def release(self, fence: int) -> JobState:
        lease, now = self.leases.pop(fence), self._now()
        del lease.worker.phases[fence]
        for unit in lease.units:
            del self.holders[unit]
        state, run = lease.state, self._jobs.runs.get(lease.state.run)
        self._held -= Counter([state.owner.user])
        self._held_by_run -= Counter([state.run])
        self._share.end(lease.units, state, now - lease.start, now, was_last=not run or len(run.unfinished) == 1)
        self._may_have_work = True
        return state

    def _claims(self, reserved: set[str]) -> Iterator[_Claim]:
        """Yield each party that could use a free device, or else one that is partly free."""
        for line in self.lines.by_pool.values():
            best = None
            for slot in line.slots:
                if slot.worker.accepts and (free := self._free_units(slot, reserved)):
                    if free == len(slot.offer.units):
                        best = slot
                        break
                    best = best or slot
            for party in line.parties.values() if best else ():
                if best and self.full_quota(party.jobs[0].owner.user) is None:
                    yield _Claim(party, line, best)

    def _rank(self, party: Party, slot: Slot, top_priority: int) -> tuple[float, ...]:
        """Lowest first. Waiting lifts a run only as far as the highest priority, so equals are never reordered."""
        state, now = party.jobs[0], self._now()
        priority = min(state.owner.priority + (now - party.since) // AGING_S, top_priority)
        user_debt, run_debt = self._share.debts(slot.offer.units, state, now)
        held, held_by_run = self._held[state.owner.user], self._held_by_run[state.run]
        return -priority, user_debt, held, run_debt, held_by_run, party.since, *state.order

    def _free_units(self, slot: Slot, reserved: set[str]) -> int:
        return sum(unit not in reserved and unit not in self.holders for unit in slot.offer.units)

    def _grant(self, state: JobState, slot: Slot) -> None:
        assert state.program
        fence, device = self._new_fence(), slot.offer.device
        state.offer = slot.offer
        state.attempts += 1
        self.hold(state, slot.worker, LeaseRecord(fence, slot.worker.instance, slot.offer.units, state.draft()))
        self._jobs.save(state)
        job = dataclasses.replace(state.job, programs=(state.program,))
        task = JobTask(fence, state.id, job, device.local_id, state.entries, state.owner.user)
        if state.baseline:
            task = comparing.with_baseline(task, state.baseline, state.family)
        self._out.append(Assign(slot.worker.instance, task))
