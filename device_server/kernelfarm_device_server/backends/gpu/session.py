"""An open CUDA or ROCm device."""

import contextlib
import ctypes
import functools
import math
import struct
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kernelfarm.model.causes import Code, Warned
from kernelfarm.model.entries import LAUNCHER_PREFIX
from kernelfarm.model.job import Argument, Instrument, Launch
from kernelfarm.model.result import Status, TaskFailedError, Timer
from kernelfarm.model.target import Target
from kernelfarm.model.tasks import Entry
from kernelfarm.model.tensors import SYMBOL_PREFIX
from kernelfarm_device_server.backends.call_timer import CallTimer
from kernelfarm_device_server.backends.gpu.driver import Driver, GpuStep
from kernelfarm_device_server.backends.interface import (
    GPU_FLUSH_BYTES,
    Buffer,
    Bytes,
    Library,
    Reading,
    Session,
    pack_at,
)
from kernelfarm_device_server.shared_memory import GUARD_BYTES

if TYPE_CHECKING:
    from kernelfarm_device_server.backends.gpu.host_code import HostCode

# Queueing stalls if the driver's queue fills or a launch has to synchronise. The blocker then gives up.
BLOCKER_PATIENCE_S = 1.0
_RELEASED, _GAVE_UP = 0, 1
_LARGEST_PORTABLE_CLUSTER = 8
# Starts one of a job's launches.
Start = Callable[[], None]


class _HostModule(NamedTuple):
    """What HostCode has loaded, as opposed to a module of the driver's."""

    library: Any


class GpuBuffer(Buffer):
    def __init__(self, driver: Driver, allocate: Callable[[int], int], size_bytes: int, guard_bytes: int) -> None:
        self._driver, self._allocate, self._size_bytes = driver, allocate, size_bytes
        self.address = allocate(size_bytes + 2 * guard_bytes or 1) + guard_bytes
        # The part of an image that has memory behind it.
        self._start, self._end = GUARD_BYTES - guard_bytes, GUARD_BYTES + size_bytes + guard_bytes
        # The constant symbols that get its contents too.
        self.mirrors: list[int] = []

    def write(self, image: Bytes, start: int, end: int) -> None:
        if (start := max(start, self._start)) < (end := min(end, self._end)):
            self._driver.upload(self.address - GUARD_BYTES + start, image[start:end])
        for mirror in self.mirrors if self._size_bytes else ():
            self._driver.upload(mirror, image[GUARD_BYTES:-GUARD_BYTES])

    def read(self, image: Bytes) -> None:
        if self._start < self._end:
            self._driver.download(image[self._start : self._end], self.address - GUARD_BYTES + self._start)

    def remember(self) -> None:
        if self._size_bytes:
            self._spare = self._allocate(self._size_bytes)
            self._driver.copy(self._spare, self.address, self._size_bytes)

    def restore(self) -> None:
        if self._size_bytes:
            self._driver.copy(self.address, self._spare, self._size_bytes)


class GpuSession(Session[GpuBuffer, Any, Start]):
    def __init__(self, driver: Driver, index: int) -> None:
        self._driver, self._index = driver, index
        self._host_code: HostCode | None = None
        offer = driver.describe(index)
        driver.open(index)
        self.watch = driver.watch(offer)
        cache_bytes = Target.parse(offer.device.target).limit("l2_cache_size_bytes")
        self._flush_bytes = 2 * cache_bytes if cache_bytes else GPU_FLUSH_BYTES
        self._compute_units = offer.device.compute_units
        self._events = driver.create_event(), driver.create_event()
        host_flags, device_flags = driver.allocate_mapped(8)
        self._flags = (ctypes.c_int32 * 2).from_address(host_flags)
        blocker = driver.blocker(offer)
        self._blocker_module = driver.load(blocker.binary)
        arguments = struct.pack("<QQ", device_flags, int(BLOCKER_PATIENCE_S * blocker.ticks_per_s))
        self._blocker = GpuStep(
            driver.function(self._blocker_module, "kf_block", 0), (1, 1, 1), (1, 1, 1), 0, arguments
        )
        self._allocations: list[int] = []
        self._modules: list[Any] = []
        self._instrument: Instrument | None = None
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._flush_address: int | None = None
        self._launched: set[int] = set()
        self._blocker_gave_up = False
        self._call_timer: CallTimer | None = None
        self.timer = Timer.DEVICE

    def run_under(self, instrument: Instrument) -> None:
        self._instrument = instrument

    def mark(self) -> None:
        self._flags[_RELEASED] = 1
        self._driver.launch(self._blocker)
        self._driver.synchronize()

    def time_whole_calls(self) -> None:
        if self._instrument:  # NVIDIA's tools take CUPTI's place, which only one can have
            return
        self._call_timer = CallTimer(self._driver, self._touch_device, has_cupti=self._driver.has_cupti)
        self.timer = self._call_timer.timer

    def _touch_device(self) -> None:
        """Run the blocker and release it at once, so that the timer is checked on a kernel."""
        self._flags[:] = [0, 0]
        self._driver.launch(self._blocker)
        self._flags[_RELEASED] = 1

    def allocate(self, size_bytes: int) -> GpuBuffer:
        # A sanitizer would see nothing wrong with an access to a guard zone.
        guard_bytes = 0 if self._instrument == Instrument.SANITIZER else GUARD_BYTES
        return GpuBuffer(self._driver, self._allocate, size_bytes, guard_bytes)

    def load(self, binary: bytes, symbols: Sequence[str], libs: Sequence[Library]) -> Any:
        if not any(symbol.startswith((LAUNCHER_PREFIX, SYMBOL_PREFIX)) for symbol in symbols):
            return self._load_module(binary)
        # Imported only now, since it loads LLVM, which plain kernels have no use for.
        from kernelfarm_device_server.backends.gpu.host_code import HostCode

        self._host_code = self._host_code or HostCode(self._driver, self._load_module, self._allocate)
        return _HostModule(self._host_code.load(binary, symbols, libs))

    def _load_module(self, binary: bytes) -> Any:
        self._modules.append(self._driver.load(binary))
        return self._modules[-1]

    def host_libraries(self) -> Sequence[str]:
        return self._host_code.host_libraries if self._host_code else ()

    def fill_symbol(self, modules: Sequence[Any], argument: Argument, value: GpuBuffer | Argument) -> None:
        own = [module for module in modules if not isinstance(module, _HostModule)]
        places = list(filter(None, (self._driver.variable(module, argument.symbol or "") for module in own)))
        room = min((size for _, size in places), default=None)
        if room is None or argument.size_bytes > room:
            found = "no source defines that" if room is None else f"that has only {room} bytes"
            if room is None and len(own) < len(modules):
                found = "a host function's symbols can't be set. Pass it as an argument, for the function to copy"
            asked = f"'{argument.name}', of {argument.size_bytes} bytes, is for the symbol '{argument.symbol}'"
            raise TaskFailedError(Status.INVALID, f"{asked}, but {found}.")
        for address, _ in places:
            if isinstance(value, GpuBuffer):
                value.mirrors.append(address)
            else:
                self._driver.upload(address, np.frombuffer(value.value, np.uint8))

    def bind(self, module: Any, entry: Entry, launch: Launch, values: Sequence[GpuBuffer | Argument]) -> Start:
        passed = [struct.pack("<Q", each.address) if isinstance(each, GpuBuffer) else each.value for each in values]
        if not isinstance(module, _HostModule):
            return functools.partial(self._driver.launch, self._bind_kernel(module, entry, launch, passed))
        if entry.symbol.startswith(LAUNCHER_PREFIX):
            call: Start = module.library.bind(entry.symbol, launch.entry, self._index, passed)
            return call
        return self._bind_tvm(module.library, entry, launch, values)

    def _bind_tvm(self, library: Any, entry: Entry, launch: Launch, values: Sequence[GpuBuffer | Argument]) -> Start:
        assert self._host_code
        tensors = [each.address if isinstance(each, GpuBuffer) else each for each in values]
        recorded = library.record(entry.symbol, launch, tensors, (self._host_code.toolkit.device_type, self._index))
        kernels = [self._bind_kernel(library.device_module, *each) for each in recorded]
        return functools.partial(_start_all, [functools.partial(self._driver.launch, each) for each in kernels])

    def _bind_kernel(self, module: Any, entry: Entry, launch: Launch, passed: Sequence[bytes]) -> GpuStep:
        grid, block = ((*extents, 1, 1)[:3] for extents in (launch.launched_grid, launch.block))
        function = self._driver.function(module, entry.symbol, launch.shared_bytes)
        if entry.cluster and not all(launch.grid):
            grid = entry.cluster  # an empty grid is launched as one cluster
        if math.prod(entry.cluster) > _LARGEST_PORTABLE_CLUSTER:
            self._driver.allow_large_clusters(function)
        arguments, cluster = pack_at(entry.offsets, passed), entry.cluster if launch.cluster else ()
        step = GpuStep(
            function, grid, block, launch.shared_bytes, arguments, entry.offsets, launch.cooperative, cluster
        )
        if launch.cooperative and math.prod(grid) > (most := self._driver.resident_blocks(step) * self._compute_units):
            raise TaskFailedError(
                Status.INVALID,
                f"'{launch.entry}' is cooperative, so its {math.prod(grid)} blocks must all be resident, but this "
                f"device holds {most} of them at once. Launch fewer, and have each loop over more of the work.",
            )
        return step

    def time(self, steps: Sequence[Start], restored: Sequence[GpuBuffer], passes: int) -> Reading:
        assert passes == 1
        for buffer in restored:
            buffer.restore()
        if self._call_timer and steps:  # no blocker, since host code may wait for the device
            return self._call_timer.time(lambda: _start_all(steps))
        return self._time_behind_blocker(steps)

    def repeat(self, steps: Sequence[Start], restored: Sequence[GpuBuffer], passes: int) -> None:
        for _ in range(passes):
            for buffer in restored:
                buffer.restore()
            _start_all(steps)
        self._driver.synchronize()

    def _time_behind_blocker(self, steps: Sequence[Start]) -> Reading:
        driver, (first, last) = self._driver, self._events
        driver.synchronize()
        start = time.perf_counter()
        self._flags[:] = [0, 0]
        # The work is queued behind it, so that the delay of launching isn't timed. But a kernel's
        # first launch may wait for an idle device, to load code or to grow its stack.
        # So does every launch under a tool, which runs one kernel at a time.
        if self._launched.issuperset(map(id, steps)) and not (self._blocker_gave_up or self._instrument):
            driver.launch(self._blocker)
        try:
            driver.record(first)
            _start_all(steps)
            driver.record(last)
        finally:
            self._flags[_RELEASED] = 1
        driver.synchronize()
        host_s = time.perf_counter() - start
        self._launched.update(map(id, steps))
        self._blocker_gave_up |= bool(self._flags[_GAVE_UP])
        return Reading(driver.elapsed_ms(first, last) * 1e-3, host_s)

    def warnings(self) -> list[Warned]:
        if self._call_timer:
            return self._call_timer.warnings()
        stalled = "the launches couldn't all be queued ahead, so these times include the delay of launching"
        return [Warned(Code.LAUNCH_DELAY, stalled)] if self._blocker_gave_up else []

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        try:
            yield
        finally:
            if self._host_code:
                ctypes.CDLL(None).fflush(None)  # so that what host code has printed is there to be quoted

    def flush_caches(self) -> None:
        self._flush_address = self._flush_address or self._allocate(self._flush_bytes)
        self._driver.clear(self._flush_address, self._flush_bytes)

    def release(self) -> bool:
        self._driver.synchronize()
        if self._call_timer:
            self._call_timer.close()
        if self._host_code:
            if self._host_code.is_tainted:
                return False  # and keep the memory, which a thread that the code has left may be using
            self._host_code.release()
        while self._allocations:
            self._driver.free(self._allocations.pop())
        while self._modules:
            self._driver.unload(self._modules.pop())
        self._start_afresh()
        return True

    def _allocate(self, size_bytes: int) -> int:
        self._allocations.append(self._driver.allocate(size_bytes))
        return self._allocations[-1]


def _start_all(steps: Sequence[Start]) -> None:
    for start in steps:
        start()
