"""NVIDIA's cubins. The attribute numbers are those that nvdisasm prints as EIATTR_*."""

import math
import re
import struct
from collections.abc import Iterator

from kernelfarm.model.resources import Resources
from kernelfarm.model.tasks import Kernel, Parameter, ParameterKind, Signature
from kernelfarm_builder.binaries.elf import BinaryError, contents, open_elf, reading
from kernelfarm_builder.binaries.names import source_name, typed_by_symbol

_MAX_THREADS, _REQNTID, _KPARAM_INFO, _REGCOUNT, _KPARAM_INFO_V2 = 0x05, 0x10, 0x17, 0x2F, 0x45
_CTA_PER_CLUSTER, _ACCELERATOR_TARGET = 0x3D, 0x09
_DAMAGED = "it is damaged, or is not a cubin"
_BYTE_VALUE, _SIZED_VALUE = 2, 4
_STO_CUDA_ENTRY = 0x10
# From sm_90 on, a kernel's shared section begins with memory that the driver keeps for itself.
_RESERVED_SHARED_BYTES = 1024
_PTX_KINDS = {".ptr": ParameterKind.POINTER, ".f32": ParameterKind.FLOAT, ".f64": ParameterKind.FLOAT}
# The 64-bit integers are left out, since PTX also declares pointers with those types.
_PTX_KINDS |= {f".{sign}{bits}": ParameterKind.INTEGER for sign in "us" for bits in (8, 16, 32)}


class Cubin:
    @reading(_DAMAGED)
    def __init__(self, binary: bytes) -> None:
        self._elf = open_elf(binary)
        if self._elf["e_machine"] != "EM_CUDA":
            raise BinaryError("it is not a cubin")
        flags, is_new_abi = self._elf["e_flags"], self._elf["e_ident"]["EI_ABIVERSION"] >= 8
        self.capability: int = (flags >> 8 if is_new_abi else flags) & 0xFF
        # Whether its architecture has the suffix "a". CUDA 12 says so in the flags, and CUDA 13 in an attribute.
        by_attribute = dict(self._attributes(".nv.compat")).get(_ACCELERATOR_TARGET, b"\0")
        self.is_specific = bool(flags & (0x8 if is_new_abi else 0x800)) or by_attribute[:1] != b"\0"

    @reading(_DAMAGED)
    def kernels(self, ptx: str = "", ptxas_log: str = "") -> tuple[Kernel, ...]:
        """The PTX adds the parameters' kinds, and the log adds the spills."""
        table = self._elf.get_section_by_name(".symtab")
        raw = contents(table)
        registers = dict(
            struct.unpack("<II", value) for kind, value in self._attributes(".nv.info") if kind == _REGCOUNT
        )
        return tuple(
            self._kernel(symbol.name, registers.get(number), ptx, ptxas_log)
            for number, symbol in enumerate(table.iter_symbols())
            # pyelftools doesn't keep a processor's own bits of st_other.
            if raw[number * table["sh_entsize"] + 5] & _STO_CUDA_ENTRY
        )

    def _kernel(self, symbol: str, registers: int | None, ptx: str, log: str) -> Kernel:
        attributes = list(self._attributes(f".nv.info.{symbol}"))
        shapes = (_MAX_THREADS, _REQNTID, _CTA_PER_CLUSTER)
        blocks = {kind: struct.unpack("<3I", value) for kind, value in attributes if kind in shapes}
        declared = re.search(rf"\.entry\s+{re.escape(symbol)}\s*\(([^)]*)\)", ptx)
        declarations = dict(enumerate(declared[1].split(","))) if declared else {}
        parameters = {}
        for kind, value in attributes:
            if kind in (_KPARAM_INFO, _KPARAM_INFO_V2):
                _, ordinal, offset, packed = struct.unpack("<IHHI", value)
                size = packed >> 18 if kind == _KPARAM_INFO else packed & 0xFFFF
                words = declarations.get(ordinal, "").split()
                sort = next((sort for word, sort in _PTX_KINDS.items() if word in words), ParameterKind.UNTYPED)
                parameters[ordinal] = Parameter(f"#{ordinal + 1}", sort, size, offset)
        section = self._elf.get_section_by_name(f".nv.shared.{symbol}")
        reserved = _RESERVED_SHARED_BYTES if self.capability >= 90 else 0
        shared = max(0, section["sh_size"] - reserved) if section else 0
        if shared >= 1 << 32:
            raise ValueError(f"{symbol} has {shared} bytes of shared memory")
        spills = re.search(rf"Function properties for {re.escape(symbol)}\n.*?(\d+) bytes spill stores", log)
        return Kernel(
            source_name(symbol),
            symbol,
            Signature(typed_by_symbol([parameters[ordinal] for ordinal in sorted(parameters)], symbol)),
            Resources(shared, registers, int(spills[1]) if spills else None),
            min(math.prod(blocks[_MAX_THREADS]), 1 << 32) if _MAX_THREADS in blocks else None,
            blocks.get(_REQNTID, ()),
            cluster=blocks.get(_CTA_PER_CLUSTER, ()),
        )

    def _attributes(self, name: str) -> Iterator[tuple[int, bytes]]:
        section = self._elf.get_section_by_name(name)
        data, position = contents(section) if section else b"", 0
        while position < len(data):
            form, kind, length = struct.unpack_from("<BBH", data, position)
            position += 4 + length if form == _SIZED_VALUE else 4
            if form == _SIZED_VALUE:
                yield kind, data[position - length : position]
            elif form == _BYTE_VALUE:
                yield kind, data[position - 2 : position - 1]
