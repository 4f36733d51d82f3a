"""Loads and calls the host functions that a builder has wrapped in its launcher.h."""

import ctypes
import io
import re
from collections.abc import Sequence
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_void_p
from typing import Any

from elftools.elf.elffile import ELFFile

from kernelfarm.model.dtypes import round_up
from kernelfarm.model.entries import LIBRARIES_SECTION
from kernelfarm.model.result import Status, TaskFailedError
from kernelfarm.model.text import from_bytes
from kernelfarm_device_server.backends.cpu.calls import FRAME_ALIGNMENT
from kernelfarm_device_server.backends.cpu.linker import Linker, missing_symbols
from kernelfarm_device_server.backends.gpu.driver import Toolkit
from kernelfarm_device_server.backends.interface import Library

_TRAMPOLINE = CFUNCTYPE(c_char_p, c_int, POINTER(c_void_p), POINTER(c_char_p))


class LoadedLaunchers:
    def __init__(self, linker: Linker, toolkit: Toolkit, binary: bytes, symbols: Sequence[str]) -> None:
        """The job's libs have been loaded already, so they come before any library that a symbol suggests."""
        elf: Any = ELFFile(io.BytesIO(binary))
        section = elf.get_section_by_name(LIBRARIES_SECTION)
        flagged = from_bytes(section.data().rstrip(b"\0")).split() if section else []
        linker.load_libraries([Library(name) for name in flagged], why="in the flags")
        missing = missing_symbols(binary)
        for name, pattern in toolkit.libraries.items():
            if used := next((symbol for symbol in missing if re.match(pattern, symbol)), None):
                try:
                    linker.load_libraries([Library(name)], why=f"for {used}")
                except TaskFailedError as error:
                    message = f"{error.message}. {toolkit.remedy.format(name=name)}"
                    raise TaskFailedError(error.status, message, error.code) from None
        self._addresses = linker.link(binary, symbols)

    def bind(self, symbol: str, name: str, device: int, values: Sequence[bytes]) -> "HostCall":
        return HostCall(self._addresses[symbol], name, device, values)


class HostCall:
    def __init__(self, trampoline: int, name: str, device: int, values: Sequence[bytes]) -> None:
        self._trampoline, self._name, self._device = _TRAMPOLINE(trampoline), name, device
        self._rooms = [ctypes.create_string_buffer(len(value) + FRAME_ALIGNMENT) for value in values]
        addresses = [round_up(ctypes.addressof(room), FRAME_ALIGNMENT) for room in self._rooms]
        for address, value in zip(addresses, values, strict=True):
            ctypes.memmove(address, value, len(value))
        self._values, self._error = (c_void_p * len(values))(*addresses), (c_char_p * 2)()

    def __call__(self) -> None:
        if problem := self._trampoline(self._device, self._values, self._error):
            name, text = (from_bytes(each or b"") for each in self._error)
            error = f" {name}: {text}" if name else ""
            raise TaskFailedError(Status.CRASHED, f"'{self._name}' {from_bytes(problem)}{error}.")
