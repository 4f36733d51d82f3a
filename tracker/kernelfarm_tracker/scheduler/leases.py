"""Exclusive leases on devices, and whose turn it is for the next."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping
from typing import NamedTuple

from kernelfarm.model.overview import Stage
from kernelfarm.model.tasks import JobTask
from kernelfarm_tracker.scheduler import comparing
from kernelfarm_tracker.scheduler.fair_share import FairShare
from kernelfarm_tracker.scheduler.instructions import Assign, Instruction, Recall
from kernelfarm_tracker.scheduler.jobs import JobState, JobTable
from kernelfarm_tracker.scheduler.lines import Line, Lines, Party, Pool
from kernelfarm_tracker.scheduler.records import LeaseRecord
from kernelfarm_tracker.scheduler.registry import Registry, Slot, Worker
from kernelfarm_tracker.scheduler.tenure import STALLED_S, DeviceLease, Tenure
from kernelfarm_tracker.scheduler.turns import in_turn

# A run that has waited this long without a turn counts as one priority higher, so that none waits for ever.
AGING_S = 60.0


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
        self.holders: dict[str, Tenure] = {}
        # Those with leases sent ahead, and those that may have room for more.
        self._crowded: dict[Tenure, None] = {}
        self._hungry: dict[Tenure, None] = {}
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
        if line := self.lines.add(state, self._now()):
            own = state.run, Pool.wanted_by(state)
            self._recall(lambda each: (each.first.state.run, each.pool) != own and self._competes(line, each))
            paced = (self.holders.get(units[0]) for units in self._jobs.runs[state.run].paces)
            self._hungry.update(dict.fromkeys(filter(None, paced)))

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
        self._recall(lambda tenure: self._now() >= tenure.start + STALLED_S)

    def reopen(self) -> None:
        """After some worker has been undrained."""
        self._may_have_work = True
        for line in self.lines.by_pool.values():
            line.reopen_all()

    def dispatch(self) -> None:
        reserved: set[str] = set()
        while self._may_have_work and (claims := list(self._claims(reserved))):
            party, line, slot = self._strongest(claims)
            if self._free_units(slot, reserved) == len(slot.offer.units):
                self._grant(self.lines.take(party, self._now()), slot)
            else:  # or jobs on single cores could keep a job that needs all of them waiting for ever
                reserved.update(unit for each in line.slots if each.worker.accepts for unit in each.offer.units)
        self._may_have_work = False
        while self._hungry:
            self._send_ahead(self._hungry.popitem()[0])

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

    def count_ahead(self, pool: Pool) -> int:
        """Count the jobs that have been sent ahead to this pool's hardware, and not asked back."""
        units = self.lines.by_pool[pool].units
        return sum(len(tenure.leases) - 1 for tenure in self._crowded if not units.isdisjoint(tenure.units))

    def hold(self, state: JobState, worker: Worker, record: LeaseRecord) -> Tenure:
        """Leases on the same units must come in the order of their fences."""
        state.stage, state.lease = Stage.RUNNING, record
        if tenure := self.holders.get(record.units[0]):
            self._crowded[tenure] = None
        else:
            tenure = Tenure(worker, record.units, self._now())
            self.holders.update(dict.fromkeys(record.units, tenure))
            self._held[state.owner.user] += 1
            self._held_by_run[state.run] += 1
            self._share.begin(record.units, state, tenure.start)
        lease = self.leases[record.fence] = tenure.leases[record.fence] = DeviceLease(record.fence, tenure, state)
        worker.phases[record.fence] = "next in line there" if lease.is_ahead else "running"
        return tenure

    def release(self, fence: int, device_s: float | None = None) -> JobState:
        lease, now = self.leases.pop(fence), self._now()
        tenure, state, was_ahead = lease.tenure, lease.state, lease.is_ahead
        del tenure.worker.phases[fence], tenure.leases[fence]
        if len(tenure.leases) < 2:
            self._crowded.pop(tenure, None)
        if was_ahead:
            return state
        run = self._jobs.runs.get(state.run)
        if run and device_s and device_s > 0:  # one slow job counts at once, and is forgotten by halves
            run.paces[tenure.units] = max(device_s, (run.paces.get(tenure.units, 0) + device_s) / 2)
        self._share.end(tenure.units, state, now - tenure.start, now, was_last=not run or len(run.unfinished) == 1)
        if tenure.leases:
            tenure.start, self._hungry[tenure] = now, None
            tenure.worker.phases[tenure.first.fence] = "running"
            self._share.begin(tenure.units, tenure.first.state, now)
        else:
            self._vacate(tenure, state)
        return state

    def _vacate(self, tenure: Tenure, last: JobState) -> None:
        for unit in tenure.units:
            del self.holders[unit]
        for line in self.lines.by_pool.values():
            line.reopen(tenure.units)
        for counts, name in ((self._held, last.owner.user), (self._held_by_run, last.run)):
            counts[name] -= 1
            if not counts[name]:
                del counts[name]
        self._hungry.pop(tenure, None)
        self._may_have_work = True

    def _send_ahead(self, tenure: Tenure) -> None:
        """Only while nothing else waits for the device, so that it changes nobody's turn."""
        run, line = tenure.first.state.run, tenure.pool and self.lines.by_pool.get(tenure.pool)
        if not (line and tenure.slot and (party := line.parties.get(run)) and len(line.parties) == 1):
            return
        room = tenure.room(self._jobs.runs[run].paces.get(tenure.units), self._now())
        rivals = (each for each in self.lines.by_pool.values() if each is not line)
        if (
            room
            and tenure.slot in line.slots_on(tenure.units)
            and not any(self._competes(each, tenure) for each in rivals)
        ):
            # What is left is shared out, or the first devices to ask would get all the end of a sweep.
            for _ in range(min(room, -(-len(party.jobs) // len(line.slots)))):
                if party.jobs[0].attempts:
                    break
                self._grant(self.lines.take(party, self._now()), tenure.slot)

    def _competes(self, line: Line, tenure: Tenure) -> bool:
        """For its device, or for its place in its user's quota."""
        user = tenure.first.state.owner.user
        is_users = (party.jobs[0].owner.user == user for party in line.parties.values())
        return not line.units.isdisjoint(tenure.units) or (self.full_quota(user) is not None and any(is_users))

    def _recall(self, is_in_the_way: Callable[[Tenure], bool]) -> None:
        for tenure in [each for each in self._crowded if is_in_the_way(each)]:
            del self._crowded[tenure]
            for lease in itertools.islice(tenure.leases.values(), 1, None):
                if not lease.recalled:
                    lease.recalled = True
                    self._out.append(Recall(tenure.worker.instance, lease.fence))

    def _claims(self, reserved: set[str]) -> Iterator[_Claim]:
        """Yield each party that could use a free device, or else one that is partly free."""
        for line in self.lines.by_pool.values():
            if best := self._best_slot(line, reserved):
                yield from (_Claim(party, line, best) for party in self._contenders(line))

    def _best_slot(self, line: Line, reserved: set[str]) -> Slot | None:
        partly_free = None
        for at in range(len(line.open) - 1, -1, -1):
            slot = line.slots[line.open[at]]
            if not (slot.worker.accepts and self._free_units(slot, ())):
                del line.open[at]
            elif (free := self._free_units(slot, reserved)) == len(slot.offer.units):
                return slot
            elif free:
                partly_free = partly_free or slot
        return partly_free

    def _contenders(self, line: Line) -> Iterator[Party]:
        return (party for party in line.parties.values() if self.full_quota(party.jobs[0].owner.user) is None)

    def _strongest(self, claims: list[_Claim]) -> _Claim:
        top = max(claim.party.jobs[0].owner.priority for claim in claims)
        return min(claims, key=lambda claim: self._rank(claim.party, claim.slot, top)) if len(claims) > 1 else claims[0]

    def _rank(self, party: Party, slot: Slot, top_priority: int) -> tuple[float, ...]:
        """Lowest first. Waiting lifts a run only as far as the highest priority, so equals are never reordered."""
        state, now = party.jobs[0], self._now()
        priority = min(state.owner.priority + (now - party.since) // AGING_S, top_priority)
        user_debt, run_debt = self._share.debts(slot.offer.units, state, now)
        held, held_by_run = self._held[state.owner.user], self._held_by_run[state.run]
        return -priority, user_debt, held, run_debt, held_by_run, party.since, *state.order

    def _free_units(self, slot: Slot, reserved: Container[str]) -> int:
        return sum(unit not in reserved and unit not in self.holders for unit in slot.offer.units)

    def _grant(self, state: JobState, slot: Slot) -> None:
        assert state.program
        fence, device = self._new_fence(), slot.offer.device
        state.offer = slot.offer
        state.attempts += 1
        tenure = self.hold(
            state, slot.worker, LeaseRecord(fence, slot.worker.instance, slot.offer.units, state.draft())
        )
        if tenure.slot is None:
            tenure.slot, tenure.pool, self._hungry[tenure] = slot, Pool.wanted_by(state), None
        self._jobs.save(state)
        job = state.job
        if len(job.programs) > 1 or job.programs[0] is not state.program:
            job = dataclasses.replace(job, programs=(state.program,))
        task = JobTask(fence, state.id, job, device.local_id, state.entries, state.owner.user)
        if state.baseline:
            task = comparing.with_baseline(task, state.baseline, state.family)
        self._out.append(Assign(slot.worker.instance, task))
