"""Builds in flight. Jobs that need the same one share it."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from kernelfarm.model.result import Status
from kernelfarm.model.tasks import BuildRequest, BuildTask, Outcome, Product
from kernelfarm_tracker.scheduler.instructions import Assign, Instruction, LookUp, SaveBuild, Stop
from kernelfarm_tracker.scheduler.jobs import MAX_ATTEMPTS, JobState
from kernelfarm_tracker.scheduler.registry import Registry, Worker
from kernelfarm_tracker.scheduler.turns import Rota


@dataclass(slots=True, eq=False)
class BuildState:
    key: str
    request: BuildRequest
    timeout_s: float
    waiters: dict[str, JobState] = field(default_factory=dict)
    # What the cache holds under this key. None until it has answered.
    cached: Sequence[Product] | None = None
    attempts: int = 0
    fence: int | None = None
    # The runs that have it in their turn, so that a short run needn't wait for a long one that shares it.
    listed_for: set[str] = field(default_factory=set)

    @property
    def needs(self) -> tuple[str, str]:
        return self.request.source.language, self.request.machine


@dataclass(frozen=True, slots=True)
class BuildEnded:
    build: BuildState
    outcome: Outcome
    compiled: bool


class BuildTable:
    def __init__(self, registry: Registry, new_fence: Callable[[], int], out: list[Instruction]) -> None:
        self._registry, self._new_fence, self._out = registry, new_fence, out
        self.in_flight: dict[str, BuildState] = {}
        self.leases: dict[int, tuple[Worker, BuildState]] = {}
        # For the scheduler to pass on to their jobs.
        self.ended: deque[BuildEnded] = deque()
        self._lines: dict[tuple[str, str], Rota[BuildState]] = {}
        # Most events free no builder, and looking for one means asking each.
        self._may_have_work = False

    def need(self, state: JobState, key: str, request: BuildRequest) -> None:
        if key not in self.in_flight:
            self.in_flight[key] = BuildState(key, request, state.job.policy.build_timeout_s)
            self._out.append(LookUp(key))
        build = self.in_flight[key]
        build.waiters[state.id] = state
        if build.cached is not None and build.fence is None:
            self._list(build, [state])

    def abandon(self, state: JobState) -> None:
        for key in state.keys:
            build = self.in_flight.get(key)
            if build and build.waiters.pop(state.id, None) and not build.waiters:
                del self.in_flight[key]
                if build.fence is not None:
                    self._out.append(Stop(self.leases[build.fence][0].instance, build.fence))

    def answer(self, key: str, products: Sequence[Product]) -> None:
        build = self.in_flight.get(key)
        if build and build.cached is None:
            build.cached = products
            if not self._end_from_cache(build):
                self._list(build, build.waiters.values())

    def report(self, fence: int, outcome: Outcome, *, counts: bool = True) -> None:
        """End a lease. LOST means another try, which is free unless it `counts`."""
        worker, build = self.leases.pop(fence)
        del worker.phases[fence]
        worker.builds -= 1
        build.fence, self._may_have_work = None, True
        if outcome.product:
            self._out.append(SaveBuild(build.key, outcome.product))
        if not self._is_wanted(build):
            return
        build.attempts += counts
        if outcome.status == Status.LOST and build.attempts < MAX_ATTEMPTS:
            build.listed_for.clear()
            self._list(build, build.waiters.values(), first=True)
        else:
            self._end(build, outcome, compiled=True)

    def reconsider(self) -> None:
        self._may_have_work = True

    def dispatch(self) -> None:
        lines, self._may_have_work = self._lines.items() if self._may_have_work else (), False
        for needs, line in lines:
            while line and (worker := self._freest(needs)):
                build = line.take()
                if self._is_wanted(build) and build.fence is None and not self._end_from_cache(build):
                    build.fence = self._new_fence()
                    self.leases[build.fence] = worker, build
                    worker.phases[build.fence] = "compiling"
                    worker.builds += 1
                    user = next(iter(build.waiters.values())).owner.user
                    self._out.append(
                        Assign(worker.instance, BuildTask(build.fence, build.request, build.timeout_s, user))
                    )

    def stranded(self) -> Iterator[BuildState]:
        """Yield the builds that no worker can make and that the cache doesn't have."""
        for needs, line in list(self._lines.items()):
            if self._registry.settled and not self._registry.compilers(*needs):
                del self._lines[needs]
                kept = [
                    build for build in dict.fromkeys(line) if self._is_wanted(build) and not self._end_from_cache(build)
                ]
                for build in kept:
                    build.listed_for.clear()
                    self._list(build, build.waiters.values())
                yield from kept

    def _list(self, build: BuildState, waiters: Iterable[JobState], *, first: bool = False) -> None:
        for state in waiters:
            if state.run not in build.listed_for:
                build.listed_for.add(state.run)
                self._may_have_work = True
                self._lines.setdefault(build.needs, Rota()).put(state.owner.user, state.run, build, first=first)

    def _is_wanted(self, build: BuildState) -> bool:
        return self.in_flight.get(build.key) is build

    def _freest(self, needs: tuple[str, str]) -> Worker | None:
        capable = self._registry.compilers(*needs)
        free = [worker for worker in capable if worker.accepts and worker.builds < worker.info.build_slots]
        return min(free, key=lambda worker: worker.builds / worker.info.build_slots, default=None)

    def _end_from_cache(self, build: BuildState) -> bool:
        """After a compiler is upgraded its old products must not be used, unless there are no others to be had."""
        current = self._registry.compiler_names(*build.needs)
        for product in build.cached or ():
            if product.compiler in current or (not current and self._registry.settled):
                self._end(build, Outcome(product=product), compiled=False)
                return True
        return False

    def _end(self, build: BuildState, outcome: Outcome, compiled: bool) -> None:
        del self.in_flight[build.key]
        self.ended.append(BuildEnded(build, outcome, compiled))
