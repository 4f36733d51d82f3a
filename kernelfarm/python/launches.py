"""A manifest's Python launches, each with its arguments ready."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelfarm.arrays.numpy_types import numpy_dtype
from kernelfarm.model.job import Argument, DefineValue, Launch, Role
from kernelfarm.model.result import Status, TaskFailedError
from kernelfarm.python import calls
from kernelfarm.python.errors import Blame
from kernelfarm.python.sources import Sources


@dataclass
class BoundCall:
    call: Callable[[], Any]
    blame: Blame
    # What it last returned.
    result: Any = None

    def output(self, position: int) -> Any:
        return list(calls.outputs_in(self.result))[position][1]


def scalar_of(argument: Argument) -> Any:
    """Return it as Python's own number. A struct or a vector stays NumPy's."""
    if argument.role == Role.LOCAL:
        raise TaskFailedError(Status.INVALID, f"'{argument.name}' is local memory, which Python can't be passed.")
    if argument.dtype.name == "bfloat16":  # the environment may have no ml_dtypes
        return np.frombuffer(bytes(2) + argument.value, np.float32).item()
    value = np.frombuffer(argument.value, numpy_dtype(argument.dtype))[0]
    return value if argument.dtype.members else value.item()


def bind_launches(
    launches: Sequence[Launch],
    functions: Sequence[Callable[..., Any]],
    values: Mapping[str, Any],
    sizes: Mapping[str, int],
    defines: Mapping[str, DefineValue],
    sources: Sources,
) -> list[BoundCall]:
    """A buffer that an earlier launch has returned is passed on as that tensor, so no copy is timed."""
    bound, returned = list[BoundCall](), dict[str, Callable[[], Any]]()
    for launch, function in zip(launches, functions, strict=True):
        if hasattr(function, "warmup") and hasattr(function, "__getitem__"):
            said = f"'{launch.entry}' is a Triton kernel. Name a function that launches it, with its grid."
            raise TaskFailedError(Status.INVALID, said)
        keywords = calls.keywords_for(function, launch.entry, len(launch.args), (), {**sizes, **defines}, defines)
        call = functools.partial(function, *(values[name] for name in launch.args), **keywords)
        if passed_on := {at: returned[name] for at, name in enumerate(launch.args) if name in returned}:
            call = functools.partial(_call_with, call, passed_on)
        bound.append(BoundCall(call, sources.blaming("the kernel", Status.CRASHED)))
        returned |= {name: functools.partial(bound[-1].output, at) for at, name in enumerate(launch.returns)}
    return bound


def _call_with(call: "functools.partial[Any]", passed_on: Mapping[int, Callable[[], Any]]) -> Any:
    return call.func(*(passed_on[at]() if at in passed_on else it for at, it in enumerate(call.args)), **call.keywords)
