"""AMD's code objects, whose metadata LLVM's AMDGPUUsage specifies."""

from collections.abc import Collection, Iterator
from typing import Any

import msgpack

from kernelfarm.model.resources import Resources
from kernelfarm.model.tasks import Kernel, Parameter, ParameterKind, Signature
from kernelfarm_builder.binaries.elf import BinaryError, contents, open_elf, reading
from kernelfarm_builder.binaries.names import source_name, typed_by_symbol

_KINDS = {"global_buffer": ParameterKind.POINTER, "by_value": ParameterKind.UNTYPED}
_REGISTER_BYTES = 4


class CodeObject:
    @reading("it is damaged, or is not an AMD code object")
    def __init__(self, binary: bytes) -> None:
        self._elf = open_elf(binary)
        notes = (note for section in self._elf.iter_sections("SHT_NOTE") for note in section.iter_notes())
        found = next((note["n_descdata"] for note in notes if note["n_name"] == "AMDGPU"), None)
        if not found or self._elf["e_type"] != "ET_DYN":
            raise BinaryError("it is not a linked AMD code object of version 4 or later")
        metadata = msgpack.unpackb(found)
        self.isa = _text(metadata["amdhsa.target"])
        self.kernels = tuple(map(_kernel, metadata["amdhsa.kernels"]))

    def functions(self) -> Iterator[tuple[str, bytes]]:
        """Yield each function's symbol and machine code."""
        text = self._elf.get_section_by_name(".text")
        for symbol in self._elf.get_section_by_name(".symtab").iter_symbols() if text else ():
            if symbol["st_info"]["type"] == "STT_FUNC":
                start = symbol["st_value"] - text["sh_addr"]
                yield symbol.name, contents(text)[start : start + symbol["st_size"]]

    def pointees(self, pointers: Collection[str]) -> dict[str, str]:
        """For each of these variables that points to a function, return that function's symbol."""
        table = list(self._elf.get_section_by_name(".dynsym").iter_symbols())
        functions = {each["st_value"]: each.name for each in table if each["st_info"]["type"] == "STT_FUNC"}
        variables = {each["st_value"]: each.name for each in table if each.name in pointers}
        return {
            variables[each["r_offset"]]: functions.get(table[each["r_info_sym"]]["st_value"] + each["r_addend"], "")
            for section in self._elf.iter_sections("SHT_RELA")
            for each in section.iter_relocations()
            if each["r_offset"] in variables
        }


def _kernel(entry: dict[str, Any]) -> Kernel:
    name, room = _text(entry[".name"]), _count(entry[".kernarg_segment_size"])
    parameters = tuple(
        Parameter(
            _text(argument.get(".name", f"#{position}")),
            _KINDS.get(argument[".value_kind"], ParameterKind.UNSUPPORTED),
            _count(argument[".size"]),
            _count(argument[".offset"], most=room - argument[".size"]),
        )
        for position, argument in enumerate(entry.get(".args", ()), 1)
        if not argument[".value_kind"].startswith("hidden_")  # the runtime fills those in
    )
    spills = _REGISTER_BYTES * _count(entry.get(".vgpr_spill_count", 0))
    return Kernel(
        source_name(name),
        name,
        Signature(typed_by_symbol(parameters, name)),
        Resources(_count(entry[".group_segment_fixed_size"]), _count(entry[".vgpr_count"]), spills),
        _count(entry[".max_flat_workgroup_size"]),
        tuple(map(_count, entry.get(".reqd_workgroup_size", ()))),
    )


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError(f"its metadata has {value!r} in place of a name")
    return value


def _count(value: object, most: int = 1 << 32) -> int:
    if type(value) is not int or not 0 <= value <= most:
        raise ValueError(f"its metadata has {value!r} in place of a number from 0 to {most}")
    return value
