"""The checks that need a GPU: `pytest -m gpu -s -n0`. `-k cuda` or `-k faults` narrows them.

The conformance suite runs on each model of GPU that the farm has. One test also needs nvidia-cublas,
and the Python kernels need torch and triton, here or in KFARM_PYTHON.
"""

import os
import time

import pytest

import kernelfarm as kf
from kernelfarm.conformance.checks import Group
from kernelfarm.conformance.examples import EXAMPLES
from kernelfarm.conformance.subject import Subject
from kernelfarm.conformance.suite import run_suite
from kernelfarm.model.languages import BACKENDS
from kernelfarm.model.selector import preference
from tests.support.faults import assert_explained
from tests.support.kernels import QUICK, assert_passes, run_one
from tests.support.shapes import assert_all_pass

pytestmark = [pytest.mark.gpu, pytest.mark.timeout(600)]


@pytest.fixture(scope="module")
def gpus(farm):
    """One of each back end and model, best first."""
    found = {device.model: device for device in farm.devices() if device.kind == "gpu"}
    assert found, f"there is no GPU: {[worker.problems for worker in farm.status().workers]}"
    return sorted(found.values(), key=preference)


def require_nvidia(gpus):
    if not (cards := [device for device in gpus if device.backend == "cuda"]):
        pytest.skip("there is no GPU under cuda")
    return cards


def require_host_code(gpus):
    if not (cards := [device for device in gpus if device.backend in ("cuda", "rocm")]):
        pytest.skip("there is no GPU under cuda or rocm")
    return cards


def assert_conforms(farm, device, groups):
    # CUDA can preempt a kernel, so a display outlives an endless one.
    endless = device.backend == "cuda" or bool(os.environ.get("KFARM_TEST_ENDLESS"))
    start, checks = time.monotonic(), []
    with Subject(farm, device, endless) as subject:
        for check in run_suite(subject, groups):
            checks.append(check)
            print(f"{time.monotonic() - start:5.1f} s {device.id} {check.name}: {check.state} {check.message}")
    assert [(each.name, each.message) for each in checks if each.state == "failed"] == []
    # Any other skip is a missing compiler, framework or timer, and would leave the GPU untested.
    optional = "cupy", "counters", "energy"
    skipped = [each for each in checks if each.state == "skipped" and not is_fault(each) and each.name not in optional]
    assert [(each.name, each.message) for each in skipped] == []
    for check in filter(is_fault, checks):
        assert_explained(check)
    if device.backend == "cuda":
        for result in (result for check in checks if check.group == Group.EXAMPLES for result in check.jobs):
            assert (result.timing.timer, result.timing.conditions["sm_clock_mhz"] > 0) == ("device", True)
            assert not any("delay of launching" in warning for warning in result.warnings)


def is_fault(check):
    return check.group == Group.FAULTS and check.name not in ("no fault", "all")


@pytest.mark.parametrize("group", Group)
@pytest.mark.parametrize("name", [each for each in BACKENDS if each != "cpu"])
def test_each_gpu_conforms(farm, gpus, name, group):
    if not (own := [device for device in gpus if device.backend == name]):
        problems = [worker.problems[name] for worker in farm.status().workers if name in worker.problems]
        pytest.skip(" ".join([f"there is no GPU under {name}.", *problems]))
    for device in own:
        assert_conforms(farm, device, [group])


def test_the_other_binding_conforms(gpus, cluster):
    """PyCUDA runs the same binaries as cuda-bindings, so the operators and the comparison would show nothing new."""
    require_nvidia(gpus)
    pytest.importorskip("pycuda")
    cluster.tracker()
    cluster.builder()
    cluster.worker("device-server", "--backend=cuda", env={"KFARM_CUDA_BINDING": "pycuda"})
    farm = cluster.connect()
    assert_conforms(farm, farm.devices()[0], [Group.EXAMPLES, Group.TIMER, Group.LAUNCHERS, Group.FAULTS])


def test_each_view_of_an_nvidia_card_is_the_same_physical_device(farm, gpus):
    names = {card.name for card in require_nvidia(gpus)}
    cards = {device.physical for device in farm.devices() if device.backend == "cuda"}
    if not (views := [device for device in farm.devices() if device.backend != "cuda" and device.name in names]):
        pytest.skip("neither OpenCL nor Vulkan has the card")
    assert {view.physical for view in views} <= cards


def test_the_networks_pass_at_full_size(farm, gpus):
    results = farm.run(["suite:smoke", "suite:imagenet"], on=gpus[0], **QUICK)
    assert_all_pass(results)
    for result in results:
        print(f"{result.name}: {result.timing.median_s:.3g} s, {result.roofline.share:.0%} of the roofline")


CUBLAS = """#include <cublas_v2.h>
void sgemm(float *c, const float *a, const float *b, int n) {
    static cublasHandle_t handle;
    const float one = 1, zero = 0;
    if (!handle) cublasCreate(&handle);
    cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, n, n, n, &one, b, n, a, n, &zero, c, n);
}
"""
BAD_LAUNCH = """__global__ void fill(float *c) { c[threadIdx.x] = 1; }
void too_wide(float *c, const float *, const float *, int) { fill<<<1, 4096>>>(c); }
"""


def matmul_by(entry, source):
    matrix = {"dtype": "float32", "shape": ["n", "n"]}
    args = {"a": matrix, "b": matrix, "c": {**matrix, "expect": "a @ b"}}
    launch = {"source": "k.cu", "entry": entry, "args": ["c", "a", "b", "n"]}
    return kf.Benchmark(files={"k.cu": source}, sizes={"n": 512}, args=args, launch=launch)


def test_a_host_function_calls_cublas(farm, gpus):
    for card in require_nvidia(gpus):
        assert_passes(result := run_one(farm, matmul_by("sgemm", CUBLAS), on=card))
        assert result.timing.timer == "cupti", result.warnings


def test_a_host_functions_launch_error_is_reported(farm, gpus):
    for card in require_host_code(gpus):
        result = run_one(farm, matmul_by("too_wide", BAD_LAUNCH), on=card)
        assert (result.status, "ErrorInvalid" in result.message) == ("crashed", True), result.message


def test_tvms_kernels_pass(farm, gpus, tmp_path):
    tvm = pytest.importorskip("tvm")
    twice = tvm.script.from_source("""
@T.prim_func(s_tir=True)
def main(x: T.Buffer((64,), "float32"), y: T.Buffer((64,), "float32")):
    for i in T.thread_binding(64, "threadIdx.x"):
        y[i] = x[i] + x[i]
""")
    vector = {"dtype": "float32", "shape": [64]}
    for card in require_host_code(gpus):
        key, path = "arch" if card.backend == "cuda" else "mcpu", tmp_path / f"{card.backend}.tar"
        target = tvm.target.Target({"kind": card.backend, key: kf.Target.parse(card.target).text(key).split(":")[0]})
        with target:
            tvm.tirx.build(twice, target=target).export_library(str(path))
        launch = {"source": str(path), "entry": "main", "args": ["x", "y"]}
        bench = kf.Benchmark(args={"x": vector, "y": {**vector, "expect": "2 * x"}}, launch=launch)
        assert_passes(run_one(farm, bench, on=card))


def test_a_timing_beside_tritons_do_bench(farm, gpus):
    require_nvidia(gpus)
    torch, testing = pytest.importorskip("torch"), pytest.importorskip("triton.testing")
    n = 1 << 26
    (result,) = farm.run(kf.load(EXAMPLES / "saxpy/saxpy.toml"), on="cuda", sizes={"n": n})
    x, y = torch.rand(2, n, device="cuda")
    theirs_s = testing.do_bench(lambda: y.add_(x, alpha=2), return_mode="median") * 1e-3
    print(f"{result.device.name}: kernelfarm {result.timing.median_s:.3g} s, do_bench {theirs_s:.3g} s")
    # Two kernels that are bound by the same memory: this catches a wrong unit or a timed flush, no less.
    assert 0.5 < result.timing.median_s / theirs_s < 2
