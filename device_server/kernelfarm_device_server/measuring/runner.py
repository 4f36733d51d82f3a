"""The object that a runner process hosts. It runs kernels, and never sees an expected value."""

import dataclasses
import os
import signal

import numpy as np

from kernelfarm.model.device import Device, DeviceKind
from kernelfarm.model.job import CacheMode, Job
from kernelfarm.model.tasks import Entry, Outcome
from kernelfarm_device_server.backends import load_backend
from kernelfarm_device_server.backends.interface import Buffer, Bytes
from kernelfarm_device_server.exchange import GUARD_BYTES, Exchange, GuardedSpan, Layout
from kernelfarm_device_server.measuring.interference import CoreWatch
from kernelfarm_device_server.measuring.stopwatch import Stopwatch
from kernelfarm_device_server.measuring.timing import LoadedJob


class Runner:
    """For each job: load, launch_first, sample, launch_fresh, unload. Outputs are left in the exchange."""

    def __init__(self, device: Device, exchange: int) -> None:
        self._session = load_backend(device.backend).open(device.index)
        self._default_cache = CacheMode.COLD if device.kind == DeviceKind.GPU else CacheMode.WARM
        self._watch = CoreWatch() if device.kind == DeviceKind.CPU else self._session.watch
        self._exchange = Exchange(exchange)
        self._buffers: list[tuple[Buffer, Bytes]] = []
        self._first_launch_s = 0.0
        self._settings = _process_settings()

    def load(self, job: Job, entries: list[Entry], binaries: dict[str, bytes]) -> dict[str, GuardedSpan]:
        """Return the addresses of the buffers that have guard pages."""
        session, launches = self._session, job.programs[0].launches
        layout = Layout(job.buffers)
        self._memory = np.frombuffer(self._exchange.map(layout), np.uint8)
        session.report_faults_at(self._memory.ctypes.data)
        buffers = {argument.name: session.allocate(argument.size_bytes) for argument in job.buffers}
        self._buffers = [(buffer, self._memory[layout.images[name]]) for name, buffer in buffers.items()]

        libs = list(dict.fromkeys(name for launch in launches for name in launch.libs))
        modules = {
            digest: session.load(binary, list({each.symbol for each in entries if each.binary == digest}), libs)
            for digest, binary in binaries.items()
        }
        values = {argument.name: buffers.get(argument.name, argument) for argument in job.arguments}
        for argument in job.arguments:
            if argument.symbol:
                session.fill_symbol(argument, values[argument.name])
        steps = [
            session.bind(modules[entry.binary], entry, launch, [values[name] for name in launch.args])
            for launch, entry in zip(launches, entries, strict=True)
        ]
        restored = [buffers[argument.name] for argument in job.buffers if argument.is_restored]
        self._policy = job.policy
        self._job = LoadedJob(session, launches, steps, restored, job.policy.cache or self._default_cache, Stopwatch())
        return {name: buffer.span for name, buffer in buffers.items() if buffer.span}

    def launch_first(self) -> None:
        self._write(0)
        for buffer in self._job.restored:
            buffer.remember()
        with self._session.working():
            self._first_launch_s = self._job.run_once().host_s
        self._read_back()

    def launch_fresh(self, also_stale: bool) -> tuple[float, float]:
        """Return the seconds for one more launch on the old inputs, or 0, and for one on the exchange's."""
        job = self._job
        with self._session.working():
            stale_s = job.stopwatch.seconds(job.run_once(job.restored)) if also_stale else 0.0
            self._write(GUARD_BYTES)  # guard zones are written only once, so that damage stays visible
            fresh_s = job.stopwatch.seconds(job.run_once())
        self._read_back()
        return stale_s, fresh_s

    def sample(self, spare_s: float) -> Outcome:
        self._watch.begin()
        with self._session.working():
            timing, warnings = self._job.measure(self._policy, spare_s, self._first_launch_s)
        seen = self._watch.end()
        self._read_back()
        return Outcome(
            timing=dataclasses.replace(timing, conditions=seen.conditions), warnings=(*warnings, *seen.warnings)
        )

    def unload(self) -> bool:
        """Return whether this process is fit for another job."""
        reusable = self._session.release() and _process_settings() == self._settings
        if reusable:
            del self._job, self._memory
            self._buffers = []
        return reusable

    def _write(self, skipped_bytes: int) -> None:
        for buffer, image in self._buffers:
            buffer.write(image, skipped_bytes, len(image) - skipped_bytes)

    def _read_back(self) -> None:
        for buffer, image in self._buffers:
            buffer.read(image)


def _process_settings() -> tuple[object, ...]:
    """What a kernel can change that would slow or kill a later one."""
    timers = [signal.getitimer(which) for which in (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF)]
    return os.sched_getaffinity(0), os.sched_getscheduler(0), os.getpriority(os.PRIO_PROCESS, 0), timers
