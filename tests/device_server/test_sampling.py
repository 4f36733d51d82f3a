"""The stopping rules and the timer's checks, on a simulated clock."""

import contextlib
import itertools
from types import SimpleNamespace

import numpy as np
import pytest

from kernelfarm.model.job import CacheMode
from kernelfarm.model.result import Timer
from kernelfarm_device_server import sampling, steps
from kernelfarm_device_server.backends.interface import Reading
from kernelfarm_device_server.runner import interference
from kernelfarm_device_server.runner.interference import Counters
from kernelfarm_device_server.runner.timing import ProgramTimer


class Kernel:
    def __init__(self, seconds_at, untimed_s=0.0, deadline=60.0):
        self.now, self.seconds_at, self.untimed_s = 0.0, seconds_at, untimed_s
        self.sampler = sampling.Sampler(self.measure, lambda: self.now, deadline)

    def measure(self, passes):
        seconds = self.seconds_at(self.now)
        self.now += passes * (seconds + self.untimed_s)
        return seconds


def noisy(seconds, spread):
    rng = np.random.default_rng(0)
    return lambda now: seconds * rng.lognormal(0, spread)


def test_a_steady_kernel_converges_early():
    kernel = Kernel(noisy(1e-3, 0.01))
    samples, stop = kernel.sampler.collect(1, None)
    assert (stop, len(samples)) == ("converged", pytest.approx(50, abs=2))


def test_a_noisy_kernel_stops_at_the_budget():
    kernel = Kernel(noisy(1e-2, 0.5))
    assert kernel.sampler.collect(1, None)[1] == "budget"
    assert kernel.now == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(("deadline", "count"), [(60, 6), (13, 3), (-1, 1)])
def test_a_slow_kernel_gets_the_samples_that_its_timeout_allows_and_never_none(deadline, count):
    samples, stop = Kernel(lambda now: 3.0, deadline=deadline).sampler.collect(1, None)
    assert (len(samples), stop) == (count, "budget")


def test_warm_up_lasts_while_the_time_falls():
    kernel = Kernel(lambda now: max(1e-4, 1e-3 - 5e-3 * now))
    assert kernel.sampler.warm_up(1, 1e-3)
    assert 0.18 <= kernel.now < 0.25


def test_warm_up_gives_up_on_a_time_that_never_settles():
    assert not Kernel(lambda now: 1e-3 * 2 ** (-10 * now)).sampler.warm_up(1, 1e-3)


def test_a_sample_outlasts_the_clocks_cost_but_counts_restoring():
    assert 50e-6 <= 3e-9 * Kernel(lambda now: 3e-9).sampler.choose_passes() < 100e-6
    assert Kernel(lambda now: 3e-9, untimed_s=1e-2).sampler.choose_passes() == 1


def test_one_interrupt_does_not_decide_the_passes():
    assert Kernel(lambda now: 3e-9 if now else 1e-3).sampler.choose_passes() > 10_000


def test_drift_is_a_trend_and_not_noise():
    noise = np.random.default_rng(0).lognormal(0, 0.05, 300)
    assert sampling.drift(list(noise)) is None
    assert sampling.drift(list(noise * np.linspace(1, 1.5, 300))) == pytest.approx(0.3, abs=0.05)


class ScriptedDevice:
    batches, timer, timer_cost_s, working = False, Timer.DEVICE, 0.0, contextlib.nullcontext

    def __init__(self, device_times):
        self.device_times = device_times

    def warnings(self):
        return []

    def time(self, steps, restored, passes):
        return Reading(next(self.device_times), 1e-4)


def measure(device_times):
    timer = ProgramTimer(ScriptedDevice(device_times), SimpleNamespace(launches=[None], restored=[]), CacheMode.WARM)
    return timer.sample(steps.Sample(4))


@pytest.mark.parametrize("impossible", [0.0, -1e-5, 1e-9, 1.0, float("nan")])
def test_an_impossible_value_is_taken_again(impossible):
    samples = measure(itertools.cycle([impossible, 5e-5]))
    assert (samples.seconds, samples.timer) == ((5e-5,) * 4, "device")
    assert "4 impossible timer values" in samples.warnings[0].text


def test_a_timer_that_breaks_is_replaced_for_every_sample():
    samples = measure(itertools.chain([5e-5, 5e-5], itertools.repeat(1e-9)))
    assert (samples.seconds, samples.timer) == ((1e-4,) * 4, "host")
    assert "timer is broken" in samples.warnings[0].text


@pytest.mark.parametrize(
    ("after", "says"),
    [
        (Counters(1, 1.9, 2.0, 0, 0), []),
        (Counters(1, 1.0, 2.0, 0, 0), ["other processes used 50% of the device's cores"]),
        (Counters(1, 1, 1, 3, 1), ["the server was throttled by its CPU quota", "the cores were throttled by heat"]),
    ],
)
def test_interference(after, says):
    assert [each.text for each in interference.compare(Counters(0, 0, 0, 0, 0), after, cores=2)] == says


def test_only_the_devices_own_cores_count_and_idling_does_not():
    stat = "cpu  9 9 9 9 9 9 9 9\ncpu1 1 2 3 500 600 4 5 6 0 0\ncpu10 7 7 7 7 7 7 7 7 0 0\nintr 1"
    assert interference.busy_seconds(stat, [1]) == pytest.approx(21 * interference.TICK_S)
