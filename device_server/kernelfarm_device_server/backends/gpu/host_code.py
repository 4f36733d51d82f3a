"""The binaries whose entries run on the host and start work on the GPU: users' launchers, and TVM's functions."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kernelfarm.model.entries import LAUNCHER_PREFIX
from kernelfarm_device_server.backends.cpu.linker import Linker
from kernelfarm_device_server.backends.gpu.driver import Driver
from kernelfarm_device_server.backends.gpu.launchers import LoadedLaunchers
from kernelfarm_device_server.backends.gpu.tvm_launches import TvmLibrary
from kernelfarm_device_server.backends.interface import Library

# As floats these bytes are NaNs, so a kernel that reads a temporary before writing it gives a wrong answer.
_POISON = 0xFF


class HostCode:
    def __init__(self, driver: Driver, load: Callable[[bytes], Any], allocate: Callable[[int], int]) -> None:
        """What `load` and `allocate` give lasts until the job ends."""
        self._driver, self._load, self._allocate, self.toolkit = driver, load, allocate, driver.toolkit()
        self._linker = Linker(self.toolkit.folders)
        self._from_tvm: list[TvmLibrary] = []

    def load(self, binary: bytes, symbols: Sequence[str], libs: Sequence[Library]) -> LoadedLaunchers | TvmLibrary:
        ctypes.CDLL(self.toolkit.runtime, ctypes.RTLD_GLOBAL)  # host code is linked without it
        self._linker.load_libraries(libs)
        if symbols[0].startswith(LAUNCHER_PREFIX):
            return LoadedLaunchers(self._linker, self.toolkit, binary, symbols)
        self._from_tvm.append(TvmLibrary(self._linker, binary, symbols, self._load, self._allocate_poisoned))
        return self._from_tvm[-1]

    @property
    def host_libraries(self) -> Sequence[str]:
        return self._linker.host_libraries

    @property
    def is_tainted(self) -> bool:
        """Whether a shared library is loaded. Its variables, streams and memory would outlast the job."""
        return self._linker.tainted

    def release(self) -> None:
        while self._from_tvm:
            self._from_tvm.pop().release()

    def _allocate_poisoned(self, size_bytes: int) -> int:
        address = self._allocate(size_bytes or 1)
        self._driver.upload(address, np.full(size_bytes or 1, _POISON, np.uint8))
        return address
