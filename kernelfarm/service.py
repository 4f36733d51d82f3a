"""How a service runs: it logs to standard error, and stops cleanly on SIGINT or SIGTERM."""

import asyncio
import contextlib
import signal
from collections.abc import Callable, Coroutine
from typing import Any

from kernelfarm.logs import start_logging


def run_until_drained(start: Callable[[asyncio.Event], Coroutine[Any, Any, None]]) -> None:
    """The first SIGTERM sets the event, and the service is to end when it has finished its work."""
    draining = asyncio.Event()
    run_until_signalled(start(draining), draining)


def run_until_signalled(service: Coroutine[Any, Any, None], draining: asyncio.Event | None = None) -> None:
    start_logging()

    async def main() -> None:
        task = asyncio.create_task(service)

        def stop(number: int) -> None:
            if number == signal.SIGTERM and draining and not draining.is_set():
                draining.set()
            elif not task.cancelling():  # a second cancellation would cut the clean-up short
                task.cancel()

        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop, number)
        with contextlib.suppress(asyncio.CancelledError):
            await task

    asyncio.run(main())
