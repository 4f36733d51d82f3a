"""Whole files, with host code and libraries, through nvcc. Host code is kept only where it is the entry."""

import dataclasses
import functools
import itertools
import os
import re
import shlex
import shutil
from pathlib import Path
from typing import NamedTuple

from cuda import pathfinder

from kernelfarm.model.languages import ENTRY_POINTER
from kernelfarm.model.tasks import Product, Toolchain
from kernelfarm.model.text import from_bytes
from kernelfarm.worker.compiling import Compilation
from kernelfarm_builder.binaries.cubin import Cubin
from kernelfarm_builder.binaries.launcher_library import LauncherLibrary
from kernelfarm_builder.compilers import gpu_common, launchers, programs
from kernelfarm_builder.compilers.cuda import toolkit
from kernelfarm_builder.compilers.units import Pointers, Units

# These flags only let more programs compile, and code that uses CUTLASS or Thrust usually needs them.
_DEFAULT_FLAGS = ("--expt-relaxed-constexpr", "--extended-lambda")
_POINTER = re.compile(rf"^.*\b({ENTRY_POINTER}\d+) = (?:generic\()?([\w$]+)\)?;\n", re.MULTILINE)
_SETTING = re.compile(r"^#\$ (\w+)=(.*)$", re.MULTILINE)


class _Unit(NamedTuple):
    cubin: bytes
    ptx: str
    log: str
    symbols: dict[str, str]


@functools.cache
def command() -> tuple[str, ...] | None:
    """Return None without nvcc, or without the host's compiler that it preprocesses with."""
    given = shlex.split(os.environ.get("CUDACXX", ""))
    found = given or list(filter(None, [pathfinder.find_nvidia_binary_utility("nvcc") or shutil.which("nvcc")]))
    return (*found, "-ccbin", host) if found and (host := _host_compiler()) else None


def _host_compiler() -> str | None:
    return shutil.which(os.environ.get("CUDAHOSTCXX") or "g++")


@functools.cache
def toolchains() -> list[Toolchain]:
    release = re.search(r"\bV((\d+)\.[\d.]+)", programs.version(nvcc) if (nvcc := command()) else "")
    return toolkit.offer("nvcc", f"nvcc {release[1]}", int(release[2])) if release else []


@functools.cache
def _settings() -> dict[str, str]:
    """A dry run says where nvcc's parts and headers are, even through a wrapper script."""
    return dict(_SETTING.findall(programs.run(*command() or (), "--dryrun", "-ptx", "-x", "cu", os.devnull).stderr))


def build(compilation: Compilation) -> Product:
    settings, host = _settings(), str(_host_compiler())
    own = shlex.split(f"{settings.get('INCLUDES', '')} {settings.get('SYSTEM_INCLUDES', '')}")
    folders = [each.removeprefix("-I") for each in own if each != "-isystem"]
    folders += programs.search_folders(host, "-x", "c++")
    compilation.dependencies.note_tools([host, f"{settings.get('CICC_PATH')}/cicc", f"{settings.get('_HERE_')}/ptxas"])
    added = launchers.HEADERS if compilation.request.source.has_host_entries else {}
    preprocessing = gpu_common.Preprocessing(compilation, "nvcc", added, folders, ["cuda_runtime.h", *added])
    if compilation.request.source.has_host_entries:
        return _LibraryNvcc(compilation, preprocessing).build()
    compiler = _CubinNvcc(compilation, preprocessing)
    units = Units(compilation, compiler.compile)
    cubin = compiler.link([unit.cubin for unit in units.compiled])
    ptx, log = "".join(unit.ptx for unit in units.compiled), "".join(unit.log for unit in units.compiled)
    symbols = {name: symbol for unit in units.compiled for name, symbol in unit.symbols.items()}
    kernels = units.name_kernels(Cubin(cubin).kernels(ptx, log), symbols)
    return toolkit.product(compilation, toolchains()[0].compiler, cubin, ptx, kernels, log)


class _Nvcc:
    def __init__(self, compilation: Compilation, preprocessing: gpu_common.Preprocessing) -> None:
        self._compilation, self._preprocessing = compilation, preprocessing
        # nvcc splits a value at commas and hands it to a shell. So paths are relative, and users' text is in a file.
        self._output = Path(os.path.relpath(compilation.output))
        quoted = (re.sub(r"""([\s"'\\])""", r"\\\1", option) for option in preprocessing.options())
        (self._output / "options").write_bytes(os.fsencode("\n".join(quoted)))
        self._is_relocatable = len(compilation.units) > 1
        self._architecture = f"-arch={toolkit.arch_of(compilation)}"

    def _compile_main(self, path: str, *arguments: str | Path) -> str:
        depfile = self._output / "unit.d"
        reading = ["-Xcompiler", f"@{self._output / 'options'}", "-MD", "-MF", str(depfile)]
        log = self._run(path, *arguments, *reading, gpu_common.MAIN)
        self._compilation.dependencies.note_depfile(depfile, self._compilation.folder)
        return log

    def _run(self, path: str, *arguments: str | Path) -> str:
        done = programs.run(*command() or (), self._architecture, *arguments)
        if done.returncode:
            output = done.stderr + done.stdout or f"nvcc failed with status {done.returncode}."
            raise toolkit.failure(self._compilation, output, path)
        return (done.stderr + done.stdout).replace(gpu_common.MAIN, path)


class _CubinNvcc(_Nvcc):
    def compile(self, path: str, pointers: Pointers) -> _Unit:
        ptx_file, cubin_file = self._output / "unit.ptx", self._output / "unit.cubin"
        self._preprocessing.write_main(path, pointers)
        flags = [*_DEFAULT_FLAGS, *self._compilation.flags.others, *(["-rdc=true"] if self._is_relocatable else [])]
        log = self._compile_main(path, *flags, "-ptx", "-o", ptx_file)
        # The entries' pointers are removed from the PTX, so that the cubin is the one that plain nvcc would make.
        with_pointers = from_bytes(ptx_file.read_bytes())
        ptx_file.write_text(ptx := _POINTER.sub("", with_pointers), "utf-8")
        log += self._run(path, *flags, "-Xptxas=-v", "-cubin", ptx_file, "-o", cubin_file)
        return _Unit(cubin_file.read_bytes(), ptx, log, dict(_POINTER.findall(with_pointers)))

    def link(self, cubins: list[bytes]) -> bytes:
        if not self._is_relocatable:
            return cubins[0]
        paths = [self._output / self._compilation.unit_path(at, ".cubin").name for at in range(len(cubins))]
        linked = self._output / "linked.cubin"
        for path, cubin in zip(paths, cubins, strict=True):
            path.write_bytes(cubin)
        self._run(self._compilation.path, "-dlink", "-cubin", "--cudadevrt=none", *paths, "-o", linked)
        return linked.read_bytes()


class _LibraryNvcc(_Nvcc):
    def __init__(self, compilation: Compilation, preprocessing: gpu_common.Preprocessing) -> None:
        super().__init__(compilation, preprocessing)
        # -arch=sm_90a would also compile for plain sm_90, where that chip's own instructions are errors.
        self._chip = toolkit.arch_of(compilation).removeprefix("sm_")
        self._architecture = f"-gencode=arch=compute_{self._chip},code=sm_{self._chip}"
        # The wheels' nvcc looks for its libraries in lib64, and they are in lib.
        self._own_folders = [Path(_settings().get("_HERE_", "")).parent / each for each in ("lib64", "lib")]
        self._launchers = launchers.Launchers(compilation, self._own_folders)
        # The shared runtime is found on the device's host, as other libraries are. The wheels have none to link with.
        self._flags = [*_DEFAULT_FLAGS, *(["-rdc=true"] if self._is_relocatable else [])]
        for before, flag in itertools.pairwise(["", *self._launchers.flags]):
            is_shared_runtime = f"{before} {flag}".replace("=", " ").endswith("-cudart shared")
            self._flags.append(flag.replace("shared", "none") if is_shared_runtime else flag)
        self._kept = self._output / "kept"
        self._ptx: dict[str, str] = {}
        self._cubin = b""

    def build(self) -> Product:
        compilation = self._compilation
        units = self._launchers.compile(self._preprocessing, self._compile)
        binary = self._link()
        ptx, log = "".join(self._ptx.values()), "".join(unit.log for unit in units)
        kernels = Cubin(self._cubin).kernels(ptx, log) if self._cubin else ()
        entries = self._launchers.describe(LauncherLibrary(binary), kernels)
        product = toolkit.product(compilation, toolchains()[0].compiler, self._cubin, ptx, entries, log)
        return dataclasses.replace(product, artifacts=(compilation.artifact(".so", binary), *product.artifacts))

    def _compile(self, path: str) -> launchers.Unit:
        made, host = self._output / "unit.o", f"-Xcompiler={','.join(launchers.HOST_FLAGS)}"
        # nvcc optimises device code by default, and host code only when asked.
        level = [] if any(flag.startswith(("-O", "--optimize")) for flag in self._flags) else ["-O3"]
        log = self._compile_main(path, *level, host, *self._flags, "-Xptxas=-v", *self._keeping(), "-c", "-o", made)
        self._ptx[path], self._cubin = from_bytes(self._read_kept("ptx")), self._read_kept("cubin")
        return launchers.Unit(made.read_bytes(), log)

    def _link(self) -> bytes:
        made, linker = self._output / "library.so", ",".join(self._launchers.linker_options("cudaSetDevice"))
        options = ["-shared", "-Xcompiler=-fPIC", f"-Xlinker={linker}", *(f"-L{each}" for each in self._own_folders)]
        self._run(
            self._compilation.path, *self._flags, *options, *self._keeping(), *self._launchers.link_inputs(), "-o", made
        )
        self._compilation.dependencies.note_tools(each / "libcudart_static.a" for each in self._own_folders)
        # The device's linker takes only relocatable code, and otherwise writes an empty cubin.
        if (linked := self._read_kept("cubin")) and Cubin(linked).kernels():
            self._cubin = linked
        return made.read_bytes()

    def _keeping(self) -> list[str]:
        """Return the flags that have nvcc leave its intermediate files, in a folder that is emptied for them."""
        shutil.rmtree(self._kept, ignore_errors=True)
        self._kept.mkdir()
        return ["--keep", f"--keep-dir={self._kept}"]

    def _read_kept(self, suffix: str) -> bytes:
        """If the user's flags add other architectures, each file has its own in its name."""
        files = sorted(self._kept.glob(f"*.{suffix}"), key=lambda each: f"_{self._chip}." not in each.name)
        return files[0].read_bytes() if files else b""
