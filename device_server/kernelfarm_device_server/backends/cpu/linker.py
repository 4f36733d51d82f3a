"""Gets machine code into this process."""

import contextlib
import ctypes
import io
import itertools
import os
import struct
import sys
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from kernelfarm.memory_file import memory_file
from kernelfarm.model.causes import Code, code_of
from kernelfarm.model.result import Status, TaskFailedError
from kernelfarm_device_server.backends.cpu import host_libraries
from kernelfarm_device_server.backends.interface import Library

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


# Compiled at import, so once in the fork server rather than in every runner.
_BUILTINS = compile_ir((resources.files(__package__) / "builtins.ll").read_text())
_BUILTIN_SYMBOLS = ("__truncsfbf2", "__truncdfbf2")


class Linker:
    def __init__(self, folders: Sequence[Path] = ()) -> None:
        """`folders` have more of the host's libraries, such as a GPU toolkit's."""
        self._folders = [*map(Path, filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))), *folders]
        for name in _STANDARD_LIBRARIES:
            with contextlib.suppress(OSError):
                ctypes.CDLL(name, ctypes.RTLD_GLOBAL)
        self._jit = llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
        self._names = map(str, itertools.count())
        with Path(sys.executable).open("rb") as python:
            self._machine = _ELF_HEADER.unpack(python.read(_ELF_HEADER.size))[2]
        # A shared library can't be relied on to unload, so its state would reach the next job.
        self.tainted = False
        # Whether a library's own symbols come before the process's. A sanitizer's must come first.
        self.binds_deeply = True
        self._own_libraries: dict[str, ctypes.CDLL] = {}
        # The files that the job's libs have brought in, with those that they need in turn.
        self.host_libraries: list[str] = []
        self._builtins: Any = None
        self._builtins = self.link(_BUILTINS, _BUILTIN_SYMBOLS)

    def load_libraries(self, libraries: Sequence[Library], why: str = "in libs") -> None:
        """One may need another, in any order, so those that fail are tried again while any other succeeds."""
        pending = [each for each in libraries if each.name not in self._own_libraries]
        if not pending:
            return
        self.tainted, before = True, host_libraries.mapped_code()
        while pending:
            errors = {each: error for each in pending if (error := self._load_library(each))}
            if len(errors) == len(pending):
                message = f"'{pending[0].name}' {why} can't be loaded on the device's host: {errors[pending[0]]}"
                raise TaskFailedError(Status.INVALID, message, _denial(pending[0].name))
            pending = list(errors)
        brought = (*self.host_libraries, *host_libraries.mapped_code() - before)
        self.host_libraries = host_libraries.without_runtimes(brought)

    @property
    def _binding(self) -> int:
        return os.RTLD_DEEPBIND if self.binds_deeply else 0

    def _load_library(self, library: Library) -> str | None:
        """Return why it can't be loaded."""
        try:
            if library.content is None:
                self.host_libraries.append(host_libraries.path_of(host_libraries.load(library.name, self._folders)))
            else:
                self._own_libraries[library.name] = _open_from_memory(library.content, os.RTLD_GLOBAL | self._binding)
        except OSError as error:
            return str(error)
        return None

    def _find_in_own_libraries(self, binary: bytes) -> dict[str, int]:
        """They come before this process's libraries, which may have the same names: crc32, expf."""
        needed = _undefined_symbols(binary) if self._own_libraries else []
        found = ((name, _address(each, name)) for each in reversed(self._own_libraries.values()) for name in needed)
        return {name: address for name, address in found if address}

    def link(self, binary: bytes, symbols: Sequence[str]) -> Any:
        """Return the symbols' addresses. The code stays loaded as long as that object is kept."""
        magic, kind, machine = _ELF_HEADER.unpack_from(binary.ljust(_ELF_HEADER.size))
        if (magic, machine) != (b"\x7fELF", self._machine):  # LLVM would crash on it
            raise TaskFailedError(Status.INVALID, f"the binary isn't for this host's {os.uname().machine} CPU.")
        if kind == _SHARED_OBJECT:
            return self._open_shared(binary, symbols)
        library = llvm.JITLibraryBuilder().add_object_img(binary).add_current_process()
        builtins = {
            name: self._builtins[name] for name in _BUILTIN_SYMBOLS if self._builtins and name.encode() in binary
        }
        for name, address in (builtins | self._find_in_own_libraries(binary)).items():
            library.import_symbol(name, address)
        for symbol in symbols:
            library.export_symbol(symbol)
        try:
            return library.link(self._jit, f"library{next(self._names)}")
        except RuntimeError as error:
            raise _link_failure(binary, str(error)) from None

    def _open_shared(self, binary: bytes, symbols: Sequence[str]) -> dict[str, int | None]:
        self.tainted = True
        try:
            library = _open_from_memory(binary, os.RTLD_LOCAL | self._binding)
        except OSError as error:
            raise _link_failure(binary, str(error)) from None
        for name, address in self._find_in_own_libraries(binary).items():
            if address != (_address(library, name) or _address(ctypes.CDLL(None), name)):
                problem = f"the kernel would get the host's {name}, and not the one in its libs"
                raise TaskFailedError(Status.INVALID, f"{problem}. Link that library statically, as a .a file.")
        return {symbol: _address(library, symbol) for symbol in symbols}


def _denial(path: str) -> Code | None:
    """The loader gives its reason only in words, so the file is opened to learn it."""
    try:
        os.close(os.open(path, os.O_RDONLY))
    except OSError as error:
        return code_of(error)
    return None


def _open_from_memory(content: bytes, scope: int) -> ctypes.CDLL:
    # The descriptor stays open: the loader knows a library by its path, which must not recur.
    path = Path(f"/proc/self/fd/{memory_file('kernel')}")
    path.write_bytes(content)
    try:
        return ctypes.CDLL(str(path), os.RTLD_NOW | scope)
    except OSError as error:
        raise OSError(str(error).removeprefix(f"{path}: ")) from None


def _address(library: ctypes.CDLL, symbol: str) -> int | None:
    try:
        return ctypes.cast(library[symbol], ctypes.c_void_p).value
    except AttributeError:
        return None


def _undefined_symbols(binary: bytes) -> list[str]:
    from elftools.elf.elffile import ELFFile

    elf: Any = ELFFile(io.BytesIO(binary))
    # A shared library's full table also lists what the functions that its linker dropped would have needed.
    tables = elf.iter_sections("SHT_DYNSYM" if elf["e_type"] == "ET_DYN" else "SHT_SYMTAB")
    symbols = (symbol for table in tables for symbol in table.iter_symbols() if symbol["st_shndx"] == "SHN_UNDEF")
    return [symbol.name.partition("@")[0] for symbol in symbols if symbol["st_info"]["bind"] == "STB_GLOBAL"]


def missing_symbols(binary: bytes) -> list[str]:
    """Return what the binary uses and nothing in this process defines."""
    process = ctypes.CDLL(None)
    return [
        name for name in _undefined_symbols(binary) if name != "_GLOBAL_OFFSET_TABLE_" and not _address(process, name)
    ]


def _link_failure(binary: bytes, complaint: str) -> TaskFailedError:
    if not (missing := missing_symbols(binary)):
        return TaskFailedError(Status.INVALID, f"the kernel can't be linked on the device's host: {complaint}")
    example = '"gomp"' if any("omp_" in name.lower() for name in missing) else '"NAME"'
    return TaskFailedError(
        Status.INVALID,
        f"the kernel uses {', '.join(missing[:10])}, which nothing defines. "
        f"Define that in the source, or add its library to the launch: libs = [{example}].",
    )
