"""Gives Triton's interpreter the common functions of libdevice, by way of torch's."""

import functools
import importlib
import inspect
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

_MODULES = ("triton.language.extra.libdevice", "triton.language.extra.cuda.libdevice")
_OF_THE_SAME_NAME = (
    *("abs", "floor", "ceil", "trunc", "sqrt", "rsqrt", "pow", "fmod", "hypot", "copysign", "nextafter"),
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "erf", "erfc", "erfinv", "lgamma"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    *("isnan", "isinf", "signbit"),
)
_RENAMED = {
    **{f"fast_{name}f": name for name in ("sin", "cos", "tan", "tanh", "exp", "log", "log2", "log10", "pow")},
    "rint": "round",
    "nearbyint": "round",
    "finitef": "isfinite",
    "isfinited": "isfinite",
    "fast_dividef": "div",
    "div_rn": "div",
    "mul_rn": "mul",
    "add_rn": "add",
    "sub_rn": "sub",
    "sqrt_rn": "sqrt",
    "rsqrt_rn": "rsqrt",
    "rcp_rn": "reciprocal",
}


def complete_libdevice(interpreter: Any) -> None:
    torch = sys.modules["torch"]
    functions = {name: getattr(torch, _RENAMED.get(name, name)) for name in (*_OF_THE_SAME_NAME, *_RENAMED)}
    # C rounds a half away from zero, where torch rounds it to even.
    functions["round"] = lambda x: torch.where((x - x.trunc()).abs() == 0.5, x.trunc() + x.sign(), x.round())
    functions["llrint"] = lambda x: x.round().long()
    functions["fma"] = lambda a, b, c: (a.double() * b + c).to(a.dtype)
    for module in map(importlib.import_module, _MODULES):
        for name, _ in inspect.getmembers(module, inspect.isfunction):
            setattr(module, name, functools.partial(_call, interpreter, name, functions.get(name)))


def _call(interpreter: Any, name: str, function: Callable[..., Any] | None, *arguments: Any) -> Any:
    if function is None:
        raise NotImplementedError(f"libdevice.{name} can't be interpreted. `kfarm build` can still compile it.")
    torch, language = sys.modules["torch"], interpreter.tl
    tensors = list(map(interpreter.interpreter_semantic.to_tensor, arguments))
    if narrow := [each.dtype for each in tensors if each.dtype.is_floating() and each.dtype.primitive_bitwidth < 32]:
        raise TypeError(f"libdevice.{name} takes no {narrow[0]}. Convert that to float32 first.")
    values = function(*(torch.tensor(each.handle.data) for each in tensors)).numpy()
    kind = language.int1 if values.dtype == bool else getattr(language, values.dtype.name)
    shape = list(np.broadcast_shapes(*(tuple(map(int, each.shape)) for each in tensors)))
    return language.tensor(interpreter.TensorHandle(values, kind), language.block_type(kind, shape) if shape else kind)
