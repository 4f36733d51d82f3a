"""One module for each compiler. They are loaded only in child processes.

Each has toolchains(), which lists what works on this host, and build(Compilation) -> Product.
"""

import contextlib
import dataclasses
import importlib
from types import ModuleType

from kernelfarm.model.languages import GENERATED
from kernelfarm.model.spirv import SpirvError
from kernelfarm.model.tasks import Product, Toolchain, WorkerInfo
from kernelfarm.worker.compiling import Compilation
from kernelfarm_builder.binaries.elf import BinaryError

_LANGUAGES = {
    "llvm_ir": ("llvm",),
    "generated": (GENERATED,),
    "system_c": ("c", "c++"),
    "tvm_artifact": ("tvm",),
    "vulkan": ("glsl", "spirv"),
    "cuda": ("cuda", "ptx", "cubin", "llvm-nvptx"),
    "rocm": ("hip", "hsaco", "llvm-amdgpu"),
}
# The others are large, and many builders never use them.
PRELOADED = [f"{__name__}.{name}" for name in ("llvm_ir", "generated", "system_c", "tvm_artifact")]


def _load(name: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{name}")


class Compilers:
    """The object that a builder's children host."""

    def survey(self) -> WorkerInfo:
        found: list[Toolchain] = []
        for name in _LANGUAGES:
            with contextlib.suppress(ImportError):  # its extra isn't installed
                found += _load(name).toolchains()
        return WorkerInfo(toolchains=tuple(found))

    def compile(self, compilation: Compilation) -> Product:
        language, machine = compilation.request.source.language, compilation.request.machine
        module = _load(next(name for name, languages in _LANGUAGES.items() if language in languages))
        identity = next(each.compiler for each in module.toolchains() if each.builds(language, machine))
        compilation.lay_out()
        try:
            product: Product = module.build(compilation)
        except (BinaryError, SpirvError) as error:
            raise compilation.error(f"{compilation.path}: {error}.") from None
        return dataclasses.replace(product, compiler=identity)
