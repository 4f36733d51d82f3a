"""Calls to a job's children, under one time limit, with each way of failing put into the user's terms."""

import asyncio
import dataclasses
import time
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from kernelfarm.model.job import Argument
from kernelfarm.model.result import Status, TaskFailedError
from kernelfarm.worker.children import Child, ChildError
from kernelfarm.worker.link import SetPhase
from kernelfarm_device_server.exchange import Exchange, GuardedSpan, describe_overrun

QUOTED_LINES = 20
_LOOK_EVERY_S = 0.25


class Call(NamedTuple):
    child: Child
    phase: str
    method: str
    arguments: tuple[object, ...] = ()
    returns: type | None = None


@dataclasses.dataclass
class TimedCalls:
    limit_s: float
    runner: Child
    exchange: Exchange
    set_phase: SetPhase

    spent_s: float = 0.0
    # The buffers that have guard pages.
    guarded: list[tuple[Argument, GuardedSpan]] = dataclasses.field(default_factory=list)
    # For a call that goes through several phases: it says which one failed.
    locate: Callable[[], str] | None = None
    _next_look: asyncio.TimerHandle | None = None

    async def ask(self, call: Call) -> Any:
        return await self._within_limit(call, call.child.call(call.method, *call.arguments, returns=call.returns))

    async def send(self, call: Call) -> None:
        await self._within_limit(call, call.child.send(call.method, *call.arguments))

    async def answer(self, call: Call) -> Any:
        return await self._within_limit(call, call.child.answer(call.returns))

    async def _within_limit(self, call: Call, waiting: Awaitable[Any]) -> Any:
        self.set_phase(call.phase)
        limit_s, start = self.limit_s, time.monotonic()
        if self.locate:
            self._look_later(call)
        try:
            async with asyncio.timeout(limit_s - self.spent_s):
                return await waiting
        except TimeoutError:
            phase = self._phase(call)
            message = f"the job reached its limit of {limit_s:g} s during {phase}. Unless it is stuck, raise --timeout."
            raise TaskFailedError(Status.TIMEOUT, message + quote(call.child.take_output())) from None
        except TaskFailedError as failure:
            if failure.status == Status.CRASHED:
                raise TaskFailedError(failure.status, f"during {self._phase(call)}, {failure.message}") from None
            raise
        except ChildError as error:
            raise self._explain(error, call.child, self._phase(call)) from None
        finally:
            self.spent_s += time.monotonic() - start
            if self._next_look:
                self._next_look.cancel()

    def _look_later(self, call: Call) -> None:
        def look() -> None:
            self.set_phase(self._phase(call))
            self._look_later(call)

        self._next_look = asyncio.get_running_loop().call_later(_LOOK_EVERY_S, look)

    def _phase(self, call: Call) -> str:
        return self.locate() if self.locate else call.phase

    def _explain(self, error: ChildError, child: Child, phase: str) -> TaskFailedError:
        if error.orphaned:
            return TaskFailedError(Status.LOST, f"during {phase}, the process {error}")
        address = self.exchange.fault_address()
        for buffer, span in self.guarded:
            if span.lowest <= address < span.highest:
                overrun = describe_overrun("read or wrote", buffer, address - span.start)
                return TaskFailedError(Status.MEMORY_ERROR, f"during {phase}, {overrun}")
        who = "the kernel's process" if child is self.runner else "the checker's process"
        where = f" at the address {address:#x}" * bool(address)
        return TaskFailedError(Status.CRASHED, f"during {phase}, {who} {error}{where}.{quote(error.output)}")


def quote(output: str) -> str:
    return "\n".join([" Its last output:", *output.splitlines()[-QUOTED_LINES:]]) if output else ""
