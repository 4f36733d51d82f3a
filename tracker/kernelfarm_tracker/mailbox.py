"""Hands items to one stream's handler, in batches."""

import asyncio
from typing import Generic, TypeVar

T = TypeVar("T")

# An item that isn't urgent, such as an acknowledgement, waits up to this long to be sent with an urgent one.
_LONGEST_DELAY_S = 2.0


class Mailbox(Generic[T]):
    def __init__(self) -> None:
        self._items: list[T] = []
        self._arrived = asyncio.Event()
        self._timers: list[asyncio.TimerHandle] = []

    def put(self, item: T, urgent: bool = True) -> None:
        self._items.append(item)
        if urgent:
            self._arrived.set()
        elif len(self._items) == 1:
            self._wake_after(_LONGEST_DELAY_S)

    def wake(self) -> None:
        self._arrived.set()

    async def take(self, timeout_s: float | None = None) -> list[T]:
        """Wait for an item, and return all that have arrived. After the timeout or wake(), there may be none."""
        if timeout_s is not None:
            self._wake_after(timeout_s)
        try:
            await self._arrived.wait()
        finally:
            while self._timers:
                self._timers.pop().cancel()
        self._arrived.clear()
        items, self._items = self._items, []
        return items

    def _wake_after(self, seconds: float) -> None:
        self._timers.append(asyncio.get_running_loop().call_later(seconds, self._arrived.set))
