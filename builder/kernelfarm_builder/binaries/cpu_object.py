"""Reads a CPU object file: its functions, and from the debug information, their signatures."""

import contextlib
from collections.abc import Iterator
from typing import Any

from elftools.elf.constants import SH_FLAGS
from elftools.elf.sections import SymbolTableSection

from kernelfarm.model.tasks import Kernel, Parameter, ParameterKind, Signature
from kernelfarm_builder.binaries.elf import BinaryError, contents, open_elf, reading

# Constructors, destructors and exception tables: ORC links these sections but doesn't act on them.
_LOADER_SECTIONS = (".init_array", ".fini_array", ".ctors", ".dtors", ".gcc_except_table")
# These are in libc's static part, or made by the linker.
_LINKER_SYMBOLS = {"__dso_handle", "__cpu_model", "__tls_get_addr", "atexit"}
_POINTERS = ("DW_TAG_pointer_type", "DW_TAG_reference_type", "DW_TAG_rvalue_reference_type")
_ALIASES = ("DW_TAG_typedef", "DW_TAG_const_type", "DW_TAG_volatile_type", "DW_TAG_restrict_type")
_DW_ATE_COMPLEX_FLOAT, _DW_ATE_FLOAT = 3, 4


class ObjectFile:
    @reading("its object is damaged")
    def __init__(self, binary: bytes) -> None:
        self._elf = open_elf(binary)
        self._sections = list(self._elf.iter_sections())
        tables = [section for section in self._sections if isinstance(section, SymbolTableSection)]
        self._symbols = [symbol for table in tables for symbol in table.iter_symbols()]

    def needs_dynamic_loader(self) -> bool:
        """Whether the code works only as a shared library."""
        return any(symbol.name in _LINKER_SYMBOLS for symbol in self._symbols) or any(
            section.name.startswith(_LOADER_SECTIONS) or section["sh_flags"] & SH_FLAGS.SHF_TLS
            for section in self._sections
        )

    def kernels(self) -> tuple[Kernel, ...]:
        exported = [
            symbol.name
            for symbol in self._symbols
            if symbol["st_info"]["type"] in ("STT_FUNC", "STT_LOOS")  # the second is an ifunc
            and symbol["st_info"]["bind"] != "STB_LOCAL"
            and symbol["st_other"]["visibility"] != "STV_HIDDEN"
            and symbol["st_shndx"] != "SHN_UNDEF"
        ]
        kernels = {symbol: Kernel(symbol, symbol) for symbol in exported}
        # Without it, kernels can still be called by symbol, though with no check.
        with contextlib.suppress(BinaryError), reading("its debug information is damaged"):
            for scope, function in self._functions():
                name = _text(function, "DW_AT_name")
                symbol = _text(function, "DW_AT_linkage_name") or name
                if name and symbol in kernels:  # an entry with no name only refers to one that has it
                    kernels[symbol] = Kernel(scope + name, symbol, _signature(function))
        return tuple(kernels.values())

    def _functions(self) -> Iterator[tuple[str, Any]]:
        if self._elf.has_dwarf_info(strict=True):
            for section in self._sections:
                if section.name.startswith((".debug_", ".eh_frame")):
                    contents(section)  # pyelftools is about to read it
            for unit in self._elf.get_dwarf_info().iter_CUs():
                yield from _functions_in(unit.get_top_DIE(), "")


def _children(parent: Any) -> Iterator[Any]:
    """pyelftools would go round for ever if a link to a sibling led backwards."""
    last = parent.offset
    for entry in parent.iter_children():
        if entry.offset <= last:
            raise ValueError("its entries form a loop")
        last = entry.offset
        if "DW_AT_sibling" not in entry.attributes:  # it then walks the entry's own children, to find the next
            list(_children(entry))
        yield entry


def _functions_in(parent: Any, scope: str) -> Iterator[tuple[str, Any]]:
    for entry in _children(parent):
        if entry.tag == "DW_TAG_subprogram":
            yield scope, entry
        elif entry.tag == "DW_TAG_namespace":
            name = _text(entry, "DW_AT_name")
            if name != "std" and not name.startswith("__"):  # large, and never the user's
                yield from _functions_in(entry, f"{scope}{name}::")


def _text(entry: Any, attribute: str) -> str:
    found = entry.attributes.get(attribute)
    return found.value.decode(errors="replace") if found else ""


def _signature(function: Any) -> Signature | None:
    children = list(_children(function))
    if any(child.tag in ("DW_TAG_unspecified_parameters", "DW_TAG_GNU_formal_parameter_pack") for child in children):
        return None
    formal = [child for child in children if child.tag == "DW_TAG_formal_parameter"]
    return Signature(tuple(_parameter(position, entry) for position, entry in enumerate(formal, 1)))


def _type_of(entry: Any) -> Any:
    kind = entry.get_DIE_from_attribute("DW_AT_type")
    return _type_of(kind) if kind.tag in _ALIASES else kind


def _goes_in_a_vector_register(kind: Any) -> bool:
    """That is so of a compiler's vector type, and of a struct that is small enough or holds nothing else."""
    if "DW_AT_GNU_vector" in kind.attributes:
        return True
    members = [child for child in _children(kind) if child.tag == "DW_TAG_member"]
    is_in_registers = len(members) == 1 or (members and kind.attributes["DW_AT_byte_size"].value <= 16)
    return bool(is_in_registers) and any(_goes_in_a_vector_register(_type_of(member)) for member in members)


def _parameter(position: int, entry: Any) -> Parameter:
    name = _text(entry, "DW_AT_name") or f"#{position}"
    kind = _type_of(entry)
    if kind.tag in _POINTERS:
        return Parameter(name, ParameterKind.POINTER)
    if _goes_in_a_vector_register(kind):
        return Parameter(name, ParameterKind.UNSUPPORTED)
    size, encoding = (
        kind.attributes[key].value if key in kind.attributes else None for key in ("DW_AT_byte_size", "DW_AT_encoding")
    )
    if size is not None and not 0 <= size < 1 << 32:
        raise ValueError(f"{name} has {size} bytes")
    if encoding == _DW_ATE_FLOAT:
        return Parameter(name, ParameterKind.FLOAT, size)
    is_integer = encoding not in (None, _DW_ATE_COMPLEX_FLOAT) or kind.tag == "DW_TAG_enumeration_type"
    return Parameter(name, ParameterKind.INTEGER if is_integer else ParameterKind.OTHER, size)
