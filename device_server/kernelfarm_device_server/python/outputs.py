"""What a Python kernel has returned, as the runner describes it and as it is held against what was expected."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kernelfarm.arrays.namespaces import dtype_name
from kernelfarm.model.result import Status, TaskFailedError
from kernelfarm.model.wording import count
from kernelfarm.python.calls import outputs_in
from kernelfarm.python.frameworks import tensor_types

MOST_OUTPUTS = 256


@dataclass(frozen=True, slots=True)
class Returned:
    label: str
    dtype: str
    shape: tuple[int, ...]
    size_bytes: int


def read_outputs(
    result: Any, whose: str, status: Status, gradients: Sequence[tuple[str, Any]] = (), *, is_trusted: bool = False
) -> list[tuple[Returned, Any]]:
    """A subclass of a tensor could put its work off until it is read, which is after it has been timed."""
    found = []
    for label, item in (*outputs_in(result), *gradients):
        if not isinstance(item, tensor_types()) or getattr(item.dtype, "kind", "f") in "OSUMm":
            what = f"an array of {item.dtype}" if isinstance(item, tensor_types()) else f"a {type(item).__name__}"
            raise TaskFailedError(status, f"{whose} returned {what} as '{label}', not a tensor or an array of numbers.")
        if type(item) not in tensor_types() and not is_trusted:
            raise TaskFailedError(
                status, f"{whose} returned a subclass, {type(item).__name__}, as '{label}'. Return a plain tensor."
            )
        if hasattr(item, "layout") and (item.layout != sys.modules["torch"].strided or item.is_meta or item.is_nested):
            raise TaskFailedError(status, f"{whose} returned '{label}' as a tensor that has no dense values.")
        found.append((Returned(label, dtype_name(item.dtype), tuple(item.shape), item.nbytes), item))
    if len(found) > MOST_OUTPUTS:
        raise TaskFailedError(status, f"{whose} returned {len(found)} outputs, and the limit is {MOST_OUTPUTS}.")
    return found


def require_alike(got: Sequence[Returned], wanted: Sequence[Returned], whose: str) -> None:
    """`whose` is what has the wanted ones, as in "the reference returns"."""
    if len(got) != len(wanted):
        said = f"the kernel returned {count(len(got), 'output')}, where {whose} {len(wanted)}."
        raise TaskFailedError(Status.WRONG_ANSWER, said)
    for own, other in zip(got, wanted, strict=True):
        if own.shape != other.shape:
            said = f"'{other.label}' has the shape {list(own.shape)}, where {whose} {list(other.shape)}."
        elif own.dtype != other.dtype:
            said = f"'{other.label}' has the dtype {own.dtype}, where {whose} {other.dtype}."
        elif "['" in own.label and "['" in other.label and own.label != other.label:
            said = f"the kernel returned {own.label}, where {whose} {other.label}."
        else:
            continue
        raise TaskFailedError(Status.WRONG_ANSWER, said)
