"""The object that a checker process hosts."""

import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from kernelfarm.model.job import Job
from kernelfarm.model.result import TaskFailedError
from kernelfarm.model.tasks import JobTask
from kernelfarm.transport import wire
from kernelfarm_device_server.checking.examination import Examination
from kernelfarm_device_server.exchange import Exchange, Layout
from kernelfarm_device_server.group_layout import GROUP_S, Berth, berths_of


class Checker:
    """For a job: begin, then check after each of the runner's steps. For a group: begin_group, then check_group."""

    def __init__(self, exchange: int) -> None:
        self._exchange = Exchange(exchange)
        self._group: list[tuple[Berth, Examination, Examination]] = []

    def begin(self, job: Job, blobs: Path, save_to: Path | None) -> list[str]:
        """Make the first inputs, and return any warnings about them."""
        layout = Layout(job.buffers)
        self._examination = Examination(
            job, np.frombuffer(self._exchange.map(layout), np.uint8), layout, blobs, save_to
        )
        return self._examination.warnings

    def check(self) -> None:
        self._examination.check()

    def check_and_redraw(self) -> None:
        self.check()
        self._examination.redraw()

    def check_and_end(self) -> None:
        self.check()
        del self._examination

    def begin_group(self, tasks: Sequence[bytes]) -> list[list[str]]:
        """Make both draws for the first jobs, up to one that is slow or fails. Return each one's warnings."""
        jobs, end = [wire.from_bytes(JobTask, each).job for each in tasks], time.monotonic() + GROUP_S
        memory, self._group = np.frombuffer(self._exchange.resident, np.uint8), []
        for job, berth in zip(jobs, berths_of(jobs), strict=True):
            try:
                first, fresh = (
                    Examination(job, memory[berth.part(number)], berth.layout, draw=draw)
                    for number, draw in ((berth.FIRST, 0), (berth.FRESH, 1))
                )
            except TaskFailedError:
                if not self._group:
                    raise
                break
            memory[berth.part(berth.SAMPLED)] = memory[berth.part(berth.FIRST)]
            self._group.append((berth, first, fresh))
            if time.monotonic() > end:
                break
        return [first.warnings for _, first, _ in self._group]

    def check_group(self, count: int) -> tuple[int, int, str, str] | None:
        """Return the first fault of that many jobs: which job, which of its parts, the status and the message."""
        memory = np.frombuffer(self._exchange.resident, np.uint8)
        for number, (berth, first, fresh) in enumerate(self._group[:count]):
            checked, sampled, part = memory[berth.part(berth.FIRST)], memory[berth.part(berth.SAMPLED)], berth.FIRST
            try:
                first.check()
                if not np.array_equal(checked.view(np.uint64), sampled.view(np.uint64)):
                    checked[:], part = sampled, berth.SAMPLED
                    first.check()
                part = berth.FRESH
                fresh.check()
            except TaskFailedError as failure:
                return number, part, failure.status, failure.message
        return None
