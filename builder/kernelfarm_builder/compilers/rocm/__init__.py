"""HIP and CUDA C++ through hipRTC or clang, and LLVM IR through ld.lld. All give code objects, and need no GPU."""

from kernelfarm.model.result import Status, TaskFailedError
from kernelfarm.model.tasks import BuildRequest, Product, Toolchain
from kernelfarm.worker import hiprtc
from kernelfarm.worker.compiling import Compilation
from kernelfarm.worker.dependencies import tool_state
from kernelfarm_builder.binaries.hsaco import CodeObject
from kernelfarm_builder.compilers import gpu_common, programs
from kernelfarm_builder.compilers.rocm import clang, lld, rtc, toolkit

_COMPILERS = (
    gpu_common.Compiler("hiprtc", rtc.toolchains, rtc.build),
    gpu_common.Compiler("clang", clang.toolchains, clang.build),
)
_AS_GIVEN = Toolchain("hsaco", "hsaco as given")


def toolchains() -> list[Toolchain]:
    return [_AS_GIVEN, *gpu_common.offer("hip", _COMPILERS), *lld.toolchains()]


def fingerprint(request: BuildRequest) -> str:
    if request.source.language != "hip":
        return ""
    libraries = (hiprtc.rocm_path() / "lib" / name for name in ("libhiprtc.so", "libamd_comgr.so"))
    states = [f"{library.resolve().name} {tool_state(str(library))}" for library in libraries]
    return " ".join([*states, programs.fingerprint(clang.command())])


def build(compilation: Compilation) -> Product:
    chip, language = toolkit.chip_of(compilation), compilation.request.source.language
    if language == "hsaco":
        return _take_as_given(compilation, chip)
    return gpu_common.build_with_either(compilation, *_COMPILERS) if language == "hip" else lld.build(compilation)


def _take_as_given(compilation: Compilation, chip: str) -> Product:
    code = CodeObject(compilation.read())
    built_for = code.isa.split("-", 4)[-1]  # it follows a triple of four parts, whose last is "hcc" from TVM
    (own, *needs), (wanted, *offers) = built_for.split(":"), chip.split(":")
    opposed = {feature[:-1] + {"+": "-", "-": "+"}[feature[-1]] for feature in offers}
    if own != wanted or opposed.intersection(needs):
        raise TaskFailedError(Status.INVALID, f"{compilation.path} is for {built_for}, and can't run on {chip}.")
    return Product(_AS_GIVEN.compiler, (compilation.artifact(".hsaco", compilation.read()),), code.kernels)
