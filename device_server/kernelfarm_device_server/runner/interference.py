"""Notices other load on the device's cores, and throttling. No lock can keep those away."""

import os
import time
from collections.abc import Collection
from dataclasses import dataclass

from kernelfarm.model.causes import Code, Warned
from kernelfarm_device_server import steps
from kernelfarm_device_server.backends.interface import Watch
from kernelfarm_device_server.steps import Observations

# /proc/stat counts in ticks of 10 ms, so a shorter span shows nothing.
SHORTEST_SPAN_S = 0.04
TICK_S = 1 / os.sysconf("SC_CLK_TCK")
# Less than this is the host's own housekeeping.
NOTABLE_SHARE = 0.1
_BUSY_COLUMNS = (0, 1, 2, 5, 6, 7)  # user, nice, system, irq, softirq, steal


@dataclass(frozen=True)
class Counters:
    wall_s: float
    own_s: float
    busy_s: float
    quota_throttles: int
    thermal_throttles: int


class CoreWatch(Watch):
    def __init__(self) -> None:
        self._cpus = os.sched_getaffinity(0)
        group = _Counter("/proc/self/cgroup").read().rpartition("0::/")[2].strip()
        self._load, self._quota = _Counter("/proc/stat"), _Counter(f"/sys/fs/cgroup/{group}/cpu.stat")
        folders = (f"/sys/devices/system/cpu/cpu{cpu}/thermal_throttle" for cpu in self._cpus)
        self._thermal = [_Counter(f"{folder}/core_throttle_count") for folder in folders]

    def _read(self, own_s: float = 0.0) -> Counters:
        throttled = self._quota.read().partition("nr_throttled ")[2].split()
        return Counters(
            time.monotonic(),
            time.process_time() + own_s,
            busy_seconds(self._load.read(), self._cpus),
            int(throttled[0]) if throttled else 0,
            sum(int(counter.read() or 0) for counter in self._thermal),
        )

    def begin(self, step: steps.Watch) -> None:
        self._before = self._read()

    def end(self, own_s: float) -> Observations:
        if time.monotonic() - self._before.wall_s < SHORTEST_SPAN_S:
            return Observations()
        return Observations(tuple(compare(self._before, self._read(own_s), len(self._cpus))))


def busy_seconds(stat: str, cpus: Collection[int]) -> float:
    names = {f"cpu{cpu}" for cpu in cpus}
    rows = [line.split() for line in stat.splitlines() if line.startswith("cpu")]
    return TICK_S * sum(int(row[1 + column]) for row in rows if row[0] in names for column in _BUSY_COLUMNS)


def compare(before: Counters, after: Counters, cores: int) -> list[Warned]:
    warnings = []
    capacity_s = (after.wall_s - before.wall_s) * cores
    others_s = after.busy_s - before.busy_s - (after.own_s - before.own_s)
    if others_s - cores * TICK_S > NOTABLE_SHARE * capacity_s:
        share = min(1, others_s / capacity_s)
        warnings.append(Warned(Code.OTHER_LOAD, f"other processes used {share:.0%} of the device's cores"))
    if after.quota_throttles > before.quota_throttles:
        warnings.append(Warned(Code.THROTTLED, "the server was throttled by its CPU quota"))
    if after.thermal_throttles > before.thermal_throttles:
        warnings.append(Warned(Code.THROTTLED, "the cores were throttled by heat"))
    return warnings


class _Counter:
    """A file of the kernel's, kept open because every job reads it. A missing one reads as empty."""

    def __init__(self, path: str) -> None:
        try:
            self._descriptor: int | None = os.open(path, os.O_RDONLY)
        except OSError:
            self._descriptor = None

    def read(self) -> str:
        return "" if self._descriptor is None else os.pread(self._descriptor, 1 << 16, 0).decode()
