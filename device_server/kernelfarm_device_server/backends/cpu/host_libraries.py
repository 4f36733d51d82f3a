"""Loads the host's libraries that a job names, and finds which files those bring into this process."""

import ctypes
import ctypes.util
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from kernelfarm.model.text import from_bytes
from kernelfarm_device_server.backends.nvidia_libraries import files_in

# Every kernel has these, named or not. They are part of the host's setting, like its compiler.
_RUNTIMES = re.compile(r"(ld|lib(c|m|mvec|dl|rt|pthread|gcc_s|stdc\+\+))[-.].*")
_RTLD_DI_LINKMAP = 2
_libc = ctypes.CDLL(None)


class _LinkMap(ctypes.Structure):
    _fields_ = (("address", ctypes.c_void_p), ("name", ctypes.c_char_p))


def load(name: str, folders: Sequence[Path]) -> ctypes.CDLL:
    """A library goes by its file's name or path, or by what follows -l."""
    try:
        return ctypes.CDLL(name, ctypes.RTLD_GLOBAL)
    except OSError:
        if "/" in name or not (found := next(_other_files(name, folders), None)):
            raise
    return ctypes.CDLL(found, ctypes.RTLD_GLOBAL)


def _other_files(name: str, folders: Sequence[Path]) -> Iterator[str]:
    yield from map(str, files_in(folders, name if ".so" in name else f"lib{name.removeprefix('lib')}.so"))
    yield from filter(None, [ctypes.util.find_library(name.removeprefix("lib").removesuffix(".so"))])


def mapped_code() -> set[str]:
    fields = (line.split(maxsplit=5) for line in from_bytes(Path("/proc/self/maps").read_bytes()).splitlines())
    return {each[5] for each in fields if len(each) == 6 and "x" in each[1]}


def path_of(library: ctypes.CDLL) -> str:
    link_map = ctypes.POINTER(_LinkMap)()
    _libc.dlinfo(ctypes.c_void_p(library._handle), _RTLD_DI_LINKMAP, ctypes.byref(link_map))
    return os.path.realpath(os.fsdecode(link_map.contents.name))


def without_runtimes(paths: Iterable[str]) -> list[str]:
    """A library that came with the job is in memory, and has no file."""
    return sorted(path for path in set(paths) if Path(path).is_file() and not _RUNTIMES.fullmatch(Path(path).name))
