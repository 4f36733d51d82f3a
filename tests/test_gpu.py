"""The checks that need an NVIDIA GPU: `pytest -m gpu -s -n0`. The last also needs torch and triton."""

from pathlib import Path

import pytest

import kernelfarm as kf
from tests.support.cluster import Cluster
from tests.support.faults import FAULTS, STRAY_WRITES, assert_costs_one_job
from tests.support.kernels import assert_passes, elementwise, run_one
from tests.support.processes import kfarm_json
from tests.support.shapes import SINGLES, assert_all_pass, random_sizes, run_each

pytestmark = pytest.mark.gpu

EXAMPLES = Path(__file__).parent.parent / "examples"
GPU_FAULTS = {
    **FAULTS,
    "writes one past": STRAY_WRITES["writes one past"],
    "wild pointer": (STRAY_WRITES["wild pointer"][0], "crashed", "(?i)illegal"),
}


@pytest.fixture(scope="module", params=["cuda-bindings", "pycuda"])
def cuda(request, tmp_path_factory):
    if request.param == "pycuda":
        pytest.importorskip("pycuda")
    with Cluster(tmp_path_factory.mktemp("cuda") / "cluster") as cluster:
        cluster.tracker()
        cluster.builder()
        cluster.worker("device-server", "--backend=cuda", env={"KFARM_CUDA_BINDING": request.param})
        yield cluster.connect()


def gpus(farm, backend):
    found = [device for device in farm.devices() if (device.backend, device.kind) == (backend, "gpu")]
    assert found, f"there is no GPU under {backend}; see kfarm doctor"
    return found


def test_the_examples_pass_under_cuda(cuda):
    for result in cuda.run(EXAMPLES):
        assert_passes(result)
        assert (result.timing.timer, result.timing.conditions["sm_clock_mhz"] > 0) == ("device", True)
        assert not any("delay of launching" in warning for warning in result.warnings)


@pytest.mark.parametrize("fault", GPU_FAULTS)
def test_a_bad_cuda_kernel_costs_one_job(cuda, fault):
    assert_costs_one_job(cuda, "cuda", *GPU_FAULTS[fault])


def test_an_endless_cuda_kernel_frees_the_card(cuda):
    assert run_one(cuda, elementwise("for (;;) *(volatile float *)y = 1;"), timeout=5).status == "timeout"
    assert_passes(run_one(cuda, elementwise()))


@pytest.mark.parametrize("backend", ["opencl", "vulkan"])
def test_the_examples_pass_on_the_same_physical_card(farm, backend):
    card = gpus(farm, "cuda")[0].physical
    (view,) = [device for device in gpus(farm, backend) if device.physical == card]
    for result in farm.run(EXAMPLES, on=view):
        assert_passes(result)


@pytest.mark.timeout(600)
@pytest.mark.parametrize("backend", ["cuda", "opencl", "vulkan"])
def test_the_operators_and_networks_pass(farm, backend):
    card = gpus(farm, backend)[0]
    assert_all_pass(run_each(farm, [(name, sizes) for name in SINGLES for sizes in random_sizes(name)], on=card))
    results = farm.run(["suite:smoke", "suite:imagenet"], on=card)
    assert_all_pass(results)
    for result in results:
        print(f"{backend} {result.name}: {result.timing.median_s:.3g} s, {result.roofline.share:.0%} of the roofline")


def test_every_timer_agrees_with_the_hosts(farm):
    gpus(farm, "cuda")
    assert not [row for row in kfarm_json("doctor")["backends"] if row["state"] == "broken"]


def test_a_timing_beside_tritons_do_bench(farm):
    torch, testing = pytest.importorskip("torch"), pytest.importorskip("triton.testing")
    n = 1 << 26
    (result,) = farm.run(kf.load(EXAMPLES / "saxpy/saxpy.toml"), on="cuda", sizes={"n": n})
    x, y = torch.rand(2, n, device="cuda")
    theirs_s = testing.do_bench(lambda: y.add_(x, alpha=2), return_mode="median") * 1e-3
    print(f"{result.device.name}: kernelfarm {result.timing.median_s:.3g} s, do_bench {theirs_s:.3g} s")
    # Two kernels that are bound by the same memory: this catches a wrong unit or a timed flush, no less.
    assert 0.5 < result.timing.median_s / theirs_s < 2
