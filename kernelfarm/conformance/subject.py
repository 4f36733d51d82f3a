"""The device under test, and the way that checks send it jobs."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

from kernelfarm.client.farm import Benchmarks, Farm
from kernelfarm.client.run import Run
from kernelfarm.model.device import Device
from kernelfarm.model.errors import KernelfarmError
from kernelfarm.model.result import Result

# The least timing that still takes a job through every check of its answer.
ONCE: dict[str, Any] = {"samples": 1, "warmup": 0, "cache": "warm"}


@dataclass
class Subject:
    farm: Farm
    device: Device
    # Whether a GPU may be given a kernel that never ends.
    endless: bool = False
    # For the comparison. None leaves it as long as a verdict needs.
    budget_s: float | None = None
    # Returns when a run is over. A command shows progress meanwhile.
    follow: Callable[[Run], object] = Run.wait
    _started: list[Run] = field(default_factory=list, init=False)

    def submit(self, benchmarks: Benchmarks, **options: Any) -> Run:
        return self._keep(self.farm.submit(benchmarks, on=self.device, **options))

    def submit_build(self, benchmarks: Benchmarks) -> Run:
        return self._keep(self.farm.submit_build(benchmarks, on=self.device))

    def submit_compare(self, a: Benchmarks, b: Benchmarks, **options: Any) -> Run:
        return self._keep(self.farm.submit_compare(a, b, on=self.device, **options))

    def submit_profile(self, benchmarks: Benchmarks, **options: Any) -> Run:
        return self._keep(self.farm.submit_profile(benchmarks, on=self.device, **options))

    def results(self, *runs: Run) -> list[Result]:
        for run in runs:
            self.follow(run)
        return [result for run in runs for result in run.results]

    def run_one(self, benchmark: Benchmarks, **options: Any) -> Result:
        (result,) = self.results(self.submit(benchmark, **options))
        return result

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        """Cancel the runs that an interruption left, which a shared farm would otherwise go on with."""
        with contextlib.suppress(KernelfarmError):
            for run in self._started:
                if not run.done:
                    run.cancel()

    def _keep(self, run: Run) -> Run:
        self._started.append(run)
        return run
