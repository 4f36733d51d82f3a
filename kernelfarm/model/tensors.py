"""TVM's functions take tensors, which have a type and a shape. A launch carries those in its `spec`."""

import itertools
from typing import NamedTuple

from kernelfarm.model.dtypes import DataType
from kernelfarm.model.job import DefineValue, Launch
from kernelfarm.model.result import Status, TaskFailedError

# How the symbol of a function with TVM's calling convention begins.
SYMBOL_PREFIX = "__tvm_ffi_"
_DLPACK_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "complex": 5, "bool": 6}


class TensorType(NamedTuple):
    code: int
    bits: int
    shape: tuple[int, ...]


def describe(name: str, dtype: DataType, shape: tuple[int, ...]) -> dict[str, DefineValue]:
    if dtype.members:
        raise ValueError("TVM has no tensors of structs.")
    code = _DLPACK_CODES[dtype.name.rstrip("0123456789")]
    extents = {f"{name}.{axis}": extent for axis, extent in enumerate(shape)}
    return {f"{name}.code": code, f"{name}.bits": 8 * dtype.size_bytes, **extents}


def read(launch: Launch, name: str) -> TensorType:
    spec = launch.spec
    if not {f"{name}.code", f"{name}.bits"} <= spec.keys():
        raise TaskFailedError(Status.INVALID, f"'{launch.entry}' is called as TVM's, but isn't from a .tar of TVM's.")
    axes = itertools.takewhile(spec.__contains__, (f"{name}.{axis}" for axis in itertools.count()))
    return TensorType(int(spec[f"{name}.code"]), int(spec[f"{name}.bits"]), tuple(int(spec[key]) for key in axes))
