"""Holds each child, with all that it has started, to the limits on memory and processes.

Resource limits count for one process or for a whole user, and cgroups are seldom a worker's to make.
"""

import contextlib
import math
import os
import re
import resource
from collections.abc import Collection, Iterator

from kernelfarm.worker.sandbox.policy import SandboxPolicy

# A look takes about 20 us for each child, which no median will notice.
LOOK_EVERY_S = 0.2


class Watchdog:
    def __init__(self, policy: SandboxPolicy) -> None:
        self._policy = policy
        self._newest_pid = b""
        self._families: dict[int, tuple[list[int], int]] = {}

    def find_offenders(self, children: Collection[int]) -> Iterator[tuple[int, str]]:
        """Yield each child that is over a limit, with words that follow "was killed for"."""
        newest_pid = _read("/proc/loadavg").split()[-1]
        if newest_pid != self._newest_pid:  # or no family has grown
            self._newest_pid, self._families = newest_pid, {}
        policy = self._policy
        for child in children:
            if child not in self._families:
                self._families[child] = family(child, policy.processes)
            processes, threads = self._families[child]
            if threads > policy.processes:
                yield child, f"having over {policy.processes} processes and threads, the worker's --process-limit"
            # The quick count has a page once for each process that shares it. The exact one walks their page tables.
            elif all(sum(map(count, processes)) > policy.memory_bytes for count in (_resident_bytes, _own_share_bytes)):
                yield child, f"using over {policy.memory_bytes} bytes of memory, the worker's --memory-limit"


def family(child: int, enough: float = math.inf) -> tuple[list[int], int]:
    """Return its processes, and how many threads those have. A child adopts its orphans, so none is missed."""
    processes, threads = [child], 0
    for pid in processes:
        with contextlib.suppress(OSError):
            for thread in os.listdir(f"/proc/{pid}/task"):  # noqa: PTH208 (five times a second)
                threads += 1
                processes += map(int, _read(f"/proc/{pid}/task/{thread}/children").split())
        if threads > enough:
            break
    return processes, threads


def _resident_bytes(pid: int) -> int:
    fields = _read(f"/proc/{pid}/statm").split()
    return int(fields[1]) * resource.getpagesize() if fields else 0


def _own_share_bytes(pid: int) -> int:
    found = re.search(rb"^Pss: +(\d+) kB", _read(f"/proc/{pid}/smaps_rollup"), re.MULTILINE)
    return int(found[1]) << 10 if found else _resident_bytes(pid)


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return file.read()
    except OSError:  # it has just ended
        return b""
