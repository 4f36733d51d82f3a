"""The measuring procedure for short jobs, several at a time.

Waking a process costs more than such a job's work. So the checker prepares all their inputs, the runner takes each
job through every step and keeps what each step left, and the checker then judges all that. The checks are the same.
"""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from kernelfarm.model.job import Job
from kernelfarm.model.result import Status, TaskFailedError
from kernelfarm.model.tasks import JobTask, Outcome
from kernelfarm.transport import wire
from kernelfarm.worker.children import Child
from kernelfarm.worker.link import SetPhase
from kernelfarm_device_server.calls import Call, TimedCalls
from kernelfarm_device_server.exchange import RESIDENT_BYTES, Exchange
from kernelfarm_device_server.group_layout import MOST_BUFFERS, Whereabouts, berths_of
from kernelfarm_device_server.phases import AFTER_SAMPLING, ON_FRESH_INPUTS, Phase

# With more, a wrong kernel would waste more time before its check than the grouping saves.
MOST_SAMPLES = 100
MOST_BUFFER_BYTES = 256 << 10
# Several jobs that take this long are tried again one by one, each under its own timeout.
_PATIENCE_S = 1.0
_CONTEXTS = ("", AFTER_SAMPLING, ON_FRESH_INPUTS)


def can_be_grouped(job: Job) -> bool:
    policy, buffers = job.policy, job.buffers
    is_brief = (
        policy.samples is not None and policy.warmup is not None and policy.samples + policy.warmup <= MOST_SAMPLES
    )
    is_small = len(buffers) <= MOST_BUFFERS and sum(buffer.size_bytes for buffer in buffers) <= MOST_BUFFER_BYTES
    return is_brief and is_small and not (policy.save or job.pairing or any(job.array_files()))


def take_group(tasks: Iterable[JobTask], most: int) -> list[JobTask]:
    """Return the first few, as long as they are alike and fit in the exchange together."""
    few = list(itertools.islice(tasks, most))
    alike = list(
        itertools.takewhile(
            lambda task: (task.user, task.job.policy) == (few[0].user, few[0].job.policy) and can_be_grouped(task.job),
            few,
        )
    )
    berths = berths_of(task.job for task in alike)
    return [task for task, berth in zip(alike, berths, strict=True) if berth.end <= RESIDENT_BYTES]


@dataclass
class Findings:
    # The first jobs', in order. The rest have yet to run.
    ended: list[Outcome | TaskFailedError] = dataclasses.field(default_factory=list)
    # The next one needs the procedure that goes step by step: it is slow, or prints, or may be reusing an answer.
    declined: bool = False
    # Something went wrong that can't be put down to one of several jobs. If their runner failed, it was in this one.
    is_unclear: bool = False
    suspect: tuple[int, TaskFailedError] | None = None


@dataclass
class GroupProcedure:
    tasks: Sequence[JobTask]
    binaries: dict[str, bytes]
    runner: Child
    checker: Child
    exchange: Exchange
    set_phase: SetPhase
    host_work: Callable[[], contextlib.AbstractAsyncContextManager[None]]

    async def run(self) -> Findings:
        """A fault leaves both children unsound, and nothing that they did after it is used."""
        limit_s, is_alone = self.tasks[0].job.policy.timeout_s, len(self.tasks) == 1
        self._calls = TimedCalls(
            limit_s if is_alone else min(limit_s, _PATIENCE_S), self.runner, self.exchange, self.set_phase
        )
        try:
            return await self._run()
        except TaskFailedError as failure:
            self.runner.sound = self.checker.sound = False
            at = self._whereabouts() if self._calls.locate else None
            is_crash = failure.status == Status.CRASHED
            if not is_alone:
                is_kernels = at and at.phase != Phase.LOADING and failure.status not in (Status.TIMEOUT, Status.LOST)
                return Findings(is_unclear=True, suspect=(at.job, failure) if at and is_kernels else None)
            # An earlier kernel may have damaged it.
            is_stale = is_crash and at and at.phase == Phase.LOADING and self.runner.uses
            return Findings(declined=True) if is_stale else Findings([failure])

    async def _run(self) -> Findings:
        runner, checker, calls = self.runner, self.checker, self._calls
        encoded, opening = list(map(wire.to_bytes, self.tasks)), Call(runner, Phase.LOADING, "greet")
        if not runner.uses:
            await calls.send(opening)
        async with self.host_work():
            warnings = await calls.ask(Call(checker, "init and expect", "begin_group", (encoded,)))
        calls.locate = self._locate
        if not runner.uses:
            await calls.answer(opening)
            runner.take_output()  # a driver's greetings
        arguments = encoded[: len(warnings)], self.binaries, calls.limit_s - calls.spent_s
        ran, declined, reusable = await calls.ask(Call(runner, "launching", "run_group", arguments))
        calls.locate = None
        runner.sound &= bool(reusable)
        if runner.take_output():
            runner.sound = False  # nothing has been checked
            return Findings(declined=len(self.tasks) == 1, is_unclear=len(self.tasks) > 1)
        async with self.host_work():
            fault = await calls.ask(Call(checker, "checking", "check_group", (len(ran),)))

        found, passed = Findings(declined=bool(declined) and not fault), fault[0] if fault else len(ran)
        for task, own, text in zip(self.tasks, warnings, ran[:passed], strict=False):
            outcome = wire.from_bytes(Outcome, bytes.fromhex(text))
            checked = any(each.expect for each in task.job.arguments)
            said = (*map(str, own), *outcome.warnings)
            found.ended.append(Outcome(checked=checked, warnings=said, timing=outcome.timing, lease=outcome.lease))
        if fault:
            runner.sound = checker.sound = False
            found.ended.append(TaskFailedError(Status(fault[2]), fault[3] + _CONTEXTS[fault[1]]))
        return found

    def _whereabouts(self) -> Whereabouts:
        return Whereabouts.read(self.exchange.first_page(), len(self.tasks))

    def _locate(self) -> str:
        at = self._whereabouts()
        self._calls.guarded = list(zip(self.tasks[at.job].job.buffers, at.spans, strict=False))
        return at.phase
