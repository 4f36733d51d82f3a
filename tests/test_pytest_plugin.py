import os
import re
import subprocess
import sys

import pytest

from tests.support.kernels import write_sleeper

pytestmark = pytest.mark.needs("cc")
TESTS = """
import pytest

QUICK = {"samples": 3, "warmup": 1}

def test_right(farm):
    (result,) = farm.check("steady.toml", **QUICK)
    assert result.device.id == farm.device.id

def test_wrong(farm):
    farm.check("wrong.toml", **QUICK)

def test_steady(farm):
    farm.assert_no_regression("steady.toml", budget=0.001, **QUICK)

def test_sinking(farm):
    farm.assert_no_regression("sinking.toml", against="steady.toml", margin=0.4, **QUICK)

@pytest.mark.farm_on("opencl")
def test_only_opencl(farm_device):
    assert farm_device.backend == "opencl"

def test_plain():
    pass
"""


def run_pytest(folder, *options):
    (folder / "test_kernels.py").write_text(TESTS)
    done = subprocess.run([sys.executable, "-m", "pytest", "-v", *options], cwd=folder, capture_output=True, text=True)
    return done.stdout, sorted(re.findall(r"::test_(\w+)(?:\[(\w+).*\])? ([A-Z]+)\b", done.stdout.partition("\n=")[0]))


@pytest.mark.needs("opencl")
def test_a_test_runs_on_each_chosen_device(farm, tmp_path):
    farm.baselines.save("plugin", write_sleeper(tmp_path, 2000, "steady"), on="cpu", samples=1)
    write_sleeper(tmp_path, 6000, "sinking")
    write_sleeper(tmp_path, 1, "wrong", factor=3)
    out, outcomes = run_pytest(tmp_path, "--farm-on=cpu", "--farm-on=all,opencl", "--farm-baseline=plugin")
    on_cpu = {"only_opencl": "SKIPPED", "right": "PASSED", "sinking": "FAILED", "steady": "PASSED", "wrong": "FAILED"}
    on_opencl = dict.fromkeys(on_cpu, "SKIPPED") | {"only_opencl": "PASSED"}
    wanted = [
        (name, backend, word)
        for backend, each in (("cpu", on_cpu), ("opencl", on_opencl))
        for name, word in each.items()
    ]
    assert outcomes == sorted([*wanted, ("plain", "", "PASSED")]), out
    assert re.search(r"sinking n=4: slower, at \+\d+", out)
    assert "wrong n=4: wrong_answer" in out


@pytest.mark.usefixtures("farm")
def test_a_chosen_device_that_is_absent_is_an_error(tmp_path):
    out, outcomes = run_pytest(tmp_path, "--farm-on=h100", "-k", "right or plain")
    assert outcomes == [("plain", "", "PASSED"), ("right", "no", "ERROR")]
    assert "no working device matches 'h100'" in out


@pytest.mark.needs("two cores")
def test_a_device_that_the_baseline_had_and_that_takes_no_work_is_an_error(cluster, tmp_path):
    cluster.tracker()
    cluster.builder()
    cluster.cpu_server("both")
    cluster.cpu_server("one", "--cpus", min(os.sched_getaffinity(0)))
    farm = cluster.connect()
    farm.baselines.save("main", write_sleeper(tmp_path, name="steady"), on="all", samples=1)
    farm.access.drain("one")
    out, outcomes = run_pytest(
        tmp_path, f"--farm-tracker={cluster.url}", "--farm-on=all", "--farm-baseline=main", "-k=steady"
    )
    assert outcomes == [("steady", "cpu", "PASSED"), ("steady", "no", "ERROR")], out
