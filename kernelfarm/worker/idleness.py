"""Drains a worker that has had no task for a while, so that its allocation is given back."""

import asyncio
import logging

from kernelfarm.model.tasks import BuildTask, JobTask, Outcome
from kernelfarm.worker.link import Handler, SetPhase

log = logging.getLogger(__name__)


class IdleTimer:
    """It runs from when it is made, whether or not the tracker can be reached."""

    def __init__(self, patience_s: float | None, draining: asyncio.Event) -> None:
        self._patience_s, self._draining = patience_s, draining
        self._running = 0
        self._alarm = self._set_alarm()

    def watching(self, handler: Handler) -> Handler:
        async def watched(task: BuildTask | JobTask, set_phase: SetPhase) -> Outcome:
            self._running += 1
            if self._alarm:
                self._alarm.cancel()
            try:
                return await handler(task, set_phase)
            finally:
                self._running -= 1
                if not self._running:
                    self._alarm = self._set_alarm()

        return watched

    def _set_alarm(self) -> asyncio.TimerHandle | None:
        return asyncio.get_running_loop().call_later(self._patience_s, self._drain) if self._patience_s else None

    def _drain(self) -> None:
        if not self._draining.is_set():
            log.info("leaving, after %g s with no task", self._patience_s)
            self._draining.set()
