"""The modules that TVM 0.27 embeds in an artifact, and what they say of their kernels.

The layout is that of ProcessLibraryBin in tvm-ffi, and of SaveToBytes in TVM's CUDA and ROCm modules.
"""

import struct
from collections.abc import Callable
from typing import NamedTuple, TypeVar

T = TypeVar("T")
# The place of the host's code among the modules. It has no bytes of its own.
_HOST = "_lib"
# By DLPack's code, bits and lanes. These are all the types that TVM passes to a kernel; the last is a pointer.
_STRUCT_CODES: dict[tuple[int, ...], str] = {
    (0, 32, 1): "i",
    (0, 64, 1): "q",
    (1, 32, 1): "I",
    (2, 32, 1): "f",
    (2, 64, 1): "d",
    (3, 64, 1): "Q",
}
SHARED_BYTES, COOPERATIVE = "tirx.use_dyn_shared_memory", "tirx.use_cooperative_launch"
GRID, BLOCK, CLUSTER = (
    tuple(f"{name}.{axis}" for axis in "xyz") for name in ("blockIdx", "threadIdx", "clusterCtaIdx")
)


class DeviceFunction(NamedTuple):
    # The struct module's code for each parameter, or "?" for one that can't be passed.
    parameters: str
    # Host code passes a number for each of these after the kernel's own arguments, except for COOPERATIVE.
    launch_tags: tuple[str, ...]

    @property
    def unsupported(self) -> list[str]:
        """Return what it needs that the farm's launches don't have."""
        tags = [tag for tag in self.launch_tags if tag not in (*GRID, *BLOCK, *CLUSTER, SHARED_BYTES, COOPERATIVE)]
        return [*tags, "a tensor map or another unusual parameter"] if "?" in self.parameters else tags


class DeviceModule(NamedTuple):
    # "cuda" for source, or else "ptx", "cubin" or "hsaco".
    format: str
    functions: dict[str, DeviceFunction]
    code: bytes


class _Reader:
    """It raises ValueError or struct.error if the bytes are damaged."""

    def __init__(self, data: bytes) -> None:
        self._data, self._position = data, 0

    def numbers(self, layout: str) -> tuple[int, ...]:
        found = struct.unpack_from(f"<{layout}", self._data, self._position)
        self._position += struct.calcsize(f"<{layout}")
        return found

    def count(self) -> int:
        if (count := self.numbers("Q")[0]) > len(self._data) - self._position:
            raise ValueError(f"a length of {count} runs past the end")
        return count

    def string(self) -> bytes:
        size_bytes = self.count()
        self._position += size_bytes
        return self._data[self._position - size_bytes : self._position]

    def text(self) -> str:
        return self.string().decode()

    def each(self, read: Callable[[], T]) -> list[T]:
        return [read() for _ in range(self.count())]


def split(embedded: bytes) -> list[tuple[str, bytes]]:
    """Return each module's kind and bytes."""
    reader, found = _Reader(_Reader(embedded).string()), []
    # Which module imports which, as a sparse matrix with a row for each.
    row_starts, _ = (reader.each(lambda: reader.numbers("Q")) for _ in range(2))
    for _ in row_starts[1:]:
        if (kind := reader.text()) != _HOST:
            found.append((kind, reader.string()))
    return found


def read_device_module(module: bytes) -> DeviceModule:
    reader = _Reader(module)

    def read_function() -> tuple[str, DeviceFunction]:
        name, _ = reader.text(), reader.text()
        codes = reader.each(lambda: _STRUCT_CODES.get(reader.numbers("BBH"), "?"))
        tags, has_tensor_map = reader.each(reader.text), any(reader.each(lambda: reader.numbers("i")[0]))
        return name, DeviceFunction("?" if has_tensor_map else "".join(codes), tuple(tags))

    return DeviceModule(reader.text(), dict(reader.each(read_function)), reader.string())
