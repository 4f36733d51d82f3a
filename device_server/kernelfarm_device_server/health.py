"""The canary: a trivial kernel that a device must run before it gets jobs, and go on running."""

import asyncio
import contextlib
import dataclasses
import logging
from collections.abc import Awaitable, Callable

from kernelfarm.model.device import DeviceKind, DeviceState
from kernelfarm.model.result import Status, TaskFailedError
from kernelfarm.model.tasks import Offer, Outcome
from kernelfarm.worker.context import WorkerContext
from kernelfarm_device_server.discovery import DriverError, ask
from kernelfarm_device_server.pace import Pace

log = logging.getLogger(__name__)

DEFAULT_EVERY_S = 300.0
# A withdrawn device is tried this soon, and then half as often each time.
_FIRST_RETRY_S = 2.0
# A witness is a job that has passed on a twin. It must fail this many times on end to count against this device, and
# this many witnesses must do so before the device is withdrawn.
WITNESS_RUNS, _WITNESSES = 3, 2


class Health:
    def __init__(self, context: WorkerContext, offer: Offer, every_s: float | None) -> None:
        self._context, self._every_s = context, every_s or DEFAULT_EVERY_S
        self.offer = offer
        self.on_change: Callable[[], None] = lambda: None
        # Ends the idle processes that have the device open.
        self.retire_runners: Callable[[], Awaitable[None]] | None = None
        self._news = asyncio.Event()
        # For each witness against it, a way to run that again.
        self._witnesses: list[Callable[[], Awaitable[Outcome]]] = []
        # What its canary, or its host, was last found to have wrong with it.
        self._fault: str | None = None
        self.pace = Pace(self._time_canary, self._every_s, self._publish)

    @property
    def problem(self) -> str | None:
        return self.offer.device.problem

    def note_success(self) -> None:
        """A job that passed is as good as a canary."""
        self._news.set()

    def withdraw(self, problem: str) -> None:
        """It comes back when it passes its canary."""
        self._fault = problem
        self._publish()

    async def hear_witness(self, run: Callable[[], Awaitable[Outcome]]) -> Outcome:
        """Return the first outcome that is ok, or else the last."""
        for _ in range(WITNESS_RUNS):
            if (outcome := await run()).status in (Status.OK, Status.LOST):
                return outcome
        self._witnesses = [run, *self._witnesses][:_WITNESSES]
        self._publish()
        return outcome

    async def examine(self, *, restoring: bool = False) -> None:
        """Run the canary. The caller has the host's lock on the device."""
        device, context = self.offer.device, self._context
        undying = filter(None, (forks.find_problem() for forks in context.fork_servers))
        problem = context.folder.find_problem(restoring=restoring) or next(undying, None)
        await self.free_card()
        try:
            if not problem:
                await ask(context, device.backend, "try_out", device)
        except DriverError as error:
            problem = f"it failed a trivial kernel: {error}"
        self._fault = problem
        self._publish()

    async def _time_canary(self) -> float | None:
        with contextlib.suppress(TaskFailedError, DriverError, OSError):  # examine() is what finds such faults
            async with self._context.locks.hold(self.offer.units, exclusive=True):
                await self.free_card()
                return float(await ask(self._context, self.offer.device.backend, "time_canary", self.offer.device))
        return None

    async def free_card(self) -> None:
        """Whatever the survey found, since a card can be limited to one process while it is being served."""
        if self.retire_runners and self.offer.device.kind == DeviceKind.GPU:
            await self.retire_runners()

    @property
    def _accusation(self) -> str | None:
        return "it fails jobs that pass on another device of its model" if len(self._witnesses) >= _WITNESSES else None

    async def _hear_witnesses_again(self) -> None:
        """One that passes is dropped, and so is one that can no longer be run, such as for want of its files."""
        for run in list(self._witnesses):
            with contextlib.suppress(TaskFailedError):
                if any([(await run()).status not in (Status.OK, Status.LOST) for _ in range(WITNESS_RUNS)]):
                    return
            self._witnesses = [each for each in self._witnesses if each is not run]

    def _publish(self) -> None:
        problem, was = self._fault or self._accusation or self.pace.problem, self.offer
        state = DeviceState.WITHDRAWN if problem else DeviceState.IDLE
        device = dataclasses.replace(was.device, state=state, problem=problem)
        self.offer = dataclasses.replace(was, device=device, canary_s=self.pace.latest_s)
        if problem != was.device.problem:
            log.warning("%s is %s", device.id, f"withdrawn, as {problem}" if problem else "back")
            self._news.set()
        if self.offer != was:
            self.on_change()

    async def lock_and_examine(self, *, restoring: bool = False) -> None:
        # On the host's cores a canary is just more load, like a build. A long wait for them says nothing of health.
        with contextlib.suppress(TaskFailedError):
            async with self._context.locks.hold(self.offer.units, exclusive=self.offer.device.kind == DeviceKind.GPU):
                await self.examine(restoring=restoring)

    async def watch(self) -> None:
        retry_s = _FIRST_RETRY_S
        while True:
            self._news.clear()
            try:
                async with asyncio.timeout(min(retry_s, self._every_s) if self.problem else self._every_s):
                    await self._news.wait()
            except TimeoutError:
                try:
                    if self._accusation:
                        await self._hear_witnesses_again()
                    await self.lock_and_examine(restoring=True)
                except Exception as error:
                    log.error("the canary of %s couldn't be run: %r", self.offer.device.id, error)
            retry_s = min(2 * retry_s, self._every_s) if self.problem and not self._news.is_set() else _FIRST_RETRY_S
