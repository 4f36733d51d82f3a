"""A source whose entries are host functions becomes a shared library, by the same steps for nvcc and HIP's clang."""

import dataclasses
import os
import re
from collections.abc import Callable, Sequence
from importlib import resources
from pathlib import Path
from typing import NamedTuple

from kernelfarm.model.entries import LAUNCHER_PREFIX, LIBRARIES_SECTION, find_kernel, matching
from kernelfarm.model.languages import ENTRY_POINTER
from kernelfarm.model.resources import Resources
from kernelfarm.model.result import Status, TaskFailedError
from kernelfarm.model.tasks import Kernel
from kernelfarm.worker.compiling import Compilation
from kernelfarm_builder.binaries.launcher_library import LauncherLibrary, host_functions
from kernelfarm_builder.binaries.names import demangle, parameter_types, source_name
from kernelfarm_builder.compilers.gpu_common import Preprocessing
from kernelfarm_builder.compilers.units import POINTERS_BEGIN, Pointers, Units

HEADER = "kf_launcher.h"
HEADERS = {HEADER: (resources.files(__package__) / "launcher.h").read_text()}
# With these, the linker can drop what no entry uses: main() may need files that aren't here.
HOST_FLAGS = ("-fPIC", "-ffunction-sections", "-fdata-sections")
# The compilers link these unasked, or the device server has loaded them.
_ALWAYS_THERE = {"c", "m", "dl", "rt", "pthread", "stdc++", "cuda", "cudart", "cudart_static", "amdhip64"}
# nvcc's own options that begin as -l does.
_NOT_LIBRARIES = {"-lineinfo", "-link", "-lib", "-lto", "-ltoir", "-ldir"}
# What a compiler's messages call the lines that wrap the entries.
_TRAMPOLINES = "the call of the entry"
_LIBRARY_NAME = re.compile(r"[\w.+-]+")


class Unit(NamedTuple):
    binary: bytes
    log: str


class Launchers:
    """One build. Its steps are compile(), then a link with link_inputs() and linker_options(), then describe()."""

    def __init__(self, compilation: Compilation, library_folders: Sequence[Path]) -> None:
        """`library_folders` are those that the compiler's linker searches unasked."""
        self._compilation = compilation
        self.flags, names, folders = _split_libraries(compilation)
        # Only a static library has to be on the builder. Wheels have no libNAME.so for a linker to find anyway.
        archives = {name: _find_archive(name, [*folders, *library_folders]) for name in names}
        self._archives = list(filter(None, archives.values()))
        self._loaded_later = [name for name, archive in archives.items() if not archive]
        compilation.dependencies.note_tools(self._archives)

    def compile(self, preprocessing: Preprocessing, compile_main: Callable[[str], Unit]) -> list[Unit]:
        """`compile_main` compiles the main file that has just been written, for the user's file at that path."""

        def compile_one(path: str, pointers: Pointers) -> Unit:
            preprocessing.write_main_around(path, f"#include <{HEADER}>\n", self._definitions(path, pointers))
            return compile_main(path)

        request = self._compilation.request
        spelt = dataclasses.replace(request, entries=tuple(map(_expression, request.entries)))
        self._units = Units(dataclasses.replace(self._compilation, request=spelt), compile_one)
        return self._units.compiled

    def link_inputs(self) -> list[str]:
        """Write the objects. The paths are relative, since nvcc splits at commas and hands its words to a shell."""
        paths = [self._compilation.unit_path(at, ".o") for at in range(len(self._units.compiled))]
        for path, unit in zip(paths, self._units.compiled, strict=True):
            path.write_bytes(unit.binary)
        return [*map(os.path.relpath, paths), *map(str, self._archives)]

    def linker_options(self, set_device: str) -> list[str]:
        script = self._compilation.output / "exports.map"
        script.write_text("{ global: kf_*; local: *; };\n")
        return ["--gc-sections", f"--version-script={os.path.relpath(script)}", f"--wrap={set_device}"]

    def describe(self, library: LauncherLibrary, device_kernels: Sequence[Kernel]) -> tuple[Kernel, ...]:
        """Which kernels a host function launches isn't known, so each has the resources of the largest."""
        most, found = Resources.worst(each.resources for each in device_kernels), []
        on_device = {demangle(each.symbol) or each.symbol for each in device_kernels}
        for number, entry in enumerate(self._compilation.request.entries):
            if not library.has_entry(number):
                raise self._explain_missing(entry, device_kernels)
            if on_device.intersection(demangle(each) or each for each in library.entry_symbols(number)):
                raise self._is_a_kernel(entry)
            found.append(Kernel(entry, f"{LAUNCHER_PREFIX}{number}", library.signature(number), most))
        return tuple(found)

    def _definitions(self, path: str, pointers: Pointers) -> str:
        taken = [f'extern "C" {{ KF_EXPORTED auto {name} = &{entry}; }}' for name, entry in pointers.items()]
        lines = [f"KF_LAUNCHER({name.removeprefix(ENTRY_POINTER)})" for name in pointers]
        if path == self._compilation.path and self._loaded_later:
            kept, names = f'KF_EXPORTED __attribute__((section("{LIBRARIES_SECTION}")))', " ".join(self._loaded_later)
            lines.append(f'extern "C" {{ {kept} char kf_libraries[] = "{names}"; }}')
        return "\n".join([POINTERS_BEGIN + " ".join(taken), f'#line 1 "{_TRAMPOLINES}"', *lines])

    def _explain_missing(self, entry: str, device_kernels: Sequence[Kernel]) -> TaskFailedError:
        compilation, defines = self._compilation, self._compilation.request.defines
        if matching(entry, device_kernels, defines):
            return self._is_a_kernel(entry)
        kernel_names = {each.name for each in device_kernels}
        functions = [
            Kernel(name, symbol)
            for unit in self._units.compiled
            for symbol, name in host_functions(unit.binary).items()
            if name not in kernel_names
        ]
        if "<" not in entry:  # this explains a name that is misspelt or overloaded
            find_kernel(entry, functions, defines, compilation.path, compilation.target.backend)
        # If the entry's address can't be taken, the errors in its trampoline only follow from that.
        error = self._units.error_for(_expression(entry))
        return TaskFailedError(error.status, error.message.partition(f"\n{_TRAMPOLINES}")[0].strip())

    def _is_a_kernel(self, entry: str) -> TaskFailedError:
        return TaskFailedError(
            Status.INVALID,
            f"'{entry}' in {self._compilation.path} is a __global__ function, but with no threads or block the entry "
            'is called on the host. Write threads = ["n"] and block = [64], or name the function that launches it.',
        )


def _expression(entry: str) -> str:
    """A symbol becomes the overload that it stands for, since a trampoline needs the function's type."""
    if not entry.startswith("_Z"):
        return entry
    if not demangle(entry):
        raise TaskFailedError(Status.INVALID, f"the entry '{entry}' is not the symbol of a C++ function.")
    return f"*kf_overload<{', '.join(parameter_types(entry))}>::kf_of(&{source_name(entry)})"


def _split_libraries(compilation: Compilation) -> tuple[list[str], list[str], list[Path]]:
    """Return the flags without -l, the names that -l gives, and the folders that -L gives."""
    flags, names, folders, remaining = list[str](), list[str](), list[Path](), list(compilation.flags.others)
    while remaining:
        flag = remaining.pop(0)
        option = re.fullmatch(r"(-L|--library-path(?:=|$)|-l|--library(?:=|$))(.*)", flag)
        if flag.startswith("-X") and "=" not in flag and remaining:  # the next word is for another tool
            flags += flag, remaining.pop(0)
        elif not option or flag.partition("=")[0] in _NOT_LIBRARIES:
            flags.append(flag)
        elif option[1].startswith(("-L", "--library-path")):
            folders += map(Path, (option[2] or (remaining.pop(0) if remaining else "")).split(","))
        else:
            names += (option[2] or (remaining.pop(0) if remaining else "")).removeprefix(":").split(",")
    if wrong := [name for name in names if not _LIBRARY_NAME.fullmatch(name)]:
        raise compilation.error(f"{compilation.path}: the flag -l needs the name of a library, not '{wrong[0]}'.")
    return flags, [name for name in dict.fromkeys(names) if name not in _ALWAYS_THERE], folders


def _find_archive(name: str, folders: Sequence[Path]) -> Path | None:
    """As for a linker, a shared library comes before a static one in the same folder."""
    for folder in folders:
        if os.access(folder / f"lib{name}.so", os.F_OK):
            return None
        if os.access(archive := folder / (name if name.endswith(".a") else f"lib{name}.a"), os.F_OK):
            return archive
    return None
