"""This machine's memory and cores, and names for those that hold across every process and container on it."""

import contextlib
import functools
import os
import re
import socket
from collections.abc import Iterator, Sequence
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
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *cgroup_memory_limits(Path("/"))])


def cgroup_memory_limits(root: Path) -> Iterator[int]:
    """A container's is at the top of its tree. That of a unit or a batch job is on the way down to this process."""
    own = Path()
    with contextlib.suppress(OSError):
        if found := re.search(r"^0::/(.*)", (root / "proc/self/cgroup").read_text(), re.M):
            own = Path(found[1])
    for group in (own, *own.parents):
        with contextlib.suppress(OSError, ValueError):  # no such controller, or no limit
            yield int((root / "sys/fs/cgroup" / group / "memory.max").read_text())


def parse_cpus(text: str | None) -> tuple[int, ...]:
    """Read --cpus. None means every core that this process may use."""
    allowed = sorted(os.sched_getaffinity(0))
    if text is None:
        return tuple(allowed)
    cpus = read_core_list(text)
    if foreign := sorted(set(cpus).difference(allowed)):
        raise UsageError(f"--cpus names core {foreign[0]}, but only {format_cpus(allowed)} can be used here.")
    return cpus


def read_core_list(text: str) -> tuple[int, ...]:
    """Read a list such as "0,1" or "0-3,8"."""
    cpus: set[int] = set()
    for part in text.split(","):
        span = re.fullmatch(r"(\d{1,5})(?:-(\d{1,5}))?", part.strip())
        if not span or int(span[1]) > int(span[2] or span[1]):
            raise UsageError(f"--cpus takes a list of cores such as 0,1 or 0-3, not '{text}'.")
        cpus.update(range(int(span[1]), int(span[2] or span[1]) + 1))
    return tuple(sorted(cpus))


def cores_by_topology(folder: Path = Path("/sys/devices/system/cpu")) -> list[int]:
    """Return Linux's numbers for the online cores, socket by socket, with SMT siblings side by side."""

    def place(cpu: int) -> tuple[int, ...]:
        lists = (folder / f"cpu{cpu}/topology/{level}_siblings_list" for level in ("core", "thread"))
        return *(read_core_list(each.read_text())[0] for each in lists), cpu

    return sorted(read_core_list((folder / "online").read_text()), key=place)


def format_cpus(cpus: Sequence[int]) -> str:
    spans = [[cpu for _, cpu in span] for _, span in groupby(enumerate(cpus), lambda pair: pair[1] - pair[0])]
    return ",".join(f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans)


def core_units(cpus: Sequence[int]) -> tuple[str, ...]:
    return tuple(f"cpu-{host_id()}-{cpu}" for cpu in cpus)
