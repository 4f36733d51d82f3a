"""The shared memory through which the checker hands inputs to the runner, and gets outputs back."""

import functools
import math
import mmap
import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kernelfarm.memory_file import memory_file
from kernelfarm.model.dtypes import round_up
from kernelfarm.model.job import Argument, Job

# On each side of a buffer. It holds the overrun of a largest block of 1024 float4s, and is a
# multiple of every device's alignment for sub-buffers.
GUARD_BYTES = 16384
# The exchange begins with the address of the runner's memory fault, if it has had one.
FAULT_BYTES = 8
# This much stays mapped between jobs, since mapping it again would be much of a small job's time.
RESIDENT_BYTES = 8 << 20


class GuardedSpan(NamedTuple):
    """A buffer's addresses, and those of the inaccessible pages around it."""

    lowest: int
    start: int
    end: int
    highest: int


class Layout:
    """Where each buffer's image is."""

    def __init__(self, buffers: Iterable[Argument], start_bytes: int = mmap.PAGESIZE) -> None:
        self.images: dict[str, slice] = {}
        self.size_bytes = start_bytes
        for buffer in buffers:
            end = self.size_bytes + buffer.size_bytes + 2 * GUARD_BYTES
            self.images[buffer.name] = slice(self.size_bytes, end)
            self.size_bytes = round_up(end, 64)

    @staticmethod
    def side_by_side(jobs: Sequence[Job]) -> tuple["Layout", "Layout"]:
        first = Layout(jobs[0].buffers)
        return first, Layout(jobs[1].buffers, first.size_bytes)


class Exchange:
    """The server's main process makes it and sets its size. Each child maps it."""

    def __init__(self, descriptor: int | None = None) -> None:
        self.descriptor = memory_file("exchange") if descriptor is None else descriptor
        self._size_bytes = 0

    def reset(self, size_bytes: int = 0, *, wiped: bool = False) -> None:
        if wiped:
            os.ftruncate(self.descriptor, 0)
        if wiped or self._size_bytes != max(size_bytes, RESIDENT_BYTES):
            self._size_bytes = max(size_bytes, RESIDENT_BYTES)
            os.ftruncate(self.descriptor, self._size_bytes)
        os.pwrite(self.descriptor, bytes(mmap.PAGESIZE), 0)

    def first_page(self) -> bytes:
        return os.pread(self.descriptor, mmap.PAGESIZE, 0).ljust(mmap.PAGESIZE, b"\0")

    def fault_address(self) -> int:
        return int.from_bytes(os.pread(self.descriptor, FAULT_BYTES, 0), "little")

    def map(self, layout: Layout) -> mmap.mmap:
        if layout.size_bytes > RESIDENT_BYTES:
            return mmap.mmap(self.descriptor, layout.size_bytes, mmap.MAP_SHARED | mmap.MAP_POPULATE)
        return self.resident

    @functools.cached_property
    def resident(self) -> mmap.mmap:
        return mmap.mmap(self.descriptor, RESIDENT_BYTES)


def describe_overrun(verb: str, buffer: Argument, offset_bytes: int) -> str:
    side = "before the start" if offset_bytes < 0 else "past the end"
    index, count = offset_bytes // buffer.dtype.size_bytes, math.prod(buffer.shape)
    return (
        f"the kernel {verb} {side} of '{buffer.name}', at index {index} of {count} elements "
        f"({buffer.size_bytes} bytes). Check its bounds, and the buffer's shape and dtype."
    )
