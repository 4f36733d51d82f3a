"""Learns which kernels a function of TVM's launches, by running its host code once.

That code sees only the arguments' addresses, shapes and scalars, which are the same in every pass. So the launches that
it asks for are recorded when it is bound, and the session makes them as it does any kernel's.
"""

import ctypes
import functools
import struct
from collections.abc import Callable, Sequence
from ctypes import CFUNCTYPE, c_int32, c_uint64, c_void_p
from typing import Any, NamedTuple

from kernelfarm.model import tvm_archive, tvm_modules
from kernelfarm.model.job import Argument, Launch
from kernelfarm.model.result import Status, TaskFailedError
from kernelfarm.model.tasks import Entry
from kernelfarm.model.text import from_bytes
from kernelfarm_device_server.backends.cpu import tvm_runtime
from kernelfarm_device_server.backends.cpu.linker import Linker
from kernelfarm_device_server.backends.cpu.tvm_runtime import ANY_BYTES, SAFE_CALL

# TVMBackendAllocWorkspace and TVMBackendFreeWorkspace. Each begins with the device's type and index.
_ALLOCATE = CFUNCTYPE(c_void_p, c_int32, c_int32, c_uint64, c_int32, c_int32)
_FREE = CFUNCTYPE(c_int32, c_int32, c_int32, c_void_p)
_SET_DEVICE = "__tvm_set_device"
_MOST_LAUNCHES = 100_000
_runtime = functools.cache(tvm_runtime.Runtime)


class KernelLaunch(NamedTuple):
    entry: Entry
    launch: Launch
    values: list[bytes]


class TvmLibrary:
    def __init__(
        self,
        linker: Linker,
        binary: bytes,
        symbols: Sequence[str],
        load: Callable[[bytes], Any],
        allocate: Callable[[int], int],
    ) -> None:
        """`load` gives the driver a module, and `allocate` returns device memory that lasts until the job ends."""
        parts = tvm_archive.GpuBinary(**tvm_archive.unpack(binary))
        if tvm_runtime.uses(parts.host_code, "TVMBackendParallelLaunch"):
            raise _work_on_the_host("has a parallel loop")
        ((_, module),) = tvm_modules.split(parts.modules)
        self._functions = tvm_modules.read_device_module(module).functions
        self.device_module, self._allocate = load(parts.device_code), allocate
        self._handles: list[int] = []
        self._callbacks: list[object] = []
        self._recorded: list[KernelLaunch] = []
        self._raised: Exception | None = None
        # Temporaries, by address, and the addresses of those that aren't in use.
        self._sizes: dict[int, int] = {}
        self._unused: list[int] = []
        own = {
            "TVMFFIEnvModLookupFromImports": self._callback(tvm_runtime.LOOK_UP, self._look_up),
            "TVMBackendAllocWorkspace": self._callback(_ALLOCATE, self._take_temporary, on_error=None),
            "TVMBackendFreeWorkspace": self._callback(_FREE, self._free_temporary),
        }
        services = _runtime().services | {name: ctypes.cast(each, c_void_p).value for name, each in own.items()}
        self._addresses = tvm_runtime.link(linker, parts.host_code, symbols, services)

    def record(
        self, symbol: str, launch: Launch, values: Sequence[int | Argument], device: tuple[int, int]
    ) -> list[KernelLaunch]:
        arguments, result = tvm_runtime.PackedArguments(launch, values, device), ctypes.create_string_buffer(ANY_BYTES)
        self._recorded = []
        status = SAFE_CALL(self._addresses[symbol])(None, arguments.content, len(values), result)
        if self._raised:
            raise self._raised
        if status:
            raise tvm_runtime.failure(_runtime().take_error())
        return self._recorded

    def release(self) -> None:
        while self._handles:
            _runtime().drop(self._handles.pop())
        self._callbacks.clear()

    def _callback(self, prototype: Any, function: Callable[..., int], on_error: int | None = -1) -> Any:
        """ctypes would print an exception and carry on, so it is kept until TVM's code has returned."""

        def guarded(*arguments: object) -> int | None:
            try:
                return function(*arguments)
            except Exception as error:
                self._raised = self._raised or error
                return on_error

        self._callbacks.append(prototype(guarded))
        return self._callbacks[-1]

    def _look_up(self, module: int, wanted: bytes, found: Any) -> int:
        if (name := from_bytes(wanted)) not in (*self._functions, _SET_DEVICE):
            raise _work_on_the_host(f"calls '{name}', which isn't one of its kernels")
        self._handles.append(_runtime().create_function(self._callback(SAFE_CALL, functools.partial(self._call, name))))
        found[0] = self._handles[-1]
        return 0

    def _call(self, name: str, own_data: int, address: int, count: int, result: int) -> int:
        if name != _SET_DEVICE:  # the tensors' device is current already
            if len(self._recorded) == _MOST_LAUNCHES:
                raise TaskFailedError(Status.INVALID, f"TVM's function launches over {_MOST_LAUNCHES} kernels.")
            words = [ctypes.string_at(address + at * ANY_BYTES + 8, 8) for at in range(count)]
            self._recorded.append(_describe(name, self._functions[name], words))
        return 0

    def _take_temporary(self, device_type: int, device: int, size_bytes: int, code: int, bits: int) -> int:
        """The kernels run in order, so a later one may have the memory that an earlier one has finished with."""
        if device_type == tvm_runtime.CPU:
            raise _work_on_the_host("has a temporary in the host's memory")
        if address := next((each for each in self._unused if self._sizes[each] == size_bytes), None):
            self._unused.remove(address)
            return address
        address = self._allocate(size_bytes)
        self._sizes[address] = size_bytes
        return address

    def _free_temporary(self, device_type: int, device: int, address: int) -> int:
        self._unused.append(address)
        return 0


def _work_on_the_host(what: str) -> TaskFailedError:
    return TaskFailedError(Status.INVALID, f"TVM's function {what}. On a GPU, its host code may only launch kernels.")


def _describe(name: str, function: tvm_modules.DeviceFunction, words: Sequence[bytes]) -> KernelLaunch:
    """Host code passes each number in 64 bits: the kernel's own arguments, and then the launch's extents."""
    codes, tags = function.parameters, [tag for tag in function.launch_tags if tag != tvm_modules.COOPERATIVE]
    if len(words) != len(codes) + len(tags):
        raise TaskFailedError(Status.INVALID, f"TVM's function calls '{name}' with the wrong number of values.")
    values = [
        bytes(ctypes.c_float(*struct.unpack("<d", word))) if code == "f" else word[: struct.calcsize(code)]
        for code, word in zip(codes, words, strict=False)
    ]
    offsets = tuple(struct.calcsize(codes[: at + 1]) - struct.calcsize(code) for at, code in enumerate(codes))
    given = {tag: int.from_bytes(word, "little") for tag, word in zip(tags, words[len(codes) :], strict=True)}
    if wrong := next((tag for tag, number in given.items() if number >= 1 << 32), None):
        raise TaskFailedError(Status.INVALID, f"TVM's function launches '{name}' with {wrong} out of range.")
    # As in TVM's own runtime, an extent of 0 is launched as 1.
    axes = tvm_modules.GRID, tvm_modules.BLOCK, tvm_modules.CLUSTER
    grid, block, cluster = (tuple(given.get(tag) or 1 for tag in own) for own in axes)
    cluster = cluster if given.keys() & tvm_modules.CLUSTER else ()
    launch = Launch(
        0,
        name,
        (),
        grid,
        block,
        shared_bytes=given.get(tvm_modules.SHARED_BYTES, 0),
        cooperative=tvm_modules.COOPERATIVE in function.launch_tags,
        cluster=cluster,
    )
    return KernelLaunch(Entry("", name, offsets, cluster=cluster), launch, values)
