"""The object that one replicate's process hosts. It holds both sides of a comparison."""

import dataclasses
import functools
import random
import time
from collections.abc import Sequence

import numpy as np

from kernelfarm.model.device import Device
from kernelfarm.model.job import CacheMode, Job, Policy
from kernelfarm.model.result import StopReason
from kernelfarm.model.tasks import Entry, Outcome
from kernelfarm_device_server.exchange import Exchange, Layout
from kernelfarm_device_server.measuring.blocks import Contender, take_turns
from kernelfarm_device_server.measuring.resident import OpenDevice, Resident
from kernelfarm_device_server.measuring.sampling import Sampler
from kernelfarm_device_server.measuring.stopwatch import BrokenTimerError, Stopwatch
from kernelfarm_device_server.measuring.timing import SURELY_LONG_S


class PairRunner:
    """Load, and then sample. Both sides' outputs are left in the exchange."""

    def __init__(self, device: Device, exchange: int) -> None:
        self._device, self._exchange = OpenDevice(device), Exchange(exchange)
        self._chance = random.Random()  # seeded by the system, unlike the one that every fork inherits
        self._stopwatch = Stopwatch()
        self._sides: list[Resident] = []

    def load(self, jobs: Sequence[Job], entries: Sequence[Sequence[Entry]], binaries: dict[str, bytes]) -> None:
        """Addresses matter to speed, so which side gets the first ones is left to chance."""
        layouts = Layout.side_by_side(jobs)
        memory = np.frombuffer(self._exchange.map(layouts[-1]), np.uint8)
        loaded = {
            at: Resident(self._device, jobs[at], entries[at], binaries, memory, layouts[at], self._stopwatch)
            for at in self._shuffled()
        }
        self._sides, self._policy = [loaded[0], loaded[1]], jobs[-1].policy

    def sample(self, spare_s: float) -> Outcome:
        deadline = time.monotonic() + spare_s
        for at in self._shuffled():
            self._sides[at].launch_first()
        self._device.watch.begin()
        with self._device.session.working():
            try:
                outcome = self._sample(self._policy, deadline)
            except BrokenTimerError:
                outcome = self._sample(self._policy, deadline)
        seen = self._device.watch.end()
        for side in self._sides:
            side.read_back()
        assert outcome.timing
        warnings = (*self._stopwatch.warnings(), *self._device.session.warnings(), *seen.warnings)
        timing = dataclasses.replace(outcome.timing, conditions=seen.conditions)
        return dataclasses.replace(outcome, timing=timing, warnings=warnings)

    def _sample(self, policy: Policy, deadline: float) -> Outcome:
        jobs, passes = [side.job for side in self._sides], [1, 1]
        for at in self._shuffled():
            sampler = Sampler(jobs[at].sample, time.monotonic, deadline)
            passes[at], _ = jobs[at].warm_up(sampler, policy, self._sides[at].first_launch_s)
        host_times: list[list[float]] = [[], []]

        def sample(at: int) -> float:
            seconds = jobs[at].sample(passes[at])
            host_times[at].append(self._stopwatch.host_times[-1])
            return seconds

        # Both get a lead-in or neither does, so that it can't favour one.
        lead_in = jobs[0].cache == CacheMode.WARM and min(map(sample, self._shuffled())) < SURELY_LONG_S
        contenders = [Contender(functools.partial(sample, at), lead_in) for at in range(2)]
        samples = take_turns(contenders, policy.samples, time.monotonic, deadline, self._chance)
        a, b = (jobs[at].summarise(samples[at], host_times[at], StopReason.FIXED, passes[at]) for at in range(2))
        return Outcome(timing=b, baseline_timing=a)

    def _shuffled(self) -> list[int]:
        return self._chance.sample(range(2), 2)
