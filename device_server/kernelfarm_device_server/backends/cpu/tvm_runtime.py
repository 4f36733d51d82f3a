"""TVM's runtime, through its C interface. `import tvm` would also load its compiler, which takes seconds."""

import ctypes
import importlib.util
import math
import os
import signal
import struct
from collections.abc import Callable, Mapping, Sequence
from ctypes import CFUNCTYPE, c_char_p, c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

from kernelfarm.arrays.numpy_types import numpy_dtype
from kernelfarm.model import tensors
from kernelfarm.model.job import Argument, Launch
from kernelfarm.model.result import Status, TaskFailedError
from kernelfarm.model.text import from_bytes
from kernelfarm_device_server.backends.cpu.linker import Linker

_OBJECT_HEADER_BYTES = 24
_SIGNAL_ACTION_BYTES = 256
# Values of TVMFFITypeIndex.
INTEGER, BOOLEAN, FLOAT, TENSOR = 1, 2, 3, 7
CPU = 1  # DLPack's device type
# A TVMFFIAny has its type in the first eight bytes, and its value in the rest.
ANY_BYTES = 16
# TVMFFISafeCallType: the function's own data, its arguments, their count, and its result.
SAFE_CALL = CFUNCTYPE(c_int32, c_void_p, c_void_p, c_int32, c_void_p)
LOOK_UP = CFUNCTYPE(c_int32, c_void_p, c_char_p, ctypes.POINTER(c_void_p))
# What TVM's checks of the arguments raise.
_MISFITS = ("TypeError", "ValueError")


class Tensor(ctypes.Structure):
    """DLTensor."""

    _fields_ = (
        ("data", c_void_p),
        *((name, c_int32) for name in ("device_type", "device_id", "rank")),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", ctypes.POINTER(c_int64)),
        ("strides", ctypes.POINTER(c_int64)),
        ("byte_offset", c_int64),
    )


class _Text(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("size", c_size_t))


class Runtime:
    def __init__(self) -> None:
        # For library functions that start TVM's own threads, which would otherwise move to the host's first cores.
        os.environ.update(TVM_BIND_THREADS="0", TVM_NUM_THREADS=str(len(os.sched_getaffinity(0))))
        libc, handler = ctypes.CDLL(None), ctypes.create_string_buffer(_SIGNAL_ACTION_BYTES)
        libc.sigaction(signal.SIGSEGV, None, handler)
        self._ffi = _load("tvm_ffi", "libtvm_ffi.so")
        self._runtime = _load("tvm", "libtvm_runtime.so")
        libc.sigaction(signal.SIGSEGV, handler, None)  # TVM's replaces the one that tells which buffer was overrun
        self._look_up = LOOK_UP(self._find_function)
        own = ("TVMFFIFunctionCall", "TVMFFIErrorSetRaisedFromCStr", "TVMFFIHandleInitOnce")
        functions = {
            **{name: self._ffi[name] for name in own},
            "TVMBackendParallelBarrier": self._runtime.TVMBackendParallelBarrier,
            "TVMFFIEnvModLookupFromImports": self._look_up,
        }
        self.services = {name: ctypes.cast(function, c_void_p).value for name, function in functions.items()}

    def create_function(self, call: Callable[..., int]) -> int:
        """Return a handle through which TVM's code can call a SAFE_CALL. Keep that alive until drop()."""
        handle = c_void_p()
        self._ffi.TVMFFIFunctionCreate(None, call, None, ctypes.byref(handle))
        return handle.value or 0

    def drop(self, handle: int) -> None:
        self._ffi.TVMFFIObjectDecRef(c_void_p(handle))

    def set_error(self, message: str) -> int:
        """Return the status with which a function then fails."""
        self._ffi.TVMFFIErrorSetRaisedFromCStr(b"ValueError", message.encode())
        return -1

    def take_error(self) -> int | None:
        """Return the handle of what this thread has raised."""
        handle = c_void_p()
        self._ffi.TVMFFIErrorMoveFromRaised(ctypes.byref(handle))
        return handle.value

    def _find_function(self, module: int, name: bytes, found: "ctypes._Pointer[c_void_p]") -> int:
        """A kernel asks once for each function of TVM's library that it calls, such as its sort."""
        _load("tvm", "libtvm_runtime_extra.so")
        self._ffi.TVMFFIFunctionGetGlobal(ctypes.byref(_Text(ctypes.cast(c_char_p(name), c_void_p), len(name))), found)
        return 0 if found[0] else self.set_error(f"TVM's runtime has no function '{from_bytes(name)}'")


class PackedArguments:
    """A launch's arguments, as TVM's functions take them. The tensors last as long as this object."""

    def __init__(self, launch: Launch, values: Sequence[int | Argument], device: tuple[int, int] = (CPU, 0)) -> None:
        """Each value is a buffer's address or a scalar. `device` is DLPack's type and the index."""
        self._device, self._tensors = device, list[Tensor]()
        self.content = b"".join(
            self._pack_tensor(value, tensors.read(launch, name)) if isinstance(value, int) else _pack_scalar(value)
            for name, value in zip(launch.args, values, strict=True)
        )

    def _pack_tensor(self, address: int, described: tensors.TensorType) -> bytes:
        code, bits, shape = described
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        axes = c_int64 * len(shape)
        self._tensors.append(Tensor(address, *self._device, len(shape), code, bits, 1, axes(*shape), axes(*strides)))
        return struct.pack("<qQ", TENSOR, ctypes.addressof(self._tensors[-1]))


def _pack_scalar(scalar: Argument) -> bytes:
    dtype = scalar.dtype
    if not (dtype.is_float or dtype.is_integer):
        raise TaskFailedError(Status.INVALID, f"TVM takes no {dtype.name} by value, which '{scalar.name}' is.")
    number = np.frombuffer(scalar.value, numpy_dtype(dtype))[0]
    if dtype.is_float:
        return struct.pack("<qd", FLOAT, float(number))
    return struct.pack("<qQ", BOOLEAN if dtype.name == "bool" else INTEGER, int(number) % 2**64)


def uses(binary: bytes, service: str) -> bool:
    """A search for the name is far quicker than reading the symbol table."""
    return f"__{service}\0".encode() in binary


def link(linker: Linker, binary: bytes, symbols: Sequence[str], services: Mapping[str, int | None]) -> Any:
    """TVM's code reaches each service through a pointer, which its loader has to fill in."""
    pointers = {f"__{name}": address for name, address in services.items() if uses(binary, name)}
    module = linker.link(binary, [*symbols, *pointers])
    for name, address in pointers.items():
        c_void_p.from_address(module[name]).value = address
    return module


def failure(handle: int | None) -> TaskFailedError:
    """`handle` is the error that TVM's function has raised."""
    if not handle:
        message = "TVM's function failed with no message, as it does when a temporary can't be allocated."
        return TaskFailedError(Status.CRASHED, message)
    texts = (_Text * 2).from_address(handle + _OBJECT_HEADER_BYTES)
    kind, words = (from_bytes(ctypes.string_at(text.data, text.size)) for text in texts)
    status = Status.INVALID if kind in _MISFITS else Status.CRASHED
    return TaskFailedError(status, f"TVM's function failed with {kind}: {' '.join(words.split())}")


def _load(package: str, name: str) -> ctypes.CDLL:
    found = importlib.util.find_spec(package)
    try:
        if not (found and found.origin):
            raise OSError(f"there is no package '{package}'")
        return ctypes.CDLL(str(Path(found.origin).with_name("lib") / name), ctypes.RTLD_GLOBAL)
    except OSError as error:
        message = f"TVM's runtime can't be loaded on the device's host: {error}. Install the 'tvm' extra there."
        raise TaskFailedError(Status.INVALID, message) from None
