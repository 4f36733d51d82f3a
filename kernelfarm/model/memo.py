"""The jobs of a sweep are mostly made of the same parts, so what follows from a part is worked out once."""

from collections.abc import Callable, Hashable, Sequence
from typing import Generic, TypeVar

T = TypeVar("T")


class Memo(Generic[T]):
    """It goes by the identity of parts that never change, which is far quicker than comparing them."""

    def __init__(self, most: int = 512) -> None:
        self._most = most
        self._known: dict[Hashable, tuple[T, Sequence[object]]] = {}

    def get(self, parts: Sequence[object], values: Hashable, make: Callable[[], T]) -> T:
        key = (values, *map(id, parts))
        if (found := self._known.get(key)) is None:
            if len(self._known) >= self._most:
                self._known.clear()
            found = self._known[key] = make(), parts  # the parts are kept, or their ids could be used again
        return found[0]
