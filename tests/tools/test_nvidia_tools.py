"""NVIDIA's tools, on the test driver. Logs have the forms that the manuals show, and reports are NVIDIA's samples."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from kernelfarm.conformance.checks import Group
from kernelfarm.conformance.subject import Subject
from kernelfarm.conformance.suite import run_suite
from kernelfarm.model.result import TaskFailedError
from kernelfarm_device_server.tools import compute_sanitizer, installed, nsight_compute
from tests.support import gpu_farm
from tests.support.drivers import saxpy
from tests.support.kernels import QUICK, assert_invalid, assert_passes, run_one

pytestmark = pytest.mark.needs("cc", "nvrtc", "nvcc")

OVERRUN = """Invalid __global__ read of size 4 bytes
    at load(float const*)+0x70 in /build/7/lib/util.h:9
    by thread ({thread},0,0) in block (15,0,0)
    Address 0x7f00aa000fa0 is out of bounds
    and is 1 bytes after the nearest allocation at 0x7f00aa000000 of size 4,000 bytes
        Device Frame: saxpy+0x90 in /build/7/k.cu:31
"""
RACE = """Error: Race reported between Write access at saxpy+0x90 in /build/7/k.cu:12
    and Read access at saxpy+0x100 in /build/7/k.cu:14 [508 hazards]

RACECHECK SUMMARY: 1 hazard displayed (1 error, 0 warnings)"""


def read(text, paths=("k.cu", "lib/util.h")):
    return compute_sanitizer.read("".join(f"========= {line}\n" for line in text.splitlines()), paths)


def sample(name):
    return next(Path(os.environ["KFARM_TEST_NCU"]).glob(f"nsight-compute*/extras/samples/*/{name}.ncu-rep"))


def real_ncu():
    return f"{os.environ['KFARM_TEST_NCU']}/bin/ncu"


def profile_one(farm, bench, **options):
    (result,) = farm.profile(bench, **QUICK, **options)
    assert_passes(result)
    return result


@pytest.mark.parametrize(
    ("log", "findings"),
    [
        ("COMPUTE-SANITIZER\nERROR SUMMARY: 0 errors", []),
        (
            OVERRUN.format(thread=40) + OVERRUN.format(thread=41) + "ERROR SUMMARY: 2 errors",
            ["lib/util.h:9: Invalid __global__ read of size 4 bytes, out of bounds"],
        ),
        (RACE, ["k.cu:12 and k.cu:14: Write-read race in shared memory"]),
        (
            RACE.replace("Error:", "Warning:").replace("1 error, 0", "0 errors, 1"),
            ["k.cu:12 and k.cu:14: Write-read race in shared memory"],
        ),
        (
            "Invalid __shared__ write of size 2 bytes\n    at f(int)+0x50\n    by thread (0,0,0) in block (0,0,0)",
            ["f(int): Invalid __shared__ write of size 2 bytes"],
        ),
        ("Something new\nERROR SUMMARY: 1 error", ["the kernel: Something new"]),
    ],
)
def test_a_log_gives_each_finding_once(log, findings):
    assert read(log) == findings


@pytest.mark.parametrize(
    "log",
    [
        "",
        "COMPUTE-SANITIZER",
        "Error: Device not supported\nERROR SUMMARY: 0 errors",
        "Error: Target application terminated before first instrumented API call",
        "Internal Sanitizer Error: it failed to attach\nERROR SUMMARY: 0 errors",
    ],
)
def test_a_log_of_work_that_was_not_done_is_no_pass(log):
    with pytest.raises(TaskFailedError, match="nothing was checked"):
        read(log)


def test_a_job_passes_only_after_memcheck_and_racecheck(nvidia):
    result = run_one(nvidia.farm, saxpy(), sanitize=True)
    assert_passes(result)
    assert (result.timing, [command[2] for command in nvidia.commands()]) == (None, ["memcheck", "racecheck"])
    assert [each.path for each in result.artifacts] == ["memcheck.txt", "racecheck.txt"]


@pytest.mark.parametrize(
    ("tool", "log", "entry", "says"),
    [
        ("memcheck", OVERRUN.format(thread=1), "saxpy", "k.cu:31: Invalid __global__ read"),
        ("memcheck", OVERRUN.format(thread=1), "fault", "k.cu:31: Invalid __global__ read"),
        ("racecheck", RACE, "saxpy", "k.cu:12 and k.cu:14"),
    ],
)
def test_a_finding_is_a_memory_error(nvidia, tool, log, entry, says):
    (nvidia.card / tool).write_text(log)
    result = run_one(nvidia.farm, saxpy(entry), sanitize=True)
    assert (result.status, says in result.message) == ("memory_error", True), result.message
    assert_passes(run_one(nvidia.farm, saxpy()))


def test_a_sanitizer_that_does_not_start_checks_nothing(nvidia):
    (nvidia.card / "broken").touch()
    result = run_one(nvidia.farm, saxpy(), sanitize=True)
    assert_invalid(result, "nothing was checked")
    assert result.cause.code == "tool_failed"


@pytest.mark.needs("ncu")
@pytest.mark.parametrize(
    ("name", "bound", "first_advice"),
    [
        ("sobelDouble", "arithmetic", ("SOLFPRoofline", None)),
        ("sobelFloat", "arithmetic", ("UncoalescedGlobalAccess", 78)),
        ("transposeCoalesced", "bandwidth", ("UncoalescedSharedAccess", 95)),
        ("transposeNoBankConflicts", "bandwidth", ("CPIStall", 114)),
        ("addConstDouble3", "bandwidth", ("UncoalescedGlobalAccess", 55)),
        ("addConstDouble", "bandwidth", ("SOLFPRoofline", None)),
    ],
)
def test_nvidias_own_reports_are_read(tmp_path, name, bound, first_advice):
    (tool,) = nsight_compute.passes(installed.Installed(real_ncu(), ()), {}, is_cold=True)
    shutil.copyfile(sample(name), tmp_path / nsight_compute.REPORT)
    (source,) = sample(name).parent.glob("*.cu")
    pages = (subprocess.check_output(each, cwd=tmp_path).decode() for each in tool.program.afterwards.values())
    profile = nsight_compute.read("", *pages, [source.name])
    topic, line = first_advice
    assert (profile.advice[0].topic, profile.advice[0].place) == (topic, line and f"{source.name}:{line}")
    assert (profile.tool, profile.bound, 0 < profile.metrics["achieved_occupancy"] <= 1) == ("ncu", bound, True)
    assert 0.5 < sum(each.share for each in profile.lines) <= 1
    assert not any("http" in each.text or "Guide" in each.text for each in profile.advice)


@pytest.mark.needs("ncu")
def test_a_profile_has_a_pass_of_its_own_and_keeps_the_raw_report(tmp_path):
    options = "--allow-read", os.environ["KFARM_TEST_NCU"]
    with gpu_farm.gpu_farm("cuda", tmp_path, *options, has_tools=True) as gpu:
        (gpu.card / "real-ncu").write_text(real_ncu())
        shutil.copyfile(sample("sobelDouble"), gpu.card / "report")
        result = profile_one(gpu.farm, saxpy(n=1_000_000), output=tmp_path / "out")
        assert (result.profile.tool, result.profile.bound) == ("ncu", "arithmetic"), result.profile.notes
        assert "Line No" in (tmp_path / "out" / result.job / "ncu-source.csv").read_text()
        assert (tmp_path / "out" / result.job / "profile.ncu-rep").read_bytes() == sample("sobelDouble").read_bytes()
        assert "--clock-control none" in (gpu.card / "commands").read_text()
        (profiled,) = {pid for pid, call in gpu.calls() if call == "profiler_start"}
        own = " ".join(call for pid, call in gpu.calls() if pid == profiled)
        assert ("profiler_start launch synchronize profiler_stop" in own, "block record" in own) == (True, False)


def test_forbidden_counters_leave_what_needs_none_and_say_what_to_allow(nvidia):
    (nvidia.card / "ncu.log").write_text("==ERROR== ERR_NVGPUCTRPERM - The user does not have permission\n")
    result = profile_one(nvidia.farm, saxpy())
    profile = result.profile
    assert "NVreg_RestrictProfilingToAdminUsers=0" in profile.notes[0]
    assert (profile.tool, profile.occupancy, profile.occupancy_limit) == ("", pytest.approx(16 / 132), "grid")
    assert (result.bytes, profile.launches[0].resources.spilled_bytes) == (12_000, 0)


def test_a_profiler_that_fails_costs_only_its_part(nvidia):
    (nvidia.card / "broken").touch()
    assert any("Under ncu" in note for note in profile_one(nvidia.farm, saxpy()).profile.notes)


def test_a_wrong_kernel_is_not_profiled(nvidia):
    (result,) = nvidia.farm.profile(saxpy("overrun"), **QUICK)
    assert (result.status, result.profile, (nvidia.card / "commands").exists()) == ("memory_error", None, False)


@pytest.mark.needs("ncu")
def test_the_real_tools_take_the_options_and_their_refusal_of_the_test_driver_is_no_pass(cluster, nvidia):
    cluster.tracker()
    cluster.builder()
    (programs := cluster.folder / "bin").mkdir()
    (programs / "ncu").symlink_to(real_ncu())
    path = {"PATH": os.pathsep.join([str(programs), os.environ["PATH"]])}
    cluster.worker("device-server", "--backend=cuda", env=nvidia.variables | path)
    farm = cluster.connect()
    result = run_one(farm, saxpy(), sanitize=True)
    assert_invalid(result, "nothing was checked, since compute-sanitizer failed")
    notes = " ".join(profile_one(farm, saxpy()).profile.notes)
    assert "driver" in notes
    assert not any(word in f"{result.message} {notes}" for word in ("option", "argument", "shared libraries"))


def test_the_suite_passes_a_command_that_sees_one_card_and_fails_a_card_that_runs_none_of_its_kernels(nvidia):
    with Subject(nvidia.farm, nvidia.farm.devices()[0]) as subject:
        states = {check.name: check.state for check in run_suite(subject, [Group.TOOLS])}
    assert states == {"profiles": "failed", "sanitizer": "failed", "a command": "passed"}
