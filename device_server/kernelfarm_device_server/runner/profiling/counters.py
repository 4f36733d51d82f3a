"""The processor's counters, through perf_event_open(2). They count this process's own code, and not the kernel's."""

import contextlib
import ctypes
import errno
import os
import struct
from collections.abc import Iterator, Mapping

_PERF_EVENT_OPEN = {"x86_64": 298, "aarch64": 241}
HARDWARE, SOFTWARE = 0, 1
EVENTS = {
    "cycles": (HARDWARE, 0),
    "instructions": (HARDWARE, 1),
    "cache_misses": (HARDWARE, 3),
    "branch_misses": (HARDWARE, 5),
}
# The first version of perf_event_attr: type, size, config, period, sample type, read format and flags.
_ATTRIBUTES, _READING = struct.Struct("=IIQQQQQ16x"), struct.Struct("=QQQ")
_WITH_TIMES = 0b11
_INHERIT, _EXCLUDE_KERNEL, _EXCLUDE_HYPERVISOR = 1 << 1, 1 << 5, 1 << 6
_FORBIDDEN = (
    "perf's counters are forbidden. The host's operator must set kernel.perf_event_paranoid to 2 or less, and in a "
    "container allow perf_event_open."
)
_ABSENT = "The processor shows no counters to this host, as is usual in a virtual machine."

_libc = ctypes.CDLL(None, use_errno=True)


class Counters:
    def __init__(self, events: Mapping[str, tuple[int, int]] = EVENTS) -> None:
        self._events = events
        self.totals: dict[str, float] = {}
        # Why there are none.
        self.problem = ""

    @contextlib.contextmanager
    def counting(self) -> Iterator[None]:
        """Count in every thread that exists, and in those that they start."""
        with contextlib.ExitStack() as held:
            opened = []
            for thread in map(int, os.listdir("/proc/self/task")):  # noqa: PTH208
                for name, event in self._events.items():
                    if (descriptor := self._open(thread, *event)) >= 0:
                        held.callback(os.close, descriptor)
                        opened.append((name, descriptor))
            yield
            for name, descriptor in opened:
                value, enabled_ns, running_ns = _READING.unpack(os.read(descriptor, _READING.size))
                if running_ns:  # events take turns where there are too few counters
                    self.totals[name] = self.totals.get(name, 0) + value * enabled_ns / running_ns
        self.problem = "" if self.totals else self.problem or _ABSENT

    def _open(self, thread: int, kind: int, event: int) -> int:
        flags = _INHERIT | _EXCLUDE_KERNEL | _EXCLUDE_HYPERVISOR
        attributes = ctypes.create_string_buffer(
            _ATTRIBUTES.pack(kind, _ATTRIBUTES.size, event, 0, 0, _WITH_TIMES, flags)
        )
        call = _PERF_EVENT_OPEN.get(os.uname().machine, -1)
        descriptor = int(_libc.syscall(call, attributes, thread, -1, -1, ctypes.c_ulong(0)))
        if descriptor < 0 and ctypes.get_errno() in (errno.EACCES, errno.EPERM):
            self.problem = _FORBIDDEN
        return descriptor
