import itertools

import pytest

from kernelfarm_device_server.backends.meters import Meter, MeterError, rapl
from kernelfarm_device_server.runner.power import BURST_S, mean_watts
from tests.support.drivers import SOURCE, saxpy
from tests.support.kernels import QUICK, answer, assert_passes, run_one, single
from tests.support.processes import kfarm, kfarm_json

on_a_card = pytest.mark.needs("cc", "nvrtc")


def watts_of(joules_at):
    ticks, now = itertools.count(1), [0.0]

    def burst():
        now[0] = next(ticks) * BURST_S

    return mean_watts(Meter("test", lambda: joules_at(now[0])), burst, lambda: now[0])


@pytest.mark.parametrize("step_s", [0.001, 0.02, 0.1, 0.37])
def test_a_counter_that_moves_in_steps_gives_the_true_power(step_s):
    assert watts_of(lambda now: 250 * step_s * (now // step_s)) == pytest.approx(250, rel=0.015)


@pytest.mark.parametrize("joules_at", [lambda now: 5.0, lambda now: now if now < 0.3 else now - 9])
def test_a_counter_that_stands_still_or_is_reset_gives_none(joules_at):
    with pytest.raises(MeterError):
        watts_of(joules_at)


def test_rapl_counts_the_packages_of_its_own_cores_across_a_wrap(tmp_path):
    def write(path, text):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(f"{text}\n")

    for zone, name in {"0": "package-0", "0:0": "core", "1": "package-1", "2": "psys"}.items():
        for file, text in {"name": name, "max_energy_range_uj": 10_000_000, "energy_uj": 9_000_000}.items():
            write(f"class/powercap/intel-rapl:{zone}/{file}", text)
    for cpu, package in enumerate([0, 0, 7]):
        write(f"devices/system/cpu/cpu{cpu}/topology/physical_package_id", package)
    meter = rapl(tmp_path, [0, 1])
    for zone in ("0", "0:0", "1", "2"):
        write(f"class/powercap/intel-rapl:{zone}/energy_uj", 2_000_000)
    assert meter.read_joules() == pytest.approx(3)
    with pytest.raises(MeterError, match="no RAPL"):
        rapl(tmp_path, [2])


@on_a_card
def test_a_result_has_its_energy_for_each_call(nvidia):
    nvidia.set(watts=300)
    result = run_one(nvidia.farm, saxpy(), energy=True)
    assert_passes(result)
    assert (result.energy.meter, result.energy.watts) == ("nvml", pytest.approx(300, rel=0.5))
    assert result.energy.joules == pytest.approx(result.energy.watts * result.timing.median_s)
    shown = kfarm_json("show", result.job.rpartition("-")[0], env=nvidia.environment())
    assert shown["results"][0]["energy"]["joules"] == result.energy.joules


@on_a_card
def test_without_a_meter_a_run_says_why_and_a_search_stops(nvidia):
    result = run_one(nvidia.farm, saxpy(), energy=True)
    assert (result.ok, result.energy, "no_energy" in [each.code for each in result.warning_causes]) == (
        True,
        None,
        True,
    )
    (tuning,) = nvidia.farm.tune(sleeper(), minimize="energy", **QUICK)
    assert (tuning.best, "NVML" in tuning.problem) == (None, True)


@on_a_card
def test_a_search_can_minimise_energy(nvidia):
    nvidia.set(watts=300)
    (tuning,) = nvidia.farm.tune(sleeper(), minimize="energy", **QUICK)
    assert (tuning.best.defines, tuning.best.energy.joules < tuning.runner_up.energy.joules) == ({"US": 1000}, True)
    assert (len(tuning.energy_ratios), tuning.to_t4()["results"][0]["objectives"]) == (5, ["energy"])


@on_a_card
def test_the_commands_show_it(nvidia, tmp_path):
    nvidia.set(watts=300)
    (tmp_path / "k.cu").write_text(SOURCE)
    (tmp_path / "k.toml").write_text("""defines.US = [20000, 1000]
        args = { out = { dtype = "int32", shape = [1], expect = "us" }, us = { dtype = "int32", value = "US" } }
        launch = [{ source = "k.cu", entry = "sleepy", args = ["out", "us"], grid = 1, block = 1 }]""")
    for command in (("run", "--energy"), ("tune", "--minimize=energy")):
        done = kfarm(*command, tmp_path / "k.toml", "--samples=3", env=nvidia.environment())
        assert (done.returncode, " energy" in done.stdout, "J" in done.stdout) == (0, True, True), done.stdout
    assert "best: -D US=1000" in done.stdout


def sleeper():
    args = answer("us") | {"us": {"dtype": "int32", "value": "US"}}
    return single("k.cu", SOURCE, args, entry="sleepy", defines={"US": [20_000, 1000]})
