import pytest

from tests.support.processes import kfarm_json


@pytest.mark.needs("opencl", "vulkan")
@pytest.mark.usefixtures("farm")
def test_each_back_end_works_or_says_what_to_install():
    rows = kfarm_json("doctor")["backends"]
    assert {row["backend"] for row in rows} == {"cpu", "opencl", "vulkan", "cuda", "rocm"}
    assert {row["backend"] for row in rows if row["timer_ratio"]} >= {"opencl", "vulkan"}
    assert all(row["state"] == "working" or "Install" in row["detail"] for row in rows)
    assert [row["detail"] for row in rows if "the driver raised" in row["detail"]] == []
