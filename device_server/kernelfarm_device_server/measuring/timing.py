"""Warms a loaded job up, samples it, and says what is doubtful about the samples."""

import dataclasses
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kernelfarm.model.job import CacheMode, Launch, Policy
from kernelfarm.model.result import LaunchTiming, StopReason, Timing
from kernelfarm.model.statistics import median, median_interval
from kernelfarm_device_server.backends.interface import Buffer, Reading, Session
from kernelfarm_device_server.measuring import sampling
from kernelfarm_device_server.measuring.sampling import Sampler
from kernelfarm_device_server.measuring.stopwatch import BrokenTimerError, Stopwatch

# A first launch this long can't be a short kernel's cold start, so no batch is looked for.
SURELY_LONG_S = 0.02
# Single launches are a breakdown, not the result, so they get less time.
SINGLE_LAUNCH_PASSES = 25
SINGLE_LAUNCH_BUDGET_S = 0.25
NOTABLE_TIMER_SHARE = 0.1


@dataclass
class LoadedJob:
    session: Session[Any, Any, Any]
    launches: Sequence[Launch]
    steps: Sequence[object]
    restored: Sequence[Buffer]
    cache: CacheMode
    stopwatch: Stopwatch

    def run_once(self, restored: Sequence[Buffer] = ()) -> Reading:
        return self._read(self.steps, restored, 1, flush=False)

    def measure(self, policy: Policy, spare_s: float, first_launch_s: float) -> tuple[Timing, list[str]]:
        sampler = Sampler(self.sample, time.monotonic, time.monotonic() + spare_s)
        try:
            return self._measure(sampler, policy, first_launch_s)
        except BrokenTimerError:
            return self._measure(sampler, policy, first_launch_s)

    def warm_up(self, sampler: Sampler, policy: Policy, first_launch_s: float) -> tuple[int, bool]:
        """Return how many passes fill a sample, and whether the time has settled."""
        for _ in range(policy.warmup or 0):
            first_launch_s = min(first_launch_s, self.sample(1))
        passes = sampler.choose_batch() if self._batches and first_launch_s < SURELY_LONG_S else 1
        return passes, policy.warmup is not None or sampler.warm_up(passes, first_launch_s)

    def sample(self, passes: int) -> float:
        return self.stopwatch.take(lambda: self._read(self.steps, self.restored, passes, flush=True))

    def summarise(self, samples: list[float], host_times: list[float], stop: StopReason, passes: int) -> Timing:
        ordered, timer, host_s = sorted(samples), self.stopwatch.timer, median(sorted(host_times))
        centre = median(ordered), median_interval(ordered)
        return Timing(*centre, tuple(samples), timer, self.cache, stop, passes, host_median_s=host_s)

    @property
    def _batches(self) -> bool:
        """Only a batch's first pass would find the caches cold."""
        return self.session.batches and self.cache == CacheMode.WARM

    def _measure(self, sampler: Sampler, policy: Policy, first_launch_s: float) -> tuple[Timing, list[str]]:
        passes, settled = self.warm_up(sampler, policy, first_launch_s)
        samples, stop = sampler.collect(passes, policy.samples)
        timing = self.summarise(samples, self.stopwatch.host_times[-len(samples) :], stop, passes)
        if launches := self._time_single_launches(len(samples), sampler.deadline - timing.median_s):
            timing = dataclasses.replace(timing, launches=launches)
        warnings = self.stopwatch.warnings() + self.session.warnings()
        if not settled:
            warnings.append("the time was still falling when the warm-up ended; set --warmup")
        if (change := sampling.drift(samples)) is not None:
            warnings.append(f"the time drifted by {change:+.0%} during sampling")
        cost_s = self.session.timer_cost_s
        if (self.restored or not self._batches) and cost_s > NOTABLE_TIMER_SHARE * timing.median_s:
            reason = "restore its buffers" if self._batches else "flush the caches"
            warnings.append(f"each call is timed alone in order to {reason}, which adds about {cost_s * 1e9:.0f} ns")
        return timing, warnings

    def _time_single_launches(self, most_passes: int, deadline: float) -> tuple[LaunchTiming, ...]:
        """A separate pass, since a timer between launches would slow the pipeline."""
        if len(self.steps) == 1 or time.monotonic() > deadline:
            return ()
        end = min(deadline, time.monotonic() + SINGLE_LAUNCH_BUDGET_S)
        times: list[list[float]] = [[] for _ in self.steps]
        for _ in range(min(most_passes, SINGLE_LAUNCH_PASSES)):
            for position, step in enumerate(self.steps):
                first = position == 0
                reading = self._read([step], self.restored if first else (), 1, flush=first)
                times[position].append(self.stopwatch.seconds(reading))
            if time.monotonic() > end:
                break
        return tuple(
            LaunchTiming(launch.entry, median(sorted(own)), launch.layer, launch.flops)
            for launch, own in zip(self.launches, times, strict=True)
        )

    def _read(self, steps: Sequence[object], restored: Sequence[Buffer], passes: int, flush: bool) -> Reading:
        if flush and self.cache == CacheMode.COLD:
            # Restoring comes first, or it would warm those buffers again.
            for buffer in restored:
                buffer.restore()
            self.session.flush_caches()
            restored = ()
        return self.session.time(steps, restored, passes)
