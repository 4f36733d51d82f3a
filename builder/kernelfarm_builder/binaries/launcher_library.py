"""Reads a shared library that was built around compilers/launcher.h."""

import struct

from kernelfarm.model.languages import ENTRY_POINTER
from kernelfarm.model.tasks import Parameter, ParameterKind, Signature
from kernelfarm_builder.binaries.elf import BinaryError, contents, open_elf, reading
from kernelfarm_builder.binaries.names import parameter_types, source_name, typed_by_symbol

_DAMAGED = "the library that it was built into can't be read"
# In the order of kf_kind's numbers.
_KINDS = (
    ParameterKind.UNSUPPORTED,
    ParameterKind.POINTER,
    ParameterKind.INTEGER,
    ParameterKind.FLOAT,
    ParameterKind.OTHER,
)
_TYPEDEFS = {"CUstream_st*": "cudaStream_t", "ihipStream_t*": "hipStream_t"}
_BUNDLE_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"


class LauncherLibrary:
    @reading(_DAMAGED)
    def __init__(self, binary: bytes) -> None:
        self._elf = open_elf(binary)
        if not (table := self._elf.get_section_by_name(".symtab")):
            raise BinaryError("its library has no symbols. Remove the flag that strips them")
        kinds = ("STT_FUNC", "STT_OBJECT")
        defined = (each for each in table.iter_symbols() if each["st_shndx"] != "SHN_UNDEF")
        self._symbols = {each.name: each for each in defined if each["st_info"]["type"] in kinds}

    def has_entry(self, number: int) -> bool:
        return f"{ENTRY_POINTER}{number}" in self._symbols

    @reading(_DAMAGED)
    def entry_symbols(self, number: int) -> list[str]:
        """Return the symbols at an entry's address. There are none if another library is to define it."""
        place = self._symbols[f"{ENTRY_POINTER}{number}"]["st_value"]
        relocations = self._elf.get_section_by_name(".rela.dyn").iter_relocations()
        address = next((each["r_addend"] for each in relocations if each["r_offset"] == place), None)
        return [name for name, symbol in self._symbols.items() if address and symbol["st_value"] == address]

    @reading(_DAMAGED)
    def signature(self, number: int) -> Signature:
        """A symbol has no names of parameters, so each goes by its type."""
        table = self._symbols[f"kf_signature_{number}"]
        section = self._elf.get_section(table["st_shndx"])
        # The table of a function with no parameters is all zeros, which the file doesn't store.
        stored = bytes(section["sh_size"]) if section["sh_type"] == "SHT_NOBITS" else contents(section)
        count, *numbers = struct.unpack_from(
            f"<{table['st_size'] // 4}i", stored, table["st_value"] - section["sh_addr"]
        )
        naming = next(name for name in self._symbols if f"8kf_typesILi{number}E" in name)
        names = [_TYPEDEFS.get(each, each) for each in parameter_types(naming)]
        names = names if len(names) == count else [f"#{at + 1}" for at in range(count)]
        parameters = list(map(Parameter, names, (_KINDS[kind] for kind in numbers[:count]), numbers[count:]))
        return Signature(typed_by_symbol(parameters, naming))

    @reading(_DAMAGED)
    def hip_code_objects(self) -> dict[str, bytes]:
        """Return them by their targets, from the bundle that clang's ClangOffloadBundler page describes."""
        if not (section := self._elf.get_section_by_name(".hip_fatbin")):
            return {}
        if not (bundle := contents(section)).startswith(_BUNDLE_MAGIC):
            raise BinaryError("its device code is compressed. Add the flag --no-offload-compress")
        found, position = {}, len(_BUNDLE_MAGIC) + 8
        for _ in range(struct.unpack_from("<Q", bundle, len(_BUNDLE_MAGIC))[0]):
            start, size_bytes, name_bytes = struct.unpack_from("<QQQ", bundle, position)
            position += 24 + name_bytes
            if size_bytes:
                target = bundle[position - name_bytes : position].decode().partition("--")[2]
                found[target] = bundle[start : start + size_bytes]
        return found


@reading(_DAMAGED)
def host_functions(unit: bytes) -> dict[str, str]:
    """Return the name of each function of the user's in an object file, by its symbol."""
    symbols = open_elf(unit).get_section_by_name(".symtab").iter_symbols()
    defined = (each.name for each in symbols if each["st_info"]["type"] == "STT_FUNC" and each["st_size"])
    # The compiler's own functions and parts of functions, and those of the standard library.
    others = ("_", "kf_", "std::")
    return {each: name for each in defined if "." not in each and not (name := source_name(each)).startswith(others)}
