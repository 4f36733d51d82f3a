"""rocprofv3's stand-in, on the test driver. Its table has the columns that ROCprofiler-SDK's manual shows."""

import pytest

from kernelfarm_device_server.tools import rocprof
from tests.support.drivers import saxpy
from tests.support.kernels import QUICK, assert_passes, run_one

pytestmark = pytest.mark.needs("cc", "hiprtc", "hip headers")

IDLE = {"VALUBusy": 5, "VALUUtilization": 100, "FETCH_SIZE": 8, "WRITE_SIZE": 4, "LDSBankConflict": 0}


def profile_with(amd, **counters):
    (amd.card / "counters").write_text("".join(f"{name} {value}\n" for name, value in counters.items()))
    (result,) = amd.farm.profile(saxpy(n=1_000_000), **QUICK)
    assert_passes(result)
    return result


def test_only_the_jobs_own_launch_counts_and_a_counter_that_the_chip_lacks_is_left_out(amd):
    result = profile_with(amd, **IDLE | {"VALUBusy": 90, "LDSBankConflict": 45})
    profile = result.profile
    assert (profile.tool, profile.bound, profile.advice[0].topic) == ("rocprofv3", "arithmetic", "bank_conflicts")
    assert (profile.metrics["compute_share"], profile.metrics["dram_bytes"]) == (0.9, 12 * 1024)
    assert ("matrix_share" in profile.metrics, len(result.artifacts)) == (False, 4)


def test_a_kernel_that_keeps_nothing_busy_is_bound_by_latency(amd):
    profile = profile_with(amd, **IDLE | {"VALUUtilization": 25}).profile
    assert (profile.bound, "divergence" in [each.topic for each in profile.advice]) == ("latency", True)


def test_counters_that_read_nothing_say_what_to_allow(amd):
    profile = profile_with(amd, **dict.fromkeys(IDLE, 0)).profile
    assert (profile.tool, "/dev/kfd" in profile.notes[0], profile.occupancy) == ("", True, 1)


@pytest.mark.parametrize("table", ["", "a,b\n1,2", "Dispatch_Id,Kernel_Name,Grid_Size,Counter_Name,Counter_Value\n1"])
def test_a_table_of_another_form_gives_no_verdict(table):
    assert rocprof.read([table]).bound == "unknown"


def test_there_is_no_sanitizer(amd):
    result = run_one(amd.farm, saxpy(), sanitize=True)
    assert (result.status, "isn't offered on rocm" in result.message) == ("no_device", True)


def test_energy_comes_from_amd_smi(amd):
    amd.set(watts=300)
    result = run_one(amd.farm, saxpy(), energy=True)
    assert (result.energy.meter, result.energy.watts) == ("amdsmi", pytest.approx(300, rel=0.5))
