"""When to stop warming up, and when to stop sampling. These rules know nothing of devices."""

import bisect
import math
from collections.abc import Callable
from dataclasses import dataclass

from kernelfarm.model.result import StopReason
from kernelfarm.model.statistics import median, median_interval

# Takes a number of passes, and returns the seconds for one.
Measure = Callable[[int], float]
Clock = Callable[[], float]

# A batch this long makes the clock's cost and its granularity smaller than 0.1%.
BATCH_S = 50e-6
MAX_BATCH, MAX_GROWTH = 1 << 20, 32
# Warm-up compares windows of this length, and ends when one is not this much faster than the last.
WARM_UP_WINDOW_S = 0.01
STILL_FALLING = 0.97
WARM_UP_BUDGET_S = 0.5
# Half of the interval's width, over the median: half of the 2% that counts as a change.
TIGHT = 0.01
# A quiet millisecond would otherwise end the sampling with an interval that the next one refutes.
LEAST_SAMPLING_S = 0.05
LEAST_SAMPLES = 10
SAMPLING_BUDGET_S = 1.0
# Taken past the budget, if the timeout allows: the fewest that have a 95% interval.
FEWEST_SAMPLES = 6
MOST_SAMPLES = 2000
# The first and last thirds must differ by this much, and beyond their intervals.
DRIFT = 0.05
# A kernel is suspected of reusing answers if fresh inputs are this much slower.
FRESH_RATIO, FRESH_SLACK_S = 5.0, 20e-6
# A lone launch finds colder caches and sleeping threads. Under this median that matters, so the
# yardstick is another lone launch, on the old inputs.
SHORT_S = 1e-3


@dataclass(frozen=True)
class Sampler:
    measure: Measure
    clock: Clock
    # The job's timeout, less what its last checks will need.
    deadline: float

    def choose_batch(self) -> int:
        """Return how many passes fill a sample. This goes by the wall clock, so restoring counts."""
        passes, confirmed = 1, False
        while passes < MAX_BATCH:
            start = self.clock()
            self.measure(passes)
            elapsed = self.clock() - start
            if elapsed < BATCH_S:
                growth = min(MAX_GROWTH, 1.25 * BATCH_S / elapsed) if elapsed else MAX_GROWTH
                passes, confirmed = min(MAX_BATCH, math.ceil(passes * growth)), False
            elif confirmed:
                break
            else:
                confirmed = True  # once could be an interrupt
        return passes

    def warm_up(self, passes: int, pass_s: float) -> bool:
        """Run until the time stops falling, and return whether it did."""
        start = self.clock()
        end = start + min(WARM_UP_BUDGET_S, (self.deadline - start) / 4)
        if start + (FEWEST_SAMPLES + 1) * pass_s > self.deadline:
            return True  # there is time only for samples, and the check's launch has warmed it
        previous = None
        while True:
            window_end, window = self.clock() + WARM_UP_WINDOW_S, [self.measure(passes)]
            while self.clock() < window_end:
                window.append(self.measure(passes))
            current = median(sorted(window))
            if previous is not None and current >= STILL_FALLING * previous:
                return True
            if self.clock() >= end:
                return previous is None
            previous = current

    def collect(self, passes: int, count: int | None) -> tuple[list[float], StopReason]:
        if count is not None:
            return [self.measure(passes) for _ in range(count)], StopReason.FIXED
        samples: list[float] = []
        ordered: list[float] = []
        start = self.clock()
        while True:
            samples.append(self.measure(passes))
            bisect.insort(ordered, samples[-1])
            now = self.clock()
            spent = now - start
            if len(samples) >= LEAST_SAMPLES and (spent >= LEAST_SAMPLING_S or len(samples) >= MOST_SAMPLES):
                low, high = median_interval(ordered)
                if high - low <= 2 * TIGHT * median(ordered):
                    return samples, StopReason.CONVERGED
            out_of_time = now + 2 * spent / len(samples) > self.deadline
            over_budget = spent >= SAMPLING_BUDGET_S and len(samples) >= FEWEST_SAMPLES
            if out_of_time or over_budget or len(samples) >= MOST_SAMPLES:
                return samples, StopReason.BUDGET


def seems_reused(fresh_s: float, median_s: float, stale_s: float) -> bool:
    return fresh_s > FRESH_RATIO * max(median_s, stale_s) + FRESH_SLACK_S


def drift(samples: list[float]) -> float | None:
    """Return the relative change from the start of the samples to their end, if it is clear."""
    third = len(samples) // 3
    if third < FEWEST_SAMPLES:
        return None
    first, last = sorted(samples[:third]), sorted(samples[-third:])
    (first_low, first_high), (last_low, last_high) = median_interval(first), median_interval(last)
    if last_low > first_high * (1 + DRIFT) or first_low > last_high * (1 + DRIFT):
        return median(last) / median(first) - 1
    return None
