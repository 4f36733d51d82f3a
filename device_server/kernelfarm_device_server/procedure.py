"""The measuring procedure for one job, as the server's main process conducts it between two children."""

import asyncio
import contextlib
import dataclasses
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, NamedTuple

from kernelfarm.model.result import Status, TaskFailedError
from kernelfarm.model.tasks import JobTask, Outcome
from kernelfarm.worker.children import Child, ChildError
from kernelfarm.worker.link import SetPhase
from kernelfarm_device_server.exchange import Exchange, GuardedSpan, describe_overrun

# A kernel is suspected of reusing answers if fresh inputs are this much slower, on each of a few draws.
FRESH_RATIO, FRESH_SLACK_S = 5.0, 20e-6
FRESH_DRAWS = 3
# A lone launch finds colder caches and sleeping threads. Under this median that matters, so the
# yardstick is another lone launch, on the old inputs.
SHORT_S = 1e-3
# The last steps repeat the first ones, and may take this much longer.
RESERVE_RATIO = 2.0
QUOTED_LINES = 20

_AFTER_SAMPLING = " The first launch was right; this is after repeating it."
_ON_FRESH_INPUTS = " Earlier launches were right; this one had fresh inputs and fresh poison."


class StaleRunnerError(Exception):
    """A runner that had served other jobs died before this one was launched."""


class Call(NamedTuple):
    child: Child
    phase: str
    method: str
    arguments: tuple[object, ...] = ()
    returns: type | None = None


@dataclasses.dataclass
class Procedure:
    """Each call wakes a process, which costs more than a small job's work. So there are few, some at once."""

    task: JobTask
    binaries: dict[str, bytes]
    runner: Child
    checker: Child
    exchange: Exchange
    save_to: Path | None
    set_phase: SetPhase
    # Held around the checker's work, which would disturb a timing on the host's cores.
    host_work: Callable[[], contextlib.AbstractAsyncContextManager[None]]

    spent_s: float = 0.0
    spans: dict[str, GuardedSpan] = dataclasses.field(default_factory=dict)

    async def run(self) -> Outcome:
        job = self.task.job
        warnings = await self._prepare()
        self.runner.take_output()  # a driver's greetings
        await self._ask(Call(self.runner, "the first launch", "launch_first"))
        await self._check("check", "")

        spare_s = job.policy.timeout_s - (1 + RESERVE_RATIO) * self.spent_s
        outcome: Outcome = await self._ask(Call(self.runner, "warm-up and sampling", "sample", (spare_s,), Outcome))
        assert outcome.timing
        warnings += outcome.warnings + await self._try_fresh_inputs(outcome.timing.median_s)

        unload = Call(self.runner, "unloading the kernel", "unload")
        await self._send(unload)
        await self._check("check_and_end", _ON_FRESH_INPUTS)
        self.runner.sound &= await self._answer(unload)
        if printed := self.runner.take_output():
            warnings += (f"the kernel prints, which is timed too.{_quote(printed)}",)
        checked = any(buffer.expect for buffer in job.buffers)
        return dataclasses.replace(outcome, checked=checked, warnings=warnings)

    async def _prepare(self) -> tuple[str, ...]:
        task = self.task
        load = Call(self.runner, "loading the kernel", "load", (task.job, task.entries, self.binaries))
        await self._send(load)
        async with self.host_work():
            warnings = await self._ask(
                Call(self.checker, "init and expect", "begin", (task.job, self.checker.folders.given, self.save_to))
            )
        try:
            self.spans = {name: GuardedSpan(*span) for name, span in (await self._answer(load)).items()}
        except TaskFailedError as failure:
            if failure.status == Status.CRASHED and self.runner.uses:
                raise StaleRunnerError from None
            raise
        return tuple(map(str, warnings))

    async def _try_fresh_inputs(self, median_s: float) -> tuple[str, ...]:
        """Check the launches so far, and leave one on fresh inputs to be checked."""
        fastest_s = float("inf")
        for draw in range(FRESH_DRAWS):
            before_s = self.spent_s
            await self._check("check_and_redraw", _ON_FRESH_INPUTS if draw else _AFTER_SAMPLING)
            launch = Call(self.runner, "the launch on fresh inputs", "launch_fresh", (median_s < SHORT_S,))
            stale_s, fresh_s = await self._ask(launch)
            fastest_s = min(fastest_s, fresh_s)
            if fastest_s <= FRESH_RATIO * max(median_s, stale_s) + FRESH_SLACK_S:
                return ()
            if self.spent_s + RESERVE_RATIO * (self.spent_s - before_s) > self.task.job.policy.timeout_s:
                break
        return (f"a launch on fresh inputs took {fastest_s / median_s:.0f} times the median: is an answer reused?",)

    async def _check(self, method: str, context: str) -> None:
        try:
            async with self.host_work():
                await self._ask(Call(self.checker, "checking", method))
        except TaskFailedError as failure:
            if failure.status in (Status.WRONG_ANSWER, Status.MEMORY_ERROR):
                raise TaskFailedError(
                    failure.status, failure.message + context + _quote(self.runner.take_output())
                ) from None
            raise

    async def _ask(self, call: Call) -> Any:
        return await self._within_limit(call, call.child.call(call.method, *call.arguments, returns=call.returns))

    async def _send(self, call: Call) -> None:
        await self._within_limit(call, call.child.send(call.method, *call.arguments))

    async def _answer(self, call: Call) -> Any:
        return await self._within_limit(call, call.child.answer(call.returns))

    async def _within_limit(self, call: Call, waiting: Awaitable[Any]) -> Any:
        self.set_phase(call.phase)
        limit_s, start = self.task.job.policy.timeout_s, time.monotonic()
        try:
            async with asyncio.timeout(limit_s - self.spent_s):
                return await waiting
        except TimeoutError:
            message = (
                f"the job reached its limit of {limit_s:g} s during {call.phase}. Unless it is stuck, raise --timeout."
            )
            raise TaskFailedError(Status.TIMEOUT, message + _quote(call.child.take_output())) from None
        except TaskFailedError as failure:
            if failure.status == Status.CRASHED:
                raise TaskFailedError(failure.status, f"during {call.phase}, {failure.message}") from None
            raise
        except ChildError as error:
            raise self._explain(error, call.child, call.phase) from None
        finally:
            self.spent_s += time.monotonic() - start

    def _explain(self, error: ChildError, child: Child, phase: str) -> TaskFailedError:
        if error.orphaned:
            return TaskFailedError(Status.LOST, f"during {phase}, the process {error}")
        address = self.exchange.fault_address()
        for buffer in self.task.job.buffers:
            span = self.spans.get(buffer.name)
            if span and span.lowest <= address < span.highest:
                overrun = describe_overrun("read or wrote", buffer, address - span.start)
                return TaskFailedError(Status.MEMORY_ERROR, f"during {phase}, {overrun}")
        who = "the kernel's process" if child is self.runner else "the checker's process"
        where = f" at the address {address:#x}" * bool(address)
        return TaskFailedError(Status.CRASHED, f"during {phase}, {who} {error}{where}.{_quote(error.output)}")


def _quote(output: str) -> str:
    return "\n".join([" Its last output:", *output.splitlines()[-QUOTED_LINES:]]) if output else ""
