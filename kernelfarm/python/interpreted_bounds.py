"""Holds the loads and stores of an interpreted Triton kernel to the tensors that its launch was given."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kernelfarm.python.errors import OutOfBoundsError
from kernelfarm.python.patching import around

# Each of the builder's methods, with its verb and the positions of its pointers and of its mask.
_ACCESSES = {
    "create_masked_load": ("reads", 0, 1),
    "create_masked_store": ("writes", 0, 2),
    "create_atomic_rmw": ("writes", 1, 3),
    "create_atomic_cas": ("writes", 0, None),
}


class Bounds:
    def __init__(self, interpreter: Any) -> None:
        self._interpreter = interpreter
        # The first and last address of each argument's storage, and its name. Empty once they can't be known.
        self._spans: list[tuple[int, int, str]] = []

    def install(self) -> None:
        builder, executor = self._interpreter.InterpreterBuilder, self._interpreter.GridExecutor
        executor._init_args_hst = around(executor._init_args_hst, self._begin_launch)
        for name, access in _ACCESSES.items():
            setattr(builder, name, around(getattr(builder, name), self._checking(*access)))
        for name in ("create_int_to_ptr", "create_bitcast"):
            setattr(builder, name, around(getattr(builder, name), self._cast))

    def _begin_launch(self, executor: Any, to_host: Callable[..., Any], *given: Any) -> Any:
        by_position, by_name = to_host(executor, *given)
        named = dict(zip(executor.arg_names, by_position, strict=False)) | by_name
        storages = [(name, each) for name, value in named.items() for each in _storages_in(value)]
        self._spans = [(each.data_ptr(), each.data_ptr() + each.nbytes() - 1, name) for name, each in storages]
        return by_position, by_name

    def _cast(self, builder: Any, cast: Callable[..., Any], source: Any, kind: Any) -> Any:
        """A pointer that is made from an integer, as in a grouped matmul, may be into any tensor at all."""
        if kind.scalar.is_ptr() and not source.dtype.scalar.is_ptr():
            self._spans = []
        return cast(builder, source, kind)

    def _checking(self, verb: str, pointers_at: int, mask_at: int | None) -> Callable[..., Any]:
        def access(builder: Any, perform: Callable[..., Any], *arguments: Any) -> Any:
            addresses = arguments[pointers_at].data
            mask = True if mask_at is None else arguments[mask_at].data.astype(bool)
            strays = addresses[np.broadcast_to(mask, addresses.shape)]
            for first, last, _ in self._spans:
                strays = strays[(strays < first) | (strays > last)]
            if self._spans and strays.size:
                raise OutOfBoundsError(f"the kernel {verb} {self._place_of(int(strays.min()))}. Check its mask.")
            return perform(builder, *arguments)

        return access

    def _place_of(self, address: int) -> str:
        first, last, name = min(self._spans, key=lambda span: max(span[0] - address, address - span[1]))
        if address < first:
            return f"{first - address} bytes before '{name}'"
        return f"past the end of '{name}', at byte {address - first} of its {last + 1 - first}"


def _storages_in(argument: Any) -> Iterator[Any]:
    """A descriptor, and a tensor that Triton has reinterpreted, each have the real one as their base."""
    if isinstance(argument, tuple):
        for each in argument:
            yield from _storages_in(each)
    elif hasattr(argument, "untyped_storage"):
        yield argument.untyped_storage()
    elif hasattr(argument, "base"):
        yield from _storages_in(argument.base)
