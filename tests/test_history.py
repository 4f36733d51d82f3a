import math
import random

import pytest

from kernelfarm.history import find_steps, series_of
from kernelfarm.model.job import CacheMode, Model, Sighting
from kernelfarm.model.records import PastTiming


def noisy(levels, sigma=0.01, seed=0):
    chance = random.Random(seed)
    return [level * math.exp(chance.gauss(0, sigma)) for level in levels]


def past(run, seconds=1.0, device="Epyc", driver="d", sizes=None, **defines):
    seen = Sighting(f"r{run}", run, None, Model("cpu", device), driver, "gcc", "llvm", seconds)
    return PastTiming(None, sizes or {}, defines, CacheMode.WARM, seen)


@pytest.mark.parametrize(
    ("levels", "steps"),
    [
        ([1] * 10 + [1.1] * 10, [10]),
        ([1] * 20 + [0.5] * 3, [20]),
        ([1] * 3 + [2] * 3, [3]),
        ([1] * 15 + [1.3] * 8 + [1] * 15, [15, 23]),
        ([1] * 7 + [9] + [1] * 7 + [1.1] * 10, [15]),
        ([1] * 10 + [50] + [1] * 10, []),
        ([1] * 10 + [2, 2] + [1] * 10, []),
        ([1] * 10 + [2], []),
        ([2] + [1] * 10, []),
        ([1] * 5, []),
        ([], []),
    ],
)
@pytest.mark.parametrize("sigma", [0, 0.01])
def test_a_lasting_change_is_a_step_and_an_outlier_is_not(levels, steps, sigma):
    found = find_steps(noisy(levels, sigma))
    assert [step.index for step in found] == steps
    assert [step.ratio for step in found] == pytest.approx([levels[at] / levels[at - 1] for at in steps], rel=0.03)


def test_a_change_within_the_margin_is_no_step_however_quiet_the_machine():
    assert find_steps([1.0] * 20 + [1.015] * 20) == []


@pytest.mark.parametrize("length", [8, 30, 200])
def test_noise_with_spikes_seldom_shows_a_step(length):
    chance = random.Random(length)
    spiky = ([chance.choice([1] * 19 + [2]) for _ in range(length)] for _ in range(100))
    assert sum(bool(find_steps(noisy(levels, 0.05, seed))) for seed, levels in enumerate(spiky)) <= 10


def test_series_part_by_device_sizes_and_swept_defines_only():
    timings = [past(1, BLOCK=32, TILE=1), past(1, BLOCK=64, TILE=1), past(2, BLOCK=64, TILE=2)]
    timings += [past(3, device="Xeon", BLOCK=64, TILE=2), past(3, sizes={"n": 5}, BLOCK=64, TILE=2)]
    assert [(each.title, each.device.name, len(each.timings)) for each in series_of("k", timings)] == [
        ("k BLOCK=32", "Epyc", 1),
        ("k BLOCK=64", "Epyc", 2),
        ("k n=5 BLOCK=64", "Epyc", 1),
        ("k BLOCK=64", "Xeon", 1),
    ]


def test_a_step_names_what_changed_with_it():
    (series,) = series_of("k", [past(run, 1 + (run >= 4), driver="new" if run >= 4 else "old") for run in range(8)])
    (step,) = series.to_json()["steps"]
    assert step == {"index": 4, "run": "r4", "ratio": 2, "changes": ({"what": "driver", "was": "old", "now": "new"},)}


def test_one_run_on_several_devices_of_a_model_is_one_timing():
    (series,) = series_of("k", [past(run, 2 if run == 5 else 1) for run in range(10) for _ in range(3)])
    assert (len(series.timings), series.steps) == (10, ())
