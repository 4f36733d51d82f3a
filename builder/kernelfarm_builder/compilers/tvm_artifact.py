"""What TVM has built. It is unpacked and read, and its GPU code is compiled, so a builder needs no TVM."""

import struct

from kernelfarm.model import tvm_archive
from kernelfarm.model.result import Status, TaskFailedError
from kernelfarm.model.tasks import BuildRequest, Kernel, Product, Toolchain
from kernelfarm.model.tensors import SYMBOL_PREFIX
from kernelfarm.worker.compiling import Compilation
from kernelfarm_builder.binaries.elf import BinaryError, open_elf, reading
from kernelfarm_builder.compilers import tvm_device_code

_MACHINES = {3: "i386", 21: "powerpc64le", 40: "arm", 62: "x86_64", 183: "aarch64", 243: "riscv64"}
_SHARED_OBJECT = 3
_FOR_THE_CPU = Toolchain("tvm", "TVM (prebuilt)")


def toolchains() -> list[Toolchain]:
    return [_FOR_THE_CPU, *tvm_device_code.toolchains()]


def fingerprint(request: BuildRequest) -> str:
    return tvm_device_code.fingerprint(request)


def build(compilation: Compilation) -> Product:
    binary, modules = _unpack(compilation.read())
    kernels = _find_kernels(binary)
    if modules or compilation.request.source.language != _FOR_THE_CPU.language:
        return tvm_device_code.build(compilation, binary, modules, kernels)
    kind, machine = struct.unpack_from("<16xHH", binary)
    built_for, wanted = _MACHINES.get(machine, f"ELF machine {machine}"), compilation.request.machine
    if built_for != wanted:
        message = f"{compilation.path} is built for {built_for}, not {wanted}. Set mtriple in TVM's target."
        raise TaskFailedError(Status.INVALID, message)
    artifact = compilation.artifact(".so" if kind == _SHARED_OBJECT else ".o", binary)
    return Product(_FOR_THE_CPU.compiler, (artifact,), kernels)


@reading("it is damaged, or is not a tar file from TVM's export_library")
def _unpack(content: bytes) -> tuple[bytes, bytes]:
    """Return the host's code, and the modules that are embedded with it, if there are any."""
    try:
        files = tvm_archive.unpack(content)
    except tvm_archive.ArchiveError as error:
        raise BinaryError(str(error)) from None
    for name, binary in files.items():
        if not binary.startswith(tvm_archive.ELF_MAGIC):
            raise BinaryError(f"{name[:80]!r} in it is not an ELF object. Build it with llvm as the host's target")
    # In a tar file the modules have an object of their own.
    objects = [each for each in files.values() if len(files) == 1 or not tvm_archive.has_embedded_modules(each)]
    if len(objects) != 1:
        raise BinaryError(f"it holds {len(objects)} objects, and must hold one. Several can be exported as a .so")
    return objects[0], tvm_archive.embedded_modules(files) or b""


@reading("its object is damaged")
def _find_kernels(binary: bytes) -> tuple[Kernel, ...]:
    elf = open_elf(binary)
    wanted = "SHT_DYNSYM" if elf["e_type"] == "ET_DYN" else "SHT_SYMTAB"
    # Parsing takes most of the time. So skip local symbols, and search from the end, where LLVM puts the table.
    sections = map(elf.get_section, reversed(range(elf.num_sections())))
    table = next((section for section in sections if section["sh_type"] == wanted), None)
    exported = [] if table is None else map(table.get_symbol, range(table["sh_info"], table.num_symbols()))
    symbols = [
        symbol.name
        for symbol in exported
        if symbol.name.startswith(SYMBOL_PREFIX) and symbol["st_info"]["type"] == "STT_FUNC"
    ]
    if not symbols:
        raise BinaryError(f"it has no function of TVM's, whose symbols begin with {SYMBOL_PREFIX}")
    return tuple(Kernel(symbol.removeprefix(SYMBOL_PREFIX), symbol) for symbol in symbols)
