"""The object that a runner process hosts. It runs kernels, and never sees an expected value."""

import dataclasses
import os
import signal

import numpy as np

from kernelfarm.model.device import Device
from kernelfarm.model.job import Job
from kernelfarm.model.tasks import Entry, JobTask, Outcome
from kernelfarm.transport import wire
from kernelfarm.worker.child_side import has_children
from kernelfarm_device_server.exchange import Exchange, GuardedSpan, Layout
from kernelfarm_device_server.measuring.group_run import GroupRun
from kernelfarm_device_server.measuring.resident import OpenDevice, Resident
from kernelfarm_device_server.measuring.stopwatch import Stopwatch


class Runner:
    """For a job: load, launch_first, sample, launch_fresh, unload; or run_group. Outputs are left in the exchange."""

    def __init__(self, device: Device, exchange: int) -> None:
        self._device, self._exchange = OpenDevice(device), Exchange(exchange)
        self._session = self._device.session
        self._settings = _process_settings()

    def load(self, job: Job, entries: list[Entry], binaries: dict[str, bytes]) -> dict[str, GuardedSpan]:
        """Return the addresses of the buffers that have guard pages."""
        layout = Layout(job.buffers)
        self._memory = np.frombuffer(self._exchange.map(layout), np.uint8)
        self._session.report_faults_at(self._memory.ctypes.data)
        self._policy = job.policy
        self._resident = Resident(self._device, job, entries, binaries, self._memory, layout, Stopwatch())
        return self._resident.spans

    def launch_first(self) -> None:
        self._resident.launch_first()
        self._resident.read_back()

    def launch_fresh(self, also_stale: bool) -> tuple[float, float]:
        seconds = self._resident.launch_fresh(also_stale)
        self._resident.read_back()
        return seconds

    def sample(self, spare_s: float) -> Outcome:
        self._device.watch.begin()
        with self._session.working():
            timing, warnings = self._resident.job.measure(self._policy, spare_s, self._resident.first_launch_s)
        seen = self._device.watch.end()
        self._resident.read_back()
        return Outcome(
            timing=dataclasses.replace(timing, conditions=seen.conditions), warnings=(*warnings, *seen.warnings)
        )

    def unload(self) -> bool:
        """Return whether this process is fit for another job."""
        if reusable := self._release():
            del self._resident, self._memory
        return reusable

    def greet(self) -> None:
        """A process's first call opens its device."""

    def run_group(self, tasks: list[bytes], binaries: dict[str, bytes], spare_s: float) -> tuple[list[str], bool, bool]:
        """Return the first jobs' outcomes, whether the next is declined, and whether this process is still fit."""
        # It is kept, since a kernel that has made this process unfit may have left a thread running.
        self._group = group = GroupRun(self._device, self._exchange, binaries, self._release)
        outcomes = group.run([wire.from_bytes(JobTask, each) for each in tasks], spare_s)
        return [wire.to_bytes(outcome).hex() for outcome in outcomes], group.declined, group.reusable

    def _release(self) -> bool:
        return self._session.release() and _process_settings() == self._settings and not has_children()


def _process_settings() -> tuple[object, ...]:
    """What a kernel can change that would slow or kill a later one."""
    timers = [signal.getitimer(which) for which in (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF)]
    return os.sched_getaffinity(0), os.sched_getscheduler(0), os.getpriority(os.PRIO_PROCESS, 0), timers
