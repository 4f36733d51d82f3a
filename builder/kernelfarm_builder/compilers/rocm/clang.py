"""Whole files, with host code and libraries, through HIP's clang. Host code is kept only where it is the entry."""

import dataclasses
import functools
import os
import re
import shlex
import shutil
from pathlib import Path

from kernelfarm.model.tasks import Product, Toolchain
from kernelfarm.model.text import from_bytes
from kernelfarm.worker import hiprtc
from kernelfarm.worker.compiling import Compilation
from kernelfarm_builder.binaries.hsaco import CodeObject
from kernelfarm_builder.binaries.launcher_library import LauncherLibrary
from kernelfarm_builder.compilers import gpu_common, launchers, programs, stand_ins
from kernelfarm_builder.compilers.rocm import comgr, cuda_names, toolkit
from kernelfarm_builder.compilers.units import Pointers, Units

_IN_ROCM = ("llvm/bin/clang++", "lib/llvm/bin/clang++", "bin/amdclang++", "bin/clang++")
# Distributions ship HIP's headers under /usr, and clang under a name with its release.
_ON_PATH = ("amdclang++", *(f"clang++-{release}" for release in range(30, 16, -1)))
_DEVICE_ONLY = ("-x", "hip", "--offload-device-only", "--no-gpu-bundle-output")
_BUNDLER = "clang-offload-bundler"


@functools.cache
def _hip_path() -> Path | None:
    places = hiprtc.rocm_path(), Path("/usr")
    return next((each for each in places if os.access(each / "include/hip/hip_runtime.h", os.R_OK)), None)


@functools.cache
def command() -> tuple[str, ...] | None:
    """Return None without clang, or without HIP's headers."""
    names = [*(str(hiprtc.rocm_path() / name) for name in _IN_ROCM), *_ON_PATH]
    found = shlex.split(os.environ.get("HIPCXX", "")) or list(filter(None, map(shutil.which, names)))[:1]
    return tuple(found) if found and _hip_path() else None


@functools.cache
def toolchains() -> list[Toolchain]:
    version = programs.version(clang) if (clang := command()) else ""
    return [Toolchain("clang", f"{version.splitlines()[0][:200]}, HIP {_hip_version()}")] if version else []


def _hip_version() -> str:
    header = from_bytes(Path(str(_hip_path()), "include/hip/hip_version.h").read_bytes())
    return ".".join(re.findall(r"#define HIP_VERSION_(?:MAJOR|MINOR|PATCH) +(\d+)", header))


def _device_libraries() -> list[Path]:
    places = (hiprtc.rocm_path() / each for each in ("amdgcn/bitcode", "lib/amdgcn/bitcode"))
    return next((sorted(place.glob("*.bc")) for place in places if place.is_dir()), [])


@functools.cache
def _hip_flags() -> tuple[str, ...]:
    """clang finds HIP's headers and device libraries by itself only in AMD's own layout."""
    flags = [f"--hip-path={_hip_path()}", f"--hip-version={_hip_version()}"]
    return (*flags, *(f"--rocm-device-lib-path={library.parent}" for library in _device_libraries()[:1]))


def build(compilation: Compilation) -> Product:
    compilation.dependencies.note_tools(_device_libraries())
    return _build_library(compilation) if compilation.request.source.has_host_entries else _build_kernels(compilation)


def _build_kernels(compilation: Compilation) -> Product:
    is_relocatable, preprocessing = len(compilation.units) > 1, _preprocessing(compilation, {})
    options = [*compilation.flags.others, *(["-fgpu-rdc", "-emit-llvm"] if is_relocatable else [])]

    def compile_one(path: str, pointers: Pointers) -> tuple[bytes, str]:
        preprocessing.write_main(path, pointers)
        return _compile_main(compilation, preprocessing, path, [*_DEVICE_ONLY, *options])

    units = Units(compilation, compile_one)
    binary = units.compiled[0][0]
    if is_relocatable:
        paths = [compilation.unit_path(number, ".bc") for number in range(len(units.compiled))]
        for path, (bitcode, _) in zip(paths, units.compiled, strict=True):
            path.write_bytes(bitcode)
        target = ["--target=amdgcn-amd-amdhsa", f"-mcpu={toolkit.chip_of(compilation)}", "-nogpulib", "-flto", "-O3"]
        binary, _ = _run(compilation, compilation.path, *target, "-Wl,--no-undefined", *paths)
    code = CodeObject(binary)
    kernels = units.name_kernels(code.kernels, code.pointees(units.pointers))
    log = "\n".join(log for _, log in units.compiled)
    return toolkit.product(compilation, toolchains()[0].compiler, binary, comgr.disassemble(code), kernels, log)


def _build_library(compilation: Compilation) -> Product:
    if not shutil.which(programs.run(*command() or (), f"-print-prog-name={_BUNDLER}").stdout.strip()):
        remedy = "Install it beside the builder's clang: Debian has it in clang-tools-19 and the like."
        raise compilation.error(f"{compilation.path}: a host function in HIP needs {_BUNDLER}. {remedy}")
    host = launchers.Launchers(compilation, [hiprtc.rocm_path() / "lib"])
    renaming = cuda_names.as_hip(compilation, Path(str(_hip_path()), "include/hip/hip_runtime_api.h"))
    preprocessing = _preprocessing(compilation, {launchers.HEADER: launchers.HEADERS[launchers.HEADER] + renaming})
    # Compiling and linking get the same flags, and each has no use for some.
    flags = [*launchers.HOST_FLAGS, "-Wno-unused-command-line-argument", *host.flags]
    flags += ["-fgpu-rdc"] if len(compilation.units) > 1 else []
    units = host.compile(
        preprocessing,
        lambda path: launchers.Unit(*_compile_main(compilation, preprocessing, path, ["-x", "hip", *flags])),
    )
    # The runtime is left out, so that the library gets the one that the device server has opened the card with.
    linking = ["--hip-link", "-no-hip-rt", "-shared", *(f"-Wl,{each}" for each in host.linker_options("hipSetDevice"))]
    options = [*_hip_flags(), *toolkit.code_flags(compilation), *flags, *linking]
    binary, _ = _run(compilation, compilation.path, *options, *host.link_inputs())
    library = LauncherLibrary(binary)
    device_code = library.hip_code_objects().get(toolkit.chip_of(compilation), b"")
    code = CodeObject(device_code) if device_code else None
    entries, log = host.describe(library, code.kernels if code else ()), "\n".join(unit.log for unit in units)
    listing = comgr.disassemble(code) if code else ""
    product = toolkit.product(compilation, toolchains()[0].compiler, device_code, listing, entries, log)
    return dataclasses.replace(product, artifacts=(compilation.artifact(".so", binary), *product.artifacts))


def _preprocessing(compilation: Compilation, added: dict[str, str]) -> gpu_common.Preprocessing:
    """`added` has the headers that the main file includes."""
    folders = programs.search_folders(*command() or (), *_DEVICE_ONLY, *_hip_flags(), "--offload-arch=gfx906")
    headers, implicit = stand_ins.HIP_CLANG | added, [stand_ins.PRELUDE, *added]
    return gpu_common.Preprocessing(compilation, "clang", headers, folders, implicit)


def _compile_main(
    compilation: Compilation, preprocessing: gpu_common.Preprocessing, path: str, flags: list[str]
) -> tuple[bytes, str]:
    options = [*_hip_flags(), *toolkit.code_flags(compilation), *preprocessing.options(), "-include", stand_ins.PRELUDE]
    # The cuid keeps the files' static names apart. By default it would be the same for all, as they share MAIN.
    identity, depfile = f"-cuid={compilation.units.index(path)}", compilation.output / "unit.d"
    made = _run(compilation, path, *options, *flags, identity, "-MD", "-MF", depfile, "-c", gpu_common.MAIN)
    compilation.dependencies.note_depfile(depfile, compilation.folder)
    return made


def _run(compilation: Compilation, path: str, *arguments: str | Path) -> tuple[bytes, str]:
    done = programs.run(*command() or (), *arguments, "-o", made := compilation.unit_path(0, ".out"))
    if done.returncode:
        raise toolkit.failure(compilation, done.stderr or f"clang failed with status {done.returncode}.", path)
    return made.read_bytes(), gpu_common.tidy(compilation, done.stderr, path)
