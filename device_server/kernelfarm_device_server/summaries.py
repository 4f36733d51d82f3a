"""From a runner's samples to a timing and its warnings."""

import dataclasses
import math
from collections.abc import Sequence

from kernelfarm.model.causes import Code, Warned
from kernelfarm.model.job import Job
from kernelfarm.model.result import LaunchTiming, Status, StopReason, TaskFailedError, Timer, Timing
from kernelfarm.model.statistics import median, median_interval
from kernelfarm_device_server import sampling
from kernelfarm_device_server.steps import Samples


def seconds_of(parts: Sequence[Samples], timer: Timer) -> list[float]:
    seconds = [each for part in parts for each in (part.host_seconds if part.timer != timer else part.seconds)]
    if not (seconds and all(0 < each < math.inf for each in seconds) and all(part.host_seconds for part in parts)):
        raise TaskFailedError(Status.CRASHED, "the kernel's process gave no timings.")
    return seconds


def common_timer(parts: Sequence[Samples]) -> Timer:
    """Samples that are set against each other are by the host's clock if their timers differ, as when one breaks."""
    timers = {part.timer for part in parts}
    return timers.pop() if len(timers) == 1 else Timer.HOST


def ratio_of(a: Sequence[Samples], b: Sequence[Samples], *, are_paired: bool) -> float:
    """Return B's time over A's. Turns that were taken one after the other had the machine in much the same state."""
    timer = common_timer([*a, *b])
    pairs = [([old], [new]) for old, new in zip(a, b, strict=True)] if are_paired else [(list(a), list(b))]
    medians = ([median(sorted(seconds_of(side, timer))) for side in pair] for pair in pairs)
    return median(sorted(new / old for old, new in medians))


def timing_of(parts: Sequence[Samples], stop: StopReason, most: int | None = None) -> Timing:
    """With `most`, the samples are thinned evenly to that many."""
    timer = common_timer(parts)
    seconds = seconds_of(parts, timer)
    kept = seconds[:: math.ceil(len(seconds) / most) if most else 1]
    ordered, host_s = sorted(kept), median(sorted(each for part in parts for each in part.host_seconds))
    centre = median(ordered), median_interval(ordered)
    return Timing(*centre, tuple(kept), timer, parts[-1].cache, stop, parts[-1].passes, host_median_s=host_s)


def with_launches(timing: Timing, job: Job, medians_s: Sequence[float]) -> Timing:
    timed = zip(job.programs[0].launches, medians_s, strict=False)
    launches = tuple(LaunchTiming(launch.entry, seconds, launch.layer, launch.flops) for launch, seconds in timed)
    return dataclasses.replace(timing, launches=launches) if launches else timing


def warn_of_drift(timing: Timing) -> list[Warned]:
    change = sampling.drift(timing.samples_s)
    return [] if change is None else [Warned(Code.DRIFT, f"the time drifted by {change:+.0%} during sampling")]
