"""The calls that a GPU's driver is asked for. All work goes to the default stream, in order."""

import ctypes
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, NamedTuple

from kernelfarm.model.result import Status, TaskFailedError
from kernelfarm.model.tasks import Offer
from kernelfarm_device_server.backends.interface import Bytes, Watch


class GpuStep(NamedTuple):
    function: Any
    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared_bytes: int
    arguments: bytes
    # Where each argument begins.
    offsets: tuple[int, ...] = ()
    cooperative: bool = False
    # Along three axes, or empty. A kernel that declares its clusters doesn't need them here.
    cluster: tuple[int, ...] = ()


class Blocker(NamedTuple):
    """kf_block(int *flags, uint64 ticks) spins until flags[0] is set, or sets flags[1] after that many ticks."""

    binary: bytes
    ticks_per_s: int


class Toolkit(NamedTuple):
    """What host code for this kind of GPU needs."""

    # DLPack's number for it.
    device_type: int
    # The library that the card was opened with, by a name that gives that same copy.
    runtime: str
    # Where its other libraries may be, besides the loader's path.
    folders: list[Path]
    # Each library's name, and a pattern for the beginnings of its symbols.
    libraries: dict[str, str]
    # How to install one, with {name} in it.
    remedy: str


def driver_failure(error: str, call: str) -> TaskFailedError:
    """Many of these are sticky, so the process is replaced after any of them."""
    return TaskFailedError(Status.CRASHED, f"the driver reports {error} in {call}.")


class LaunchExtras:
    """The `extra` parameter of a launch, which passes its arguments as one packed buffer."""

    _BUFFER_POINTER, _BUFFER_SIZE = 1, 2

    def __init__(self, arguments: bytes, end_marker: int) -> None:
        self._buffer = ctypes.create_string_buffer(arguments)
        self._size = ctypes.c_size_t(len(arguments))
        entries = self._BUFFER_POINTER, ctypes.addressof(self._buffer), self._BUFFER_SIZE, ctypes.addressof(self._size)
        self._list = (ctypes.c_void_p * 5)(*entries, end_marker)
        self.address = ctypes.addressof(self._list) if arguments else 0


class Driver(ABC):
    """Device addresses are integers. A call that fails raises driver_failure()."""

    has_cupti = False

    @abstractmethod
    def count(self) -> int:
        """Start the driver. It comes before any other call."""

    @abstractmethod
    def describe(self, index: int) -> Offer: ...

    @abstractmethod
    def open(self, index: int) -> None: ...

    @abstractmethod
    def blocker(self, offer: Offer) -> Blocker: ...

    @abstractmethod
    def toolkit(self) -> Toolkit: ...

    def watch(self, offer: Offer) -> Watch:
        return Watch()

    @abstractmethod
    def allocate(self, size_bytes: int) -> int: ...

    @abstractmethod
    def free(self, address: int) -> None: ...

    @abstractmethod
    def allocate_mapped(self, size_bytes: int) -> tuple[int, int]:
        """Return the host's and the device's address of memory that both see at once."""

    @abstractmethod
    def upload(self, address: int, data: Bytes) -> None: ...

    @abstractmethod
    def download(self, data: Bytes, address: int) -> None: ...

    @abstractmethod
    def copy(self, destination: int, source: int, size_bytes: int) -> None: ...

    @abstractmethod
    def clear(self, address: int, size_bytes: int) -> None: ...

    @abstractmethod
    def load(self, binary: bytes) -> Any: ...

    @abstractmethod
    def unload(self, module: Any) -> None: ...

    @abstractmethod
    def function(self, module: Any, symbol: str, shared_bytes: int) -> Any:
        """Return a kernel that may be launched with that much dynamic shared memory."""

    @abstractmethod
    def resident_blocks(self, step: GpuStep) -> int:
        """Return how many of its blocks one compute unit holds at once."""

    def allow_large_clusters(self, function: Any) -> None:
        raise NotImplementedError

    @abstractmethod
    def variable(self, module: Any, symbol: str) -> tuple[int, int] | None:
        """Return its address and size, if the module has it."""

    @abstractmethod
    def launch(self, step: GpuStep) -> None: ...

    @abstractmethod
    def create_event(self) -> Any: ...

    @abstractmethod
    def record(self, event: Any) -> None: ...

    @abstractmethod
    def elapsed_ms(self, start: Any, end: Any) -> float: ...

    @abstractmethod
    def synchronize(self) -> None: ...
