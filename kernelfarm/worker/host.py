"""This machine's memory and cores, and names for those that hold across every process and container on it."""

import functools
import os
import re
import socket
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from kernelfarm.model.errors import UsageError


@functools.cache
def host_id() -> str:
    """Containers have host names and machine ids of their own, but share their kernel's boot id."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().replace("-", "")[:12]
    except OSError:
        return socket.gethostname()


@functools.cache
def host_memory_bytes() -> int:
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    try:
        return min(installed, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    except (OSError, ValueError):  # no container, or no limit
        return installed


def parse_cpus(text: str | None) -> tuple[int, ...]:
    """Read a list such as "0,1" or "0-3,8". None means every core that this process may use."""
    allowed = sorted(os.sched_getaffinity(0))
    if text is None:
        return tuple(allowed)
    cpus: set[int] = set()
    for part in text.split(","):
        span = re.fullmatch(r"(\d{1,5})(?:-(\d{1,5}))?", part.strip())
        if not span or int(span[1]) > int(span[2] or span[1]):
            raise UsageError(f"--cpus takes a list of cores such as 0,1 or 0-3, not '{text}'.")
        cpus.update(range(int(span[1]), int(span[2] or span[1]) + 1))
    if foreign := sorted(cpus.difference(allowed)):
        raise UsageError(f"--cpus names core {foreign[0]}, but only {format_cpus(allowed)} can be used here.")
    return tuple(sorted(cpus))


def format_cpus(cpus: Sequence[int]) -> str:
    spans = [[cpu for _, cpu in span] for _, span in groupby(enumerate(cpus), lambda pair: pair[1] - pair[0])]
    return ",".join(f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans)


def core_units(cpus: Sequence[int]) -> tuple[str, ...]:
    return tuple(f"cpu-{host_id()}-{cpu}" for cpu in cpus)
