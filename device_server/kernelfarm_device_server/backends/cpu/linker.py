"""Gets machine code into this process."""

import contextlib
import ctypes
import ctypes.util
import io
import itertools
import os
import struct
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from kernelfarm.memory_file import memory_file
from kernelfarm.model.result import Status, TaskFailedError

# What a C or C++ program is linked with by default.
_STANDARD_LIBRARIES = ("libm.so.6", "libmvec.so.1", "libgcc_s.so.1", "libstdc++.so.6")
_ELF_HEADER = struct.Struct("<4s12xHH")
_SHARED_OBJECT = 3

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()


def compile_ir(text: str) -> bytes:
    target = llvm.Target.from_triple(llvm.get_process_triple())
    machine = target.create_target_machine(opt=1, reloc="pic", codemodel="small")
    with machine, llvm.parse_assembly(text) as module:
        binary: bytes = machine.emit_object(module)
    return binary


def load_library(name: str) -> None:
    """Load a library by its file's name or path, or by what follows -l."""
    try:
        ctypes.CDLL(name, ctypes.RTLD_GLOBAL)
    except OSError as error:
        found = ctypes.util.find_library(name.removeprefix("lib").removesuffix(".so"))
        if not found:
            message = f"'{name}' in libs can't be loaded on the device's host: {error}"
            raise TaskFailedError(Status.INVALID, message) from None
        ctypes.CDLL(found, ctypes.RTLD_GLOBAL)


class Linker:
    def __init__(self) -> None:
        for name in _STANDARD_LIBRARIES:
            with contextlib.suppress(OSError):
                ctypes.CDLL(name, ctypes.RTLD_GLOBAL)
        self._jit = llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
        self._names = map(str, itertools.count())
        with Path(sys.executable).open("rb") as python:
            self._machine = _ELF_HEADER.unpack(python.read(_ELF_HEADER.size))[2]
        # A shared library can't be relied on to unload, so its state would reach the next job.
        self.tainted = False

    def link(self, binary: bytes, symbols: Sequence[str]) -> Any:
        """Return the symbols' addresses. The code stays loaded as long as that object is kept."""
        magic, kind, machine = _ELF_HEADER.unpack_from(binary.ljust(_ELF_HEADER.size))
        if (magic, machine) != (b"\x7fELF", self._machine):  # LLVM would crash on it
            raise TaskFailedError(Status.INVALID, f"the binary isn't for this host's {os.uname().machine} CPU.")
        if kind == _SHARED_OBJECT:
            return self._open_shared(binary, symbols)
        library = llvm.JITLibraryBuilder().add_object_img(binary).add_current_process()
        for symbol in symbols:
            library.export_symbol(symbol)
        try:
            return library.link(self._jit, f"library{next(self._names)}")
        except RuntimeError as error:
            raise _link_failure(binary, str(error)) from None

    def _open_shared(self, binary: bytes, symbols: Sequence[str]) -> dict[str, int | None]:
        self.tainted = True
        # The descriptor stays open: the loader knows a library by its path, which must not recur.
        path = Path(f"/proc/self/fd/{memory_file('kernel')}")
        path.write_bytes(binary)
        try:
            library = ctypes.CDLL(str(path), os.RTLD_NOW | os.RTLD_DEEPBIND)
        except OSError as error:
            raise _link_failure(binary, str(error).removeprefix(f"{path}: ")) from None
        return {symbol: ctypes.cast(library[symbol], ctypes.c_void_p).value for symbol in symbols}


def _link_failure(binary: bytes, complaint: str) -> TaskFailedError:
    from elftools.elf.elffile import ELFFile

    process = ctypes.CDLL(None)
    tables: Any = ELFFile(io.BytesIO(binary)).iter_sections("SHT_SYMTAB")
    missing = [
        symbol.name
        for table in tables
        for symbol in table.iter_symbols()
        if symbol["st_shndx"] == "SHN_UNDEF" and symbol["st_info"]["bind"] == "STB_GLOBAL"
        if symbol.name != "_GLOBAL_OFFSET_TABLE_" and "@" not in symbol.name and not hasattr(process, symbol.name)
    ]
    if not missing:
        return TaskFailedError(Status.INVALID, f"the kernel can't be linked on the device's host: {complaint}")
    example = '"gomp"' if any("omp_" in name.lower() for name in missing) else '"NAME"'
    return TaskFailedError(
        Status.INVALID,
        f"the kernel uses {', '.join(missing[:10])}, which nothing defines. "
        f"Define that in the source, or add its library to the launch: libs = [{example}].",
    )
