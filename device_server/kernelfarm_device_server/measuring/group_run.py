"""The runner's part in a group: each job through every step, with no pause for its checks."""

import ctypes
import dataclasses
import mmap
import time
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from kernelfarm.model.result import Lease
from kernelfarm.model.tasks import JobTask, Outcome
from kernelfarm_device_server.exchange import Exchange
from kernelfarm_device_server.group_layout import GROUP_S, Berth, berths_of, note_place, note_spans
from kernelfarm_device_server.measuring.resident import OpenDevice, Resident
from kernelfarm_device_server.measuring.sampling import SHORT_S, seems_reused
from kernelfarm_device_server.measuring.stopwatch import Stopwatch
from kernelfarm_device_server.phases import Phase

_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
_OPEN, _CLOSED = mmap.PROT_READ | mmap.PROT_WRITE, 0


class GroupRun:
    def __init__(
        self, device: OpenDevice, exchange: Exchange, binaries: Mapping[str, bytes], release: Callable[[], bool]
    ) -> None:
        self._device, self._page, self._binaries, self._release = device, exchange.resident, binaries, release
        self._memory = np.frombuffer(exchange.resident, np.uint8)
        self._address = self._memory.ctypes.data
        self.declined, self.reusable = False, True

    def run(self, tasks: Sequence[JobTask], spare_s: float) -> list[Outcome]:
        outcomes, start = [], time.monotonic()
        berths, watch = list(berths_of(task.job for task in tasks)), self._device.watch
        watch.begin()
        # A kernel can reach only its own images, so it can't spoil another job's inputs or outputs.
        self._protect(berths[0].end, berths[-1].end, _CLOSED)
        try:
            for number, (task, berth) in enumerate(zip(tasks, berths, strict=True)):
                if number:
                    self._protect(berths[number - 1].start, berth.start, _CLOSED)
                    self._protect(berth.start, berth.end, _OPEN)
                outcome = self._run_job(number, task, berth, spare_s)
                note_place(self._page, number, Phase.UNLOADING)
                self.declined, self.reusable = outcome is None, self._release()
                outcomes += [outcome] if outcome else []
                if self.declined or not self.reusable or time.monotonic() > start + GROUP_S:
                    break
        finally:
            self._protect(berths[0].start, berths[-1].end, _OPEN)
        if self.reusable:
            del self._resident
        seen = watch.end()
        if not (seen.warnings or seen.conditions):
            return outcomes
        return [
            dataclasses.replace(
                each,
                warnings=(*each.warnings, *seen.warnings),
                timing=each.timing and dataclasses.replace(each.timing, conditions=seen.conditions),
            )
            for each in outcomes
        ]

    def _run_job(self, number: int, task: JobTask, berth: Berth, spare_s: float) -> Outcome | None:
        """Return None if it turns out to need the checker between its steps."""
        job, session, memory, start = task.job, self._device.session, self._memory, time.time()
        note_place(self._page, number, Phase.LOADING)
        session.report_faults_at(self._address)
        first = memory[berth.part(berth.FIRST)]
        resident = Resident(self._device, job, task.entries, self._binaries, first, berth.layout, Stopwatch())
        self._resident = resident
        note_spans(self._page, [resident.spans.get(name) for name in berth.layout.images])

        note_place(self._page, number, Phase.FIRST_LAUNCH)
        resident.launch_first()
        if resident.first_launch_s * ((job.policy.samples or 0) + (job.policy.warmup or 0)) > GROUP_S:
            return None
        resident.read_back()

        note_place(self._page, number, Phase.SAMPLING)
        with session.working():
            timing, warnings = resident.job.measure(job.policy, spare_s, resident.first_launch_s)
        resident.use_images(memory[berth.part(berth.SAMPLED)])
        resident.read_back()

        note_place(self._page, number, Phase.FRESH_LAUNCH)
        resident.use_images(memory[berth.part(berth.FRESH)])
        stale_s, fresh_s = resident.launch_fresh(timing.median_s < SHORT_S)
        resident.read_back()
        if seems_reused(fresh_s, timing.median_s, stale_s):
            return None
        return Outcome(timing=timing, warnings=tuple(warnings), lease=Lease(start, time.time()))

    def _protect(self, start: int, end: int, access: int) -> None:
        if start < end:
            _mprotect(self._address + start, end - start, access)
