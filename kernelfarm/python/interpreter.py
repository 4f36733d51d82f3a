"""Fills the gaps in Triton's interpreter that would make a right kernel fail, or a wrong one pass."""

import importlib
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from kernelfarm.python.interpreted_bounds import Bounds
from kernelfarm.python.interpreted_libdevice import complete_libdevice
from kernelfarm.python.patching import around

# A plausible figure, for a launcher that sizes its grid by occupancy.
_REGISTERS = 32
_COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)


def complete_interpreter() -> None:
    if "triton" not in sys.modules:
        return
    interpreter: Any = importlib.import_module("triton.runtime.interpreter")
    interpreter.InterpretedFunction.warmup = lambda function, *_, **__: _Warmed(function)
    interpreter._patch_lang_tensor = around(interpreter._patch_lang_tensor, _with_index)
    _Bfloat16(interpreter).install()
    Bounds(interpreter).install()
    complete_libdevice(interpreter)


def _with_index(tensor: Any, patch: Callable[..., None], *scope: Any) -> None:
    """Older releases make a loop's bound with int() of an array of one element, which NumPy 2.4 refuses."""
    patch(tensor, *scope)
    tensor.__index__ = lambda scalar: int(scalar.handle.data.item())


class _Warmed:
    """What a launcher expects of warmup(), which is a compiled kernel."""

    n_regs, n_spills, metadata = _REGISTERS, 0, types.SimpleNamespace(shared=1)

    def __init__(self, function: Any) -> None:
        self._function = function

    def _init_handles(self) -> None:
        pass

    def __getitem__(self, grid: Any) -> Any:
        return self._function[grid]


class _Bfloat16:
    """The interpreter holds a bfloat16 as a uint16, and computes on those bits as integers. This goes by float32."""

    def __init__(self, interpreter: Any) -> None:
        self._interpreter, self._language = interpreter, importlib.import_module("triton.language")

    def install(self) -> None:
        builder, reductions = self._interpreter.InterpreterBuilder, self._interpreter.ReduceOps
        for name in ("binary_op", "ternary_op", "unary_op", "create_fma", "create_dot"):
            setattr(builder, name, around(getattr(builder, name), self._operate))
        builder.cast_impl, reductions.sum = around(builder.cast_impl, self._cast), around(reductions.sum, self._sum)

    def _is_bfloat16(self, handle: Any) -> bool:
        return isinstance(handle, self._interpreter.TensorHandle) and handle.dtype.scalar == self._language.bfloat16

    def _widened(self, handle: Any) -> Any:
        if not self._is_bfloat16(handle):
            return handle
        values = (handle.data.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
        return self._interpreter.TensorHandle(values, self._language.float32)

    def _rounded(self, handle: Any) -> Any:
        values = np.array(handle.data, np.float32, ndmin=1)
        bits = values.view(np.uint32)
        nearest = np.where(np.isnan(values), 0x7FC0, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)
        return self._interpreter.TensorHandle(nearest.astype(np.uint16), self._language.bfloat16)

    def _operate(self, builder: Any, operate: Callable[..., Any], *arguments: Any) -> Any:
        result = operate(builder, *map(self._widened, arguments))
        # The last operand has the result's type, even in a dot product, where it is the accumulator.
        last = next(each for each in reversed(arguments) if isinstance(each, self._interpreter.TensorHandle))
        is_comparison = any(each is compare for each in arguments for compare in _COMPARISONS)
        return self._rounded(result) if self._is_bfloat16(last) and not is_comparison else result

    def _cast(self, builder: Any, cast: Callable[..., Any], source: Any, kind: Any) -> Any:
        wide = self._widened(source)
        return self._rounded(wide) if kind.scalar == self._language.bfloat16 else cast(builder, wide, kind)

    def _sum(self, reductions: Any, add_up: Callable[..., Any], tensor: Any) -> Any:
        if not self._is_bfloat16(tensor.handle):
            return add_up(reductions, tensor)
        return add_up(reductions, tensor.to(self._language.float32)).to(self._language.bfloat16)
