"""What a C++ symbol says of its function."""

import ctypes
import dataclasses
import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from kernelfarm.model.c_types import dtype_of
from kernelfarm.model.dtypes import DataType
from kernelfarm.model.tasks import Parameter, ParameterKind
from kernelfarm.model.text import from_bytes

# What nvcc puts before the symbol of a static function in relocatable code.
_NVCC_STATIC = re.compile(r"^__nv_static_\w*?(?=_Z)")
_NOT_IN_SOURCE = re.compile(r"\(anonymous namespace\)::|\[abi:\w+\]")


@functools.cache
def _runtime() -> Any:
    return ctypes.CDLL("libstdc++.so.6")  # every builder has it, since llvmlite needs it


def demangle(symbol: str) -> str | None:
    if not (symbol := _NVCC_STATIC.sub("", symbol)).startswith("_Z"):
        return None
    prototype = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p, *[ctypes.c_void_p] * 3)
    if not (text := prototype(("__cxa_demangle", _runtime()))(ascii(symbol)[1:-1].encode(), None, None, None)):
        return None
    try:
        return _NOT_IN_SOURCE.sub("", from_bytes(ctypes.string_at(text)))
    finally:
        _runtime().free(ctypes.c_void_p(text))


def source_name(symbol: str) -> str:
    """Return the function's qualified name, with any template arguments."""
    return _split(symbol)[0]


def parameter_types(symbol: str) -> list[str]:
    return _split(symbol)[1]


def typed_by_symbol(parameters: Sequence[Parameter], symbol: str) -> tuple[Parameter, ...]:
    """Add the types that a GPU's binary leaves out, where the symbol has them."""
    types = parameter_types(symbol)
    return tuple(map(_typed, parameters, types) if len(types) == len(parameters) else parameters)


def _typed(parameter: Parameter, c_type: str) -> Parameter:
    if parameter.kind == ParameterKind.UNSUPPORTED:
        return parameter
    if c_type.endswith(("*", "* restrict")):
        return dataclasses.replace(parameter, kind=ParameterKind.POINTER)
    name = dtype_of(c_type)
    if name is None or (dtype := DataType(name)).is_complex or dtype.size_bytes != parameter.size_bytes:
        return parameter
    # These two kinds stay open: a half may be passed as its bits, and a 64-bit integer may hold a buffer's address.
    is_plain = dtype.size_bytes >= 4 if dtype.is_float else dtype.size_bytes <= 4
    kind = ParameterKind.FLOAT if dtype.is_float else ParameterKind.INTEGER
    return dataclasses.replace(parameter, kind=kind if is_plain else parameter.kind, dtype=name)


def _split(symbol: str) -> tuple[str, list[str]]:
    """Return the name and the parameters' types, from text such as "void a::k<4>(float*, int)"."""
    text = demangle(symbol) or ""
    opening = max(_outermost(text, "("), default=None)
    if opening is None or not text.endswith(")"):
        return symbol, []
    name, listed = text[max(_outermost(text[:opening], " "), default=-1) + 1 : opening], text[opening + 1 : -1]
    commas = [-1, *_outermost(listed, ","), len(listed)]
    return name, [listed[start + 1 : end].strip() for start, end in itertools.pairwise(commas) if listed]


def _outermost(text: str, wanted: str) -> Iterator[int]:
    """Yield each position of `wanted` outside all brackets. Inside parentheses, < and > may be operators."""
    angles = parentheses = 0
    for at, character in enumerate(text):
        if character == wanted and not (angles or parentheses):
            yield at
        parentheses += (character == "(") - (character == ")")
        if not parentheses:
            angles += (character == "<") - (character == ">")
