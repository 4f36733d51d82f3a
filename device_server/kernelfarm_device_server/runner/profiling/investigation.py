"""Runs a kernel's passes on the host's cores under whatever can watch them, and names what bounds it.

A Python environment's runner imports this too. It has no sampler, which needs llvmlite.
"""

import contextlib
import math
import mmap
import os
import resource
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kernelfarm.model.job import CacheMode
from kernelfarm.model.profile import MOST_LINES, Advice, Bound, HotLine, Profile
from kernelfarm.model.resources import OccupancyLimit
from kernelfarm_device_server.backends.interface import OpenDevice
from kernelfarm_device_server.runner.profiling.counters import Counters
from kernelfarm_device_server.runner.program import Program
from kernelfarm_device_server.steps import Investigate, Investigation

if TYPE_CHECKING:
    from kernelfarm_device_server.runner.profiling.hot_code import HotCode
    from kernelfarm_device_server.runner.profiling.sampler import Sampler

_WATCHED_S, _BURST_S = 0.6, 0.05
# With fewer samples, the shares would be mostly chance.
_FEWEST_SAMPLES = 20
# The share of its time that merely copying its bytes would take, from which that copying is its bound. Beyond the
# second figure, it can't be touching all of them.
_STREAMING, _IMPOSSIBLE = 0.5, 3.0
_LEAST_COPIED_BYTES, _MOST_COPIED_BYTES, _COPYING_S = 512 << 10, 512 << 20, 0.1
_MISPREDICTION_CYCLES, _MISPREDICTING = 15, 0.3
_STALLED_IPC, _BUSY_IPC = 1.0, 2.0
_PAGE_FAULT_S = 0.5e-6


class _Usage(NamedTuple):
    wall_s: float
    # That threads ran, or were ready to and waited for a core.
    runnable_s: float
    sleeps: float
    page_faults: float


def investigate(
    step: Investigate, device: OpenDevice[Any, Any], program: Program, sampler: "Sampler | None"
) -> Investigation:
    counters, passes, burst = Counters(), 0, 1
    # The device's own threads are started inside the count, and are still there for the second look at the usage.
    with counters.counting(), device.working(), sampler.sampling() if sampler else contextlib.nullcontext():
        before = _usage()
        while (elapsed_s := time.monotonic() - before.wall_s) < _WATCHED_S or not passes:
            burst = max(min(32 * burst, math.floor(_BURST_S * passes / elapsed_s)), 1)
            device.repeat(program.launches, program.restored, burst)
            passes += burst
        used = _Usage(*(after - was for after, was in zip(_usage(), before, strict=True)))
    hot = sampler.hot_code(step.buffer_bytes, restores=bool(program.restored)) if sampler else None
    hot = hot if hot and hot.samples.total() >= _FEWEST_SAMPLES else None
    cores = len(os.sched_getaffinity(0))
    metrics = {name: total / passes for name, total in counters.totals.items()}
    if metrics.get("cycles") and "instructions" in metrics:
        metrics["instructions_per_cycle"] = metrics["instructions"] / metrics["cycles"]
    metrics |= {"busy_cores": used.runnable_s / used.wall_s, "page_faults": used.page_faults / passes}
    return _conclude(step, metrics, hot, cores, used.sleeps >= passes, counters.problem)


def _usage() -> _Usage:
    own, waited_ns = resource.getrusage(resource.RUSAGE_SELF), 0
    for thread in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):
            waited_ns += int((thread / "schedstat").read_text().split()[1])
    return _Usage(time.monotonic(), time.process_time() + waited_ns * 1e-9, own.ru_nvcsw, own.ru_minflt)


def _copying_rate(step: Investigate) -> float:
    """Return the bytes a second that one core moves in copying as much memory as the job has, so in the same caches."""
    size_bytes = _MOST_COPIED_BYTES if step.cache == CacheMode.COLD else step.buffer_bytes
    half = min(max(size_bytes, _LEAST_COPIED_BYTES), _MOST_COPIED_BYTES) // 2
    # Both start at the same place in a page, or loads would wait for unrelated stores. So would libc's own copy.
    half -= half % mmap.PAGESIZE
    (source, destination), times = np.ones((2, half), np.uint8).view(np.uint32), list[float]()
    while sum(times) < _COPYING_S and len(times) < 1000:
        start = time.perf_counter()
        np.invert(source, out=destination)
        times.append(time.perf_counter() - start)
    return 2 * half / float(np.median(times))


def _conclude(
    step: Investigate, metrics: dict[str, float], hot: "HotCode | None", cores: int, sleeps: bool, problem: str
) -> Investigation:
    busy, notes = min(max(round(metrics["busy_cores"]), 1), cores), [problem] if problem else []
    share = step.traffic_bytes / _copying_rate(step) / busy / step.pass_s
    # Less than is copied here may be in a nearer cache.
    if share <= _IMPOSSIBLE or step.buffer_bytes < _LEAST_COPIED_BYTES:
        metrics["copying_share"] = share
    else:
        metrics["untouched"] = 1.0
        remedy = "Give the benchmark `bytes`." if step.is_traffic_guessed else "Check the benchmark's `bytes`."
        notes.append(f"It is too quick to move {step.traffic_bytes:.0f} bytes, so its roofline means little. {remedy}")
    if hot and hot.spills is not None:
        metrics["spilled_vectors"] = float(hot.spills)
    bound, reason = _find_bound(metrics, hot, sleeps)
    advice = [*(hot.advise(bound) if hot else ()), *_advise(metrics, step.pass_s)]
    lines = hot.lines().most_common(MOST_LINES) if hot else []
    profile = Profile(
        bound=bound,
        reason=reason,
        tool="perf" if not problem else "sampling" if hot else "",
        advice=tuple(advice),
        lines=tuple(HotLine(place, own / hot.samples.total()) for place, own in lines if hot),
        metrics=metrics,
        occupancy=busy / cores,
        occupancy_limit=OccupancyLimit.THREADS if busy < cores else None,
        notes=tuple(notes),
    )
    report = [f"{name:24} {value:.6g}" for name, value in metrics.items()]
    return Investigation(profile, "\n".join([*report, *(hot.listing() if hot else ()), ""]))


def _find_bound(metrics: dict[str, float], hot: "HotCode | None", sleeps: bool) -> tuple[Bound, str]:
    if sleeps and metrics["busy_cores"] < 0.5:
        return Bound.LATENCY, f"it is asleep for {1 - metrics['busy_cores']:.0%} of its time"
    limit = hot.limit() if hot else None
    if (share := metrics.get("copying_share", 0)) >= _STREAMING and not (hot and hot.rules_out_bandwidth):
        return Bound.BANDWIDTH, f"it moves its bytes at {share:.0%} of the rate at which its cores merely copy them"
    if (lost := _lost_to_branches(metrics)) > _MISPREDICTING:
        return Bound.LATENCY, f"mispredicted branches cost it about {lost:.0%} of its cycles"
    bound, reason = hot.describe(limit) if hot and limit else (Bound.UNKNOWN, "")
    if (
        bound == Bound.UNKNOWN
        and (rate := metrics.get("instructions_per_cycle"))
        and not _STALLED_IPC < rate < _BUSY_IPC
    ):
        said = f"it completes {rate:.2g} instructions in a cycle, and is far from the limit of bandwidth"
        return Bound.ARITHMETIC if rate >= _BUSY_IPC else Bound.LATENCY, said
    return bound, reason


def _lost_to_branches(metrics: dict[str, float]) -> float:
    return min(_MISPREDICTION_CYCLES * metrics.get("branch_misses", 0) / (metrics.get("cycles") or math.inf), 1)


def _advise(metrics: dict[str, float], pass_s: float) -> Iterator[Advice]:
    if (lost := _lost_to_branches(metrics)) > _MISPREDICTING / 2:
        text = f"It mispredicts {metrics['branch_misses']:.3g} branches in a call. Use selects or masks in their place."
        yield Advice("mispredictions", text, None, lost)
    if (faulting := min(metrics["page_faults"] * _PAGE_FAULT_S / pass_s, 1)) > 0.1 and metrics["page_faults"] >= 1:
        text = f"It touches {metrics['page_faults']:.0f} new pages in each call. Allocate once, and reuse the memory."
        yield Advice("page_faults", text, None, faulting)
