"""The timer for whole calls, in a new process over the test driver and a stand-in for CUPTI."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from kernelfarm_device_server.backends import nvidia_libraries
from tests.support import drivers

pytestmark = pytest.mark.needs("cc", "nvrtc")

# The test driver's memset sleeps for clear_us, so each reading has a floor that a busy host can't break.
PRELUDE = """
import json, os, pathlib, time
from kernelfarm_device_server.backends.call_timer import CallTimer
from kernelfarm_device_server.backends.cuda import _open_driver
driver = _open_driver()
driver.count(), driver.open(0)
memory = driver.allocate(16)
clear, copy = lambda: driver.clear(memory, 16), lambda: driver.copy(memory, memory + 8, 8)
configure = pathlib.Path(os.environ["TEST_GPU"]).write_text
timer = CallTimer(driver, clear, has_cupti=HAS_CUPTI)
"""
REPORT = "print(json.dumps([timer.timer, reading, [each.text for each in timer.warnings()]]))"


@pytest.fixture(scope="module")
def card(tmp_path_factory):
    folder = tmp_path_factory.mktemp("card")
    environment = drivers.build("cuda-bindings", folder)
    drivers.build_cupti(folder)
    return folder, environment


def measure(card, code="reading = timer.time(clear)", *, has_cupti=True, before="", **settings):
    folder, environment = card
    drivers.configure(folder, **settings)
    program = "\n".join([before, PRELUDE.replace("HAS_CUPTI", str(has_cupti)), code, REPORT])
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stderr
    timer, (device_s, host_s), warnings = json.loads(done.stdout)
    return timer, device_s, host_s, " ".join(warnings)


def test_cupti_counts_from_the_first_start_to_the_last_end_and_nothing_else(card):
    call = "time.sleep(0.03), copy(), time.sleep(0.02), clear(), time.sleep(0.03)"
    code = f"clear(); time.sleep(0.1); reading = timer.time(lambda: ({call}))"
    timer, device_s, host_s, warnings = measure(card, code, clear_us=10000)
    assert (timer, warnings) == ("cupti", "")
    assert 0.03 <= device_s <= host_s - 0.06


def test_a_call_may_fill_several_buffers(card):
    code = "reading = timer.time(lambda: (copy(), time.sleep(0.5), [copy() for _ in range(7000)]))"
    timer, device_s, host_s, warnings = measure(card, code)
    assert (timer, warnings) == ("cupti", "")
    assert 0.5 <= device_s <= host_s


@pytest.mark.parametrize(
    ("settings", "says"),
    [
        ({"cupti_enable": 35}, "CUPTI_ERROR_INSUFFICIENT_PRIVILEGES in cuptiActivityEnable"),
        ({"cupti_flush": 999}, "in cuptiActivityFlushAll"),
        ({"cupti_silent": 1}, "miss some of the device's work"),
        ({"cupti_percent": 1}, "by the events"),
        ({"cupti_percent": 10000}, "by the events"),
    ],
)
def test_cupti_is_trusted_only_if_it_agrees_with_the_events(card, settings, says):
    timer, device_s, host_s, warnings = measure(card, clear_us=1000, **settings)
    assert (timer, says in warnings) == ("device", True), warnings
    assert 0.001 <= device_s <= host_s


@pytest.mark.parametrize("fault", ["cupti_drop", "cupti_no_times", "cupti_flush"])
def test_a_reading_that_lacks_a_record_is_impossible(card, fault):
    code = f"configure('{fault} 1'); reading = timer.time(lambda: (clear(), copy()))"
    timer, device_s, _, warnings = measure(card, code)
    assert (timer, device_s, "lost some of the records" in warnings) == ("cupti", 0, True)


def test_records_that_earlier_work_has_lost_spoil_nothing(card):
    _, device_s, _, warnings = measure(card, "copy(); reading = timer.time(clear)", cupti_drop=1, clear_us=1000)
    assert (device_s >= 0.001, warnings) == (True, "")


@pytest.mark.parametrize(("earlier", "expected"), [("clear()", None), ("timer.time(clear)", 0)])
def test_a_call_that_launches_nothing_has_only_the_hosts_time(card, earlier, expected):
    _, device_s, _, warnings = measure(card, f"{earlier}; reading = timer.time(lambda: None)")
    assert (device_s, "started no kernel" in warnings) == (expected, True)


def test_the_events_have_a_wait_for_the_whole_device_between_them(card):
    timer, _, _, warnings = measure(card, has_cupti=False)
    calls = " ".join(line.split()[1] for line in (card[0] / "calls").read_text().splitlines())
    assert calls.endswith("event event synchronize record clear synchronize record synchronize elapsed")
    assert (timer, "timed by events" in warnings, "CUPTI" in warnings) == ("device", True, False)


def test_a_closed_timer_leaves_cupti_to_the_next(card):
    code = "timer.close(); clear(); timer = CallTimer(driver, clear, has_cupti=True); reading = timer.time(clear)"
    assert measure(card, code)[::3] == ("cupti", "")


def test_nvidias_own_cupti_refuses_the_test_driver(tmp_path):
    timer, _, _, warnings = measure((tmp_path, drivers.build("cuda-bindings", tmp_path)))
    assert (timer, "CUPTI reports CUPTI_ERROR_" in warnings) == ("device", True), warnings


def test_a_cupti_that_is_loaded_already_is_the_one_used(card, tmp_path):
    library = shutil.copy(card[0] / "libcupti.so.13", tmp_path / "libcupti-0123abcd.so.12")
    subprocess.run(["sed", "-i", "s/libcupti.so.13/libcupti.so.00/", library], check=True)  # its soname
    own_card = tmp_path, drivers.build("cuda-bindings", tmp_path)
    assert measure(own_card, before=f"import ctypes; ctypes.CDLL('{library}')")[0] == "cupti"


def test_libraries_are_found_in_the_wheels_and_then_in_the_toolkit(tmp_path, monkeypatch):
    paths = "nvidia/cuda_cupti/lib/libcupti.so.12", "cuda/extras/CUPTI/lib64/libcupti.so", "cuda/lib/libcupti.some"
    for path in paths:
        (tmp_path / path).parent.mkdir(parents=True)
        (tmp_path / path).touch()
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "cuda"))
    found = nvidia_libraries.files_in(nvidia_libraries.folders(), "libcupti.so")
    assert found == [tmp_path / path for path in paths[:2]]


def test_it_imports_nothing_that_a_users_environment_may_lack():
    code = """import sys, numpy
before = set(sys.modules)
import kernelfarm_device_server.backends.call_timer
print(*{name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)"""
    imported = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert set(imported.split()) <= {"kernelfarm", "kernelfarm_device_server", "numpy"}
