"""The CUDA or ROCm code in an artifact of TVM's. It goes through the same compilers and checks as a user's file."""

import contextlib
import dataclasses
import importlib
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from kernelfarm.model import tvm_modules
from kernelfarm.model.job import File, Source
from kernelfarm.model.languages import BACKEND_OF_LANGUAGE
from kernelfarm.model.resources import Resources
from kernelfarm.model.tasks import BuildRequest, Kernel, Product, Toolchain
from kernelfarm.model.tvm_archive import ELF_MAGIC, LANGUAGE_OF_KIND, GpuBinary
from kernelfarm.worker.compiling import Compilation
from kernelfarm_builder.binaries.elf import BinaryError, reading

# The toolchain that each language of TVM's needs.
_NEEDED = {"tvm-cuda": "nvrtc", "tvm-rocm": "hsaco"}
# The formats of each language's device code, which are also the farm's names for those languages, and their suffixes.
_SUFFIXES = {"tvm-cuda": {"cuda": ".cu", "ptx": ".ptx", "cubin": ".cubin"}, "tvm-rocm": {"hsaco": ".hsaco"}}
# Where TVM finds no CUDA driver it embeds source, and compiles that on loading. These are its options for that.
_NVRTC_FLAGS = (
    *("-default-device", "--device-int128", "--use_fast_math", "--ptxas-options=--register-usage-level=10"),
    *("-D__asm__=asm", "-D__volatile__=volatile"),
)


def _compilers(language: str) -> ModuleType:
    """Each needs its extra, so it isn't imported for a CPU's artifact."""
    return importlib.import_module(f"{__package__}.{BACKEND_OF_LANGUAGE[language]}")


def toolchains() -> list[Toolchain]:
    found = []
    for language, needed in _NEEDED.items():
        with contextlib.suppress(ImportError):
            own = (each for each in _compilers(language).toolchains() if each.language == needed)
            found += [Toolchain(language, f"TVM, {each.compiler}", each.machine) for each in own]
    return found


def fingerprint(request: BuildRequest) -> str:
    if request.source.language != "tvm-cuda":
        return ""
    toolkit = _compilers("tvm-cuda").toolkit
    return " ".join(map(toolkit.library_state, ("nvrtc", "nvJitLink")))


def build(compilation: Compilation, host_code: bytes, modules: bytes, entries: Sequence[Kernel]) -> Product:
    language = compilation.request.source.language
    module = _read(modules, language)
    path = f"{Path(compilation.path).stem}.device{_SUFFIXES[language][module.format]}"
    (compilation.folder / path).write_bytes(module.code.rstrip(b"\0") if module.format == "ptx" else module.code)
    source = Source(module.format, (File(path, ""),))
    if module.format == "cuda":
        source = dataclasses.replace(source, flags=(*_NVRTC_FLAGS, *compilation.request.source.flags), compiler="nvrtc")
    request = dataclasses.replace(compilation.request, source=source, defines={}, entries=())
    device = _compilers(language).build(dataclasses.replace(compilation, request=request))
    device_code = (compilation.output / device.artifacts[0].path).read_bytes()
    whole = compilation.artifact(".kf.tar", GpuBinary(host_code, modules, device_code).pack())
    most = Resources.worst(each.resources for each in device.kernels)
    kernels = tuple(dataclasses.replace(each, resources=most) for each in entries)
    return Product(f"TVM, {device.compiler}", (whole, *device.artifacts), kernels, device.log)


@reading("the modules that are embedded in it are damaged")
def _read(modules: bytes, language: str) -> tvm_modules.DeviceModule:
    found = tvm_modules.split(modules) if modules else []
    if other := next((kind for kind, _ in found if LANGUAGE_OF_KIND.get(kind) != language), None):
        raise BinaryError(
            f"it holds {other[:40]!r} code for a GPU or another device. Build it for one llvm, cuda or rocm target"
        )
    if len(found) != 1:
        raise BinaryError(f"it holds {len(found)} modules of GPU code, and must hold one")
    module = tvm_modules.read_device_module(found[0][1])
    is_binary = module.format in ("cubin", "hsaco")
    if module.format not in _SUFFIXES[language] or (is_binary and not module.code.startswith(ELF_MAGIC)):
        raise BinaryError(
            "its GPU code is not CUDA source, PTX, a cubin or an hsaco. If it is a fatbin, unset TVM_CUDA_COMPILE_MODE"
        )
    for name, function in module.functions.items():
        if function.unsupported:
            raise BinaryError(f"its kernel {name[:80]!r} needs {function.unsupported[0][:80]}, which the farm lacks")
    return module
