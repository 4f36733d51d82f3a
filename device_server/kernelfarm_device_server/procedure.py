"""The measuring procedure for one job, as the server's main process conducts it between two children."""

import contextlib
import dataclasses
from collections.abc import Callable
from pathlib import Path

from kernelfarm.model.result import Status, TaskFailedError
from kernelfarm.model.tasks import JobTask, Outcome
from kernelfarm.worker.children import Child
from kernelfarm.worker.link import SetPhase
from kernelfarm_device_server.calls import Call, TimedCalls, quote
from kernelfarm_device_server.exchange import Exchange, GuardedSpan
from kernelfarm_device_server.measuring.sampling import SHORT_S, seems_reused
from kernelfarm_device_server.phases import AFTER_SAMPLING, ON_FRESH_INPUTS, Phase

FRESH_DRAWS = 3
# The last steps repeat the first ones, and may take this much longer.
RESERVE_RATIO = 2.0


class StaleRunnerError(Exception):
    """A runner that had served other jobs died before this one was launched."""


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

    def __post_init__(self) -> None:
        self.calls = TimedCalls(self.task.job.policy.timeout_s, self.runner, self.exchange, self.set_phase)

    async def run(self) -> Outcome:
        job = self.task.job
        warnings = await self._prepare()
        self.runner.take_output()  # a driver's greetings
        await self.calls.ask(Call(self.runner, Phase.FIRST_LAUNCH, "launch_first"))
        await self._check("check", "")

        spare_s = job.policy.timeout_s - (1 + RESERVE_RATIO) * self.calls.spent_s
        sample = Call(self.runner, Phase.SAMPLING, "sample", (spare_s,), Outcome)
        outcome: Outcome = await self.calls.ask(sample)
        assert outcome.timing
        warnings += outcome.warnings + await self._try_fresh_inputs(outcome.timing.median_s)

        unload = Call(self.runner, Phase.UNLOADING, "unload")
        await self.calls.send(unload)
        await self._check("check_and_end", ON_FRESH_INPUTS)
        self.runner.sound &= await self.calls.answer(unload)
        if printed := self.runner.take_output():
            warnings += (f"the kernel prints, which is timed too.{quote(printed)}",)
        checked = any(buffer.expect for buffer in job.buffers)
        return dataclasses.replace(outcome, checked=checked, warnings=warnings)

    async def _prepare(self) -> tuple[str, ...]:
        task = self.task
        load = Call(self.runner, Phase.LOADING, "load", (task.job, task.entries, self.binaries))
        await self.calls.send(load)
        async with self.host_work():
            warnings = await self.calls.ask(
                Call(self.checker, "init and expect", "begin", (task.job, self.checker.folders.given, self.save_to))
            )
        try:
            spans = await self.calls.answer(load)
        except TaskFailedError as failure:
            if failure.status == Status.CRASHED and self.runner.uses:
                raise StaleRunnerError from None
            raise
        self.calls.guarded = [(each, GuardedSpan(*spans[each.name])) for each in task.job.buffers if each.name in spans]
        return tuple(map(str, warnings))

    async def _try_fresh_inputs(self, median_s: float) -> tuple[str, ...]:
        """Check the launches so far, and leave one on fresh inputs to be checked."""
        fastest_s = float("inf")
        for draw in range(FRESH_DRAWS):
            before_s = self.calls.spent_s
            await self._check("check_and_redraw", ON_FRESH_INPUTS if draw else AFTER_SAMPLING)
            launch = Call(self.runner, Phase.FRESH_LAUNCH, "launch_fresh", (median_s < SHORT_S,))
            stale_s, fresh_s = await self.calls.ask(launch)
            fastest_s = min(fastest_s, fresh_s)
            if not seems_reused(fastest_s, median_s, stale_s):
                return ()
            if self.calls.spent_s + RESERVE_RATIO * (self.calls.spent_s - before_s) > self.task.job.policy.timeout_s:
                break
        return (f"a launch on fresh inputs took {fastest_s / median_s:.0f} times the median: is an answer reused?",)

    async def _check(self, method: str, context: str) -> None:
        try:
            async with self.host_work():
                await self.calls.ask(Call(self.checker, "checking", method))
        except TaskFailedError as failure:
            if failure.status in (Status.WRONG_ANSWER, Status.MEMORY_ERROR):
                raise TaskFailedError(
                    failure.status, failure.message + context + quote(self.runner.take_output())
                ) from None
            raise
