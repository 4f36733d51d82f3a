"""Builds in flight. Jobs that need the same one share it."""

import dataclasses
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from kernelfarm.model.environments import Wish
from kernelfarm.model.result import Status
from kernelfarm.model.tasks import BuildRequest, BuildTask, Outcome, Product
from kernelfarm_tracker.scheduler.instructions import Assign, Instruction, LookUp, SaveBuild, Stop
from kernelfarm_tracker.scheduler.jobs import MAX_ATTEMPTS, JobState
from kernelfarm_tracker.scheduler.registry import Needs, Registry, Worker
from kernelfarm_tracker.scheduler.round_robin import RoundRobinQueue


@dataclass(slots=True, eq=False)
class BuildState:
    key: str
    group: str
    request: BuildRequest
    timeout_s: float
    waiters: dict[str, JobState] = field(default_factory=dict)
    # What the cache holds under this key. None until it has answered.
    cached: Sequence[Product] | None = None
    attempts: int = 0
    # The workers that have lost a try of it.
    lost_on: set[str] = field(default_factory=set)
    fence: int | None = None
    # The runs that have it in their turn, so that a short run needn't wait for a long one that shares it.
    listed_for: set[str] = field(default_factory=set)
    # The cached product that a worker is to revalidate, or is revalidating.
    candidate: Product | None = None
    # Jobs that joined after a worker had begun. A header may have changed in between.
    latecomers: set[str] = field(default_factory=set)

    @property
    def needs(self) -> Needs:
        request = self.request
        if request.job:
            return Needs(
                request.source.language, "", self.group, Wish.of(request.job, request.job.programs[0]), request.machine
            )
        return Needs(request.source.toolchain, request.machine, self.group)


@dataclass(frozen=True, slots=True)
class BuildEnded:
    build: BuildState
    outcome: Outcome
    compiled: bool


class BuildTable:
    def __init__(self, registry: Registry, new_fence: Callable[[], int], out: list[Instruction]) -> None:
        self._registry, self._new_fence, self._out = registry, new_fence, out
        # By key and group of workers, since each group may have other compilers and headers.
        self.in_flight: dict[tuple[str, str], BuildState] = {}
        self._groups: set[str] = set()
        self.leases: dict[int, tuple[Worker, BuildState]] = {}
        # For the scheduler to pass on to their jobs.
        self.ended: deque[BuildEnded] = deque()
        self._lines: dict[Needs, RoundRobinQueue[BuildState]] = {}
        # Most events free no builder, and looking for one means asking each.
        self._may_have_work = False
        # By their dependencies' digest, and group. One revalidation answers for all that waited when it began.
        self._to_revalidate: dict[tuple[str, str], list[BuildState]] = {}
        self._revalidating: dict[tuple[str, str], list[BuildState]] = {}

    def need(self, state: JobState, key: str, request: BuildRequest) -> None:
        if (build := self.in_flight.get((key, group := state.owner.group))) is None:
            build = self.in_flight[key, group] = BuildState(key, group, request, state.job.policy.build_timeout_s)
            self._groups.add(group)
            self._out.append(LookUp(key))
        build.waiters[state.id] = state
        if build.fence is not None:
            build.latecomers.add(state.id)
        elif build.cached is not None and build.candidate is None:
            self._list(build, [state])

    def abandon(self, state: JobState) -> None:
        for key in state.keys:
            build = self.in_flight.get((key, state.owner.group))
            if build and build.waiters.pop(state.id, None) and not build.waiters:
                del self.in_flight[key, build.group]
                if build.fence is not None and build.candidate is None:
                    self._out.append(Stop(self.leases[build.fence][0].instance, build.fence))

    def answer(self, key: str, products: Sequence[Product]) -> None:
        for build in [self.in_flight.get((key, group)) for group in self._groups]:
            if build and build.cached is None:
                build.cached = products
                self._use_cache_or_list(build)

    def report(self, fence: int, outcome: Outcome, *, counts: bool = True) -> None:
        """End a lease. LOST means another try, which is free unless it `counts`."""
        worker, build = self.leases.pop(fence)
        del worker.phases[fence]
        if build.candidate:
            self._end_revalidation((build.candidate.dependencies or "", build.group), outcome)
            return
        worker.builds -= 1
        build.fence, self._may_have_work = None, True
        if outcome.product:
            outcome = dataclasses.replace(
                outcome, product=dataclasses.replace(outcome.product, builder=worker.info.name)
            )
        # Python's compilers keep their own caches, and what they read isn't known here.
        if outcome.product and not build.request.job:
            self._out.append(SaveBuild(build.key, outcome.product))
        if not self._is_wanted(build):
            return
        build.attempts += counts
        if outcome.status == Status.LOST and build.attempts < MAX_ATTEMPTS:
            build.lost_on |= {worker.instance} if counts else set()
            self._list_again(build, first=True)
        else:
            self._end(build, outcome, compiled=True)

    def reconsider(self) -> None:
        self._may_have_work = True

    def dispatch(self) -> None:
        lines, self._may_have_work = self._lines.items() if self._may_have_work else (), False
        for needs, line in lines:
            while line and (worker := self._freest(needs)):
                build = line.take()
                if self._is_idle(build) and not self._use_cache(build):
                    worker = self._instead_of(worker, build) if worker.instance in build.lost_on else worker
                    worker.builds += 1
                    self._assign(build, worker, "compiling")
        for question in [each for each in self._to_revalidate if each not in self._revalidating]:
            self._revalidate(question[0], list(filter(self._is_wanted, self._to_revalidate.pop(question))))

    def _assign(self, build: BuildState, worker: Worker, phase: str, revalidate: str | None = None) -> None:
        build.fence, build.latecomers = self._new_fence(), set()
        self.leases[build.fence] = worker, build
        worker.phases[build.fence] = phase
        user = next(iter(build.waiters.values())).owner.user
        self._out.append(
            Assign(worker.instance, BuildTask(build.fence, build.request, build.timeout_s, user, revalidate))
        )

    def _revalidate(self, digest: str, builds: list[BuildState]) -> None:
        first = builds[0] if builds else None
        if first and first.candidate and (worker := self._judge_of(first, first.candidate)):
            self._revalidating[digest, first.group] = builds
            self._assign(first, worker, "revalidating the cached build of", digest)
            for build in builds[1:]:
                build.fence, build.latecomers = first.fence, set()
            return
        for build in builds:
            build.candidate = None
            self._list_again(build)

    def _end_revalidation(self, question: tuple[str, str], outcome: Outcome) -> None:
        """Any answer but yes makes it a miss, which only costs a compilation."""
        for build in filter(self._is_wanted, self._revalidating.pop(question)):
            product, build.candidate, build.fence = build.candidate, None, None
            if outcome.status == Status.OK and outcome.is_valid:
                self._end(build, Outcome(product=product), compiled=False)
            else:
                build.cached = [each for each in build.cached or () if each is not product]
                self._use_cache_or_list(build)

    def stranded(self) -> Iterator[BuildState]:
        """Yield the builds that no worker can make and that the cache doesn't have."""
        for needs, line in list(self._lines.items()):
            if self._registry.settled and not self._registry.compilers(needs):
                del self._lines[needs]
                kept = [build for build in dict.fromkeys(line) if self._is_idle(build) and not self._use_cache(build)]
                for build in kept:
                    self._list_again(build)
                yield from kept

    def _list(self, build: BuildState, waiters: Iterable[JobState], *, first: bool = False) -> None:
        for state in waiters:
            if state.run not in build.listed_for:
                build.listed_for.add(state.run)
                self._may_have_work = True
                self._lines.setdefault(build.needs, RoundRobinQueue()).put(
                    state.owner.user, state.run, build, first=first
                )

    def _list_again(self, build: BuildState, *, first: bool = False) -> None:
        build.listed_for.clear()
        self._list(build, build.waiters.values(), first=first)

    def _use_cache_or_list(self, build: BuildState) -> None:
        if not self._use_cache(build):
            self._list_again(build)

    def _is_idle(self, build: BuildState) -> bool:
        return self._is_wanted(build) and build.fence is None and build.candidate is None

    def _is_wanted(self, build: BuildState) -> bool:
        return self.in_flight.get((build.key, build.group)) is build

    def _freest(self, needs: Needs) -> Worker | None:
        capable = self._registry.compilers(needs)
        free = [worker for worker in capable if worker.accepts and worker.builds < worker.info.build_slots]
        return min(free, key=lambda worker: worker.builds / worker.info.build_slots, default=None)

    def _instead_of(self, failed: Worker, build: BuildState) -> Worker:
        """A sick worker fails fastest, and so is always the freest. Another takes the build even if it is full."""
        others = (each for each in self._registry.compilers(build.needs) if each.instance not in build.lost_on)
        return min((each for each in others if each.accepts), key=lambda each: each.builds, default=failed)

    def _use_cache(self, build: BuildState) -> bool:
        """End the build with a cached product, or have one revalidated. Return False if there is none to use.

        After a compiler is upgraded its old products must not be used, unless there are no others to be had.
        """
        current = self._registry.compiler_names(build.needs)
        for product in build.cached or ():
            if product.dependencies:
                if self._judge_of(build, product):
                    build.candidate = product
                    self._to_revalidate.setdefault((product.dependencies, build.group), []).append(build)
                    return True
            elif product.compiler in current or (not current and self._registry.settled):
                self._end(build, Outcome(product=product), compiled=False)
                return True
        return False

    def _judge_of(self, build: BuildState, product: Product) -> Worker | None:
        """Builders' headers may differ, so the one that made the product is asked if it is there."""
        capable = self._registry.compilers(build.needs).items()
        alike = [worker for worker, compilers in capable if worker.accepts and product.compiler in compilers]
        return max(alike, key=lambda worker: worker.info.name == product.builder, default=None)

    def _end(self, build: BuildState, outcome: Outcome, compiled: bool) -> None:
        del self.in_flight[build.key, build.group]
        self.ended.append(BuildEnded(build, outcome, compiled))
        if outcome.product and outcome.product.dependencies:
            late = {name: build.waiters.pop(name) for name in list(build.waiters) if name in build.latecomers}
            if late:
                again = BuildState(build.key, build.group, build.request, build.timeout_s, late, [outcome.product])
                self.in_flight[build.key, build.group] = again
                self._use_cache_or_list(again)
