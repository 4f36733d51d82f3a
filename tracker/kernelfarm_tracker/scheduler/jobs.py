"""Unfinished jobs, and the one way in which each of them ends."""

import dataclasses
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from kernelfarm.model import diagnosis
from kernelfarm.model.causes import Cause, Code, ComparedSide, Warned, name_side
from kernelfarm.model.device import Device
from kernelfarm.model.environments import wishes_of
from kernelfarm.model.file_lists import files_of
from kernelfarm.model.job import Job, Model, Program
from kernelfarm.model.overview import Stage
from kernelfarm.model.profile import Profile
from kernelfarm.model.result import Build, Origin, Result, Status, Versus
from kernelfarm.model.selector import Selector
from kernelfarm.model.sequential_test import Verdict
from kernelfarm.model.target import Target
from kernelfarm.model.tasks import Entry, Offer, Product
from kernelfarm_tracker.scheduler import paired_jobs
from kernelfarm_tracker.scheduler.instructions import Instruction, Publish, SaveJob
from kernelfarm_tracker.scheduler.paired_jobs import BuiltSide
from kernelfarm_tracker.scheduler.peak_rates import PeakRates
from kernelfarm_tracker.scheduler.registry import Wishes
from kernelfarm_tracker.scheduler.saved_state import Binding, JobRecord, LeaseRecord, Owner
from kernelfarm_tracker.scheduler.second_opinions import Doubt

_MOST_ORIGINS = 8
# These verdicts may fail a run.
_DOUBTFUL = (Verdict.SLOWER, Verdict.INCONCLUSIVE)

# The most attempts that a job or a build gets when its workers keep failing.
MAX_ATTEMPTS = 3


@dataclass(slots=True, eq=False)
class JobState:
    id: str
    run: str
    job: Job
    # The job's position in the queue, which it keeps through retries.
    order: tuple[int, int]
    owner: Owner
    stage: Stage | None = Stage.PLACING  # None once the job has ended
    binding: Binding | None = None
    attempts: int = 0
    # The number of comparisons in the run, which share its false-alarm rate.
    family: int = 1
    # When the job stops waiting for a device or a compiler that the farm lacks.
    wait_deadline: float = 0.0
    # From BUILDING on: one of the devices that the job is built for, or None if it names its own target.
    offer: Offer | None = None
    program: Program | None = None
    target: str = ""
    # By build key, in the order of the program's sources. None until built.
    keys: tuple[str, ...] = ()
    products: dict[str, Product | None] = field(default_factory=dict)
    caused_build: bool = False
    # The sources that the builder generated, from which `program` has been filled in.
    written: tuple[Product, ...] = ()
    # From QUEUED on.
    entries: tuple[Entry, ...] = ()
    build: Build | None = None
    profile: Profile | None = None
    # A compared job goes through the fields above twice: first for A, which is then put here, and then for B.
    baseline: BuiltSide | None = None
    # A's status and message, once B is to be measured without it.
    a_failure: str | None = None
    # The servers that have lost a try of it, and a failure that may be its device's. A restart forgets both.
    lost_on: frozenset[str] = frozenset()
    doubt: Doubt | None = None
    # While RUNNING.
    lease: LeaseRecord | None = None
    wishes: Wishes = field(init=False)

    def __post_init__(self) -> None:
        self.wishes = wishes_of(self.job)

    @property
    def wanted(self) -> tuple[str, tuple[str, ...], str, Wishes, int]:
        """What decides which devices it can run on, as Registry.matching takes that."""
        return self.job.placement.selector, self.job.backends, self.owner.group, self.wishes, self.job.devices

    @property
    def builds_baseline(self) -> bool:
        return bool(self.job.pairing) and not self.baseline and self.a_failure is None

    @property
    def building_side(self) -> ComparedSide | None:
        """A solution's failures name no side, since its problem's have a code of their own."""
        if not self.job.pairing or self.job.solution:
            return None
        return ComparedSide.A if self.builds_baseline else ComparedSide.B

    @property
    def subject(self) -> Job:
        """The side that is being built."""
        return self.job.sides[0 if self.builds_baseline else -1]

    def note_failure_of_a(self, status: Status, message: str) -> None:
        """B may have fixed that, and is now to be measured alone."""
        self.a_failure = f"{status}: {message.removeprefix(name_side(ComparedSide.A, ''))}"

    def unused_defines(self) -> list[Warned]:
        """Return a warning for each define that its generated kernels had no use for."""
        build = self.partial_result().build if any(each.is_generated for each in self.job.programs) else None
        unused = [name for name in self.job.defines if build and name not in build.defines]
        return [
            Warned(Code.UNUSED_DEFINE, f"{name} changes none of this job's kernels on this device") for name in unused
        ]

    def partial_result(self, status: Status = Status.OK, message: str = "") -> Result:
        """Return the result so far."""
        if self.lease:
            return dataclasses.replace(
                self.lease.partial_result, status=status, message=message, attempts=max(1, self.attempts)
            )
        job, device = self.job, self.offer.device if self.offer else None
        return Result(
            job=self.id,
            name=job.name,
            case=job.case,
            sizes=job.sizes,
            defines=job.defines,
            flops=job.flops,
            bytes=job.bytes,
            status=status,
            message=message,
            attempts=max(1, self.attempts),
            device=device,
            build=None if self.builds_baseline else self.build,
            versus=self._versus(device),
            absent=Model(*self.binding) if self.binding and not device and status == Status.NO_DEVICE else None,
            provenance=job.provenance,
            varied=job.varied,
            pool=Selector.parse(job.placement.selector).pool,
            profile=self.profile,
            solution=job.solution,
        )

    def _versus(self, device: Device | None) -> Versus | None:
        of_baseline = self.build if self.builds_baseline else self.baseline and self.baseline.build
        if (versus := paired_jobs.begin(self.job, self.family, device, of_baseline or None)) is None:
            return None
        if device and self.baseline and self.program and self.build:
            own = BuiltSide(self.program, self.entries, self.build)
            return dataclasses.replace(
                versus, skipped=paired_jobs.can_skip(self.job, versus, device, self.baseline, own)
            )
        return dataclasses.replace(versus, a_failure=self.a_failure)


@dataclass(slots=True)
class RunState:
    total: int = 0
    unfinished: dict[str, JobState] = field(default_factory=dict)
    # By device, the recent duration of this run's jobs in seconds. It decides how many are prefetched.
    paces: dict[tuple[str, ...], float] = field(default_factory=dict)


class JobTable:
    def __init__(self, peak_rates: PeakRates, out: list[Instruction]) -> None:
        self._peak_rates, self._out = peak_rates, out
        self.runs: dict[str, RunState] = {}
        self.unfinished_by_user = Counter[str]()

    def add(self, state: JobState) -> None:
        run = self.runs.setdefault(state.run, RunState())
        run.unfinished[state.id] = state
        run.total += 1
        self.unfinished_by_user[state.owner.user] += 1
        self._out.append(SaveJob(self._record(state), is_new=True))

    def restore(self, state: JobState, total: int) -> None:
        self.runs.setdefault(state.run, RunState(total)).unfinished[state.id] = state
        self.unfinished_by_user[state.owner.user] += 1

    def save(self, state: JobState) -> None:
        self._out.append(SaveJob(self._record(state)))

    def finish(self, state: JobState, result: Result) -> None:
        if state.job.probe:
            self._peak_rates.learn(state.job.probe, result)
        if result.device and (device := self._peak_rates.of(result.device)) is not result.device:
            result = dataclasses.replace(result, device=device)
        if result.profile:
            result = diagnosis.conclude(result)
        is_doubtful = result.ok and result.versus and result.versus.verdict in _DOUBTFUL
        if is_doubtful or (result.has_failed and result.status not in (Status.NO_DEVICE, Status.LOST)):
            result = dataclasses.replace(result, origins=_origins_of(state.job, result))
        run = self.runs[state.run]
        del run.unfinished[state.id]
        self.unfinished_by_user[state.owner.user] -= 1
        if not run.unfinished:
            del self.runs[state.run]
            self.unfinished_by_user = +self.unfinished_by_user  # forgets the users who have none
        state.stage, state.lease = None, None
        self._out.append(SaveJob(self._record(state, result)))
        self._out.append(Publish(state.run, result, run.total, is_last=not run.unfinished))

    def fail(self, state: JobState, status: Status, message: str, cause: Cause | None = None) -> None:
        self.finish(state, dataclasses.replace(state.partial_result(status, message), cause=cause))

    def unfinished(self) -> Iterator[JobState]:
        return (state for run in self.runs.values() for state in run.unfinished.values())

    def needed_blobs(self) -> Iterator[str]:
        yield from (file.digest for file in files_of(state.job for state in self.unfinished()))
        for state in self.unfinished():
            partial_result = state.partial_result()
            builds = partial_result.build, partial_result.versus.baseline.build if partial_result.versus else None
            made = [each.artifacts for each in (*builds, *state.written, *state.products.values()) if each]
            yield from (file.digest for files in made for file in files)

    def _record(self, state: JobState, result: Result | None = None) -> JobRecord:
        progress = state.binding, state.attempts, state.lease, result
        return JobRecord(state.id, state.run, state.job, *progress, state.owner, state.family)


def _origins_of(job: Job, result: Result) -> tuple[Origin, ...]:
    side = job.sides[0] if result.cause and result.cause.side == ComparedSide.A else job
    backend = result.model.backend if result.model else result.build and Target.parse(result.build.target).backend
    programs = [each for each in side.programs if each.backend == backend] or side.programs
    origins = (
        Origin("" if program.is_generated else program.sources[launch.source].path, launch.entry)
        for program in programs
        for launch in program.launches
    )
    return tuple(dict.fromkeys(origins))[:_MOST_ORIGINS]
