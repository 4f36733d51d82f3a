"""One search. It keeps two runs going, so that the next configurations build while these are measured."""

import contextlib
import dataclasses
import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kernelfarm.client.run import Run
from kernelfarm.client.tuning.agreement import wrote_nothing
from kernelfarm.client.tuning.result import Tuning, lack_of_energy
from kernelfarm.client.tuning.strategies import MOST_REJECTED, Strategy
from kernelfarm.manifest.sweep import Point
from kernelfarm.model.errors import KernelfarmError, UsageError
from kernelfarm.model.job import Job, Placement
from kernelfarm.model.result import Result, Status
from kernelfarm.model.studies import cost_of

_RUNS_AT_ONCE = 2
# Statuses that are the farm's doing, and say nothing about a configuration.
UNINFORMATIVE = (Status.NO_DEVICE, Status.CANCELLED, Status.LOST)


@dataclass(eq=False)
class Search:
    tuning: Tuning
    strategy: Strategy
    # If make_job raises UsageError, the configuration is recorded as invalid.
    make_job: Callable[[Point], Job]
    submit: Callable[[Sequence[Job]], Run]
    placement: Placement
    most_trials: float
    devices: int
    on_trial: Callable[[Tuning], None]

    def __post_init__(self) -> None:
        self._runs: deque[Run] = deque()
        self._stopped = threading.Event()
        self._proposed = 0

    def adopt(self, earlier: Result) -> None:
        self._record(earlier)
        self._proposed += 1
        self.tuning.resumed += 1

    def run(self) -> None:
        while True:
            while len(self._runs) < _RUNS_AT_ONCE and (jobs := self._next_jobs()):
                self._runs.append(self.submit(jobs))
                if self._stopped.is_set():
                    self.stop()
            if not self._runs:
                return
            for result in self._runs[0]:
                lack = lack_of_energy(self.tuning, result)
                if result.status not in UNINFORMATIVE and not lack:
                    self._record(result)
                    self.on_trial(self.tuning)
                    continue
                if not self._stopped.is_set():
                    self.tuning.problem = lack or f"{result.status}: {result.message}"
                    self.stop()
                self.tuning.stop = "failed" if self.tuning.problem else "budget"
            self._runs.popleft()

    def stop(self) -> None:
        """Any thread may call this."""
        self._stopped.set()
        for run in self._runs.copy():
            with contextlib.suppress(KernelfarmError):  # the thread that follows the run gets the same error
                run.cancel()

    def _next_jobs(self) -> list[Job]:
        jobs: list[Job] = []
        while len(jobs) < max(self.strategy.batch, self.devices) and not self._stopped.is_set():
            if self._proposed >= self.most_trials:
                self.tuning.stop = "trials"
                break
            if (point := self.strategy.propose()) is None:
                self._note_end_of_space()
                break
            self._proposed += 1
            try:
                jobs.append(self.make_job(point))
            except UsageError as error:
                unplanned = Result(job="", name=self.tuning.name, status=Status.INVALID, message=str(error))
                self._record(dataclasses.replace(unplanned, sizes=point.sizes, defines=point.defines))
        return jobs

    def _note_end_of_space(self) -> None:
        self.tuning.stop = "failed" if self.strategy.gave_up else "exhausted"
        if self.strategy.gave_up:
            self.tuning.problem = f"{MOST_REJECTED} configurations in a row break `where`. Shorten the lists."

    def _record(self, result: Result) -> None:
        self.tuning.trials.append(result)
        point = Point(result.case, result.sizes, result.defines)
        self.strategy.learn(point, cost_of(result) if result.timing and not wrote_nothing(result) else None)
