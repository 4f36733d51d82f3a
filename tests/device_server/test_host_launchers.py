"""Host functions, built by the real compilers and run against the test drivers."""

import dataclasses
import subprocess

import pytest

import kernelfarm as kf
from kernelfarm.conformance.checks import Group
from kernelfarm.conformance.launchers import judge_call_timer
from kernelfarm.conformance.subject import Subject
from kernelfarm.conformance.suite import run_suite
from kernelfarm.model.result import Result, Status
from tests.support import drivers, gpu_farm, jobs
from tests.support.kernels import QUICK, VECTOR, answer, assert_invalid, assert_passes, run_one, single

SOURCE = f"""#include <cstdio>
#include <cuda_fp16.h>
{drivers.SOURCE}
template <int WIDTH> static void launch(float *y, float *x, double scale, size_t n, cudaStream_t stream) {{
    saxpy<<<(n + WIDTH - 1) / WIDTH, WIDTH, 0, stream>>>(y, x, scale, n);
}}
cudaError_t misbehave(float *y, float *x, double scale, size_t n, int how) {{
    printf("way %d", how);
    if (how == 1) return cudaErrorInvalidValue;
    if (how == 2) launch<2048>(y, x, scale, n, 0);
    if (how == 3) fault<<<1, 1>>>(y, x, scale, n);
    if (how == 4) overrun<<<1, 1024>>>(y, x, scale, n);
    if (how == 5) launch<64>(y, x, scale, n / 2, 0);
    return cudaSuccess;
}}
void mixed(char first, int *out, half second, const Pair &pair, float third, bool fourth) {{
    int digits = first + 10 * (float)second + 100 * pair.small + 1000 * (pair.large + third) - fourth;
    sleepy<<<1, 1>>>(out, digits);
}}
void aside(int *out, int us) {{
    static cudaStream_t stream;
    if (!stream) (void)cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    sleepy<<<1, 1, 0, stream>>>(out, us);
}}
void which_card(int *out) {{
    int card;
    (void)cudaSetDevice(0), (void)cudaGetDevice(&card);
    sleepy<<<1, 1>>>(out, card);
}}
"""
SAXPY = {"y": {**VECTOR, "role": "inout", "expect": "y + 3 * x"}, "x": VECTOR}


@pytest.fixture(scope="module", params=gpu_farm.BACKENDS)
def _gpu(request, tmp_path_factory):
    with gpu_farm.gpu_farm(request.param, tmp_path_factory.mktemp("launchers"), has_tools=True) as cluster:
        yield cluster


@pytest.fixture
def gpu(_gpu):
    return gpu_farm.reset(_gpu)


def host(entry, args, passed, source=SOURCE, files=(), **keys):
    launch = {"source": "k.cu", "entry": entry, "args": passed, **keys}
    return kf.Benchmark(files={"k.cu": source, **dict(files)}, sizes={"n": 1000}, args=args, launch=launch)


def saxpy():
    return host("launch<64>", SAXPY, ["y", "x", 3, "n", 0])


def test_a_launcher_is_checked_and_timed_in_a_process_that_is_not_used_again(gpu):
    for _ in range(2):
        assert_passes(result := run_one(gpu.farm, saxpy()))
        assert result.timing.timer == {"cuda": "cupti", "rocm": "device"}[gpu.backend]
        assert any("timed by events" in each for each in result.warnings) == (gpu.backend == "rocm")
    assert_passes(result := run_one(gpu.farm, drivers.saxpy()))
    assert (result.timing.timer, result.warnings) == ("device", ())
    assert len({process for process, call in gpu.calls() if call == "launch"}) >= 3


def test_a_launcher_runs_under_the_profiler(gpu):
    (gpu.card / "counters").write_text("VALUBusy 90\nVALUUtilization 100\n")
    (result,) = gpu.farm.profile(saxpy(), **QUICK)
    assert_passes(result)
    assert [note for note in result.profile.notes if note.startswith("Under")] == []
    assert sum(call == "mark" for _, call in gpu.calls()) >= 2


def test_numbers_take_the_types_of_the_parameters(gpu):
    args = {**answer(5320), "pair": {"dtype": [["small", "int8"], ["large", "float64"]], "value": [3, 4.5]}}
    assert_passes(run_one(gpu.farm, host("mixed", args, [1, "out", 2, "pair", 0.5, 1])))


@pytest.mark.parametrize("settings", [{}, {"cupti_enable": 35}], ids=["as it is", "without cupti"])
def test_work_on_a_side_stream_is_timed(gpu, settings):
    gpu.set(**settings)
    assert_passes(result := run_one(gpu.farm, host("aside", answer(20000), ["out", 20000])))
    assert result.timing.timer == ("cupti" if gpu.backend == "cuda" and not settings else "device")
    assert min(result.timing.samples_s) >= 0.02  # the kernel's twin sleeps that long


def test_a_kernel_that_is_compared_with_a_launcher_has_its_timer(gpu):
    kernel = single(
        "k.cu", drivers.SOURCE, answer(2000), entry="sleepy", launch={"args": ["out", 2000]}, sizes={"n": 1000}
    )
    run = gpu.farm.submit_compare(kernel, host("aside", answer(2000), ["out", 2000]), budget=1, **QUICK)
    (result,) = run.wait()
    assert_passes(result)
    assert {result.timing.timer, result.versus.baseline.timing.timer} == {
        "cupti" if gpu.backend == "cuda" else "device"
    }


@pytest.mark.parametrize(
    ("how", "status", "says"),
    [
        (1, "crashed", "ErrorOfTheTest: invalid argument."),
        (2, "crashed", "'misbehave' left the error {}ErrorInvalidConfiguration"),
        (3, "crashed", "llegal"),
        (4, "memory_error", "past the end of 'y'"),
        (5, "wrong_answer", "way 5"),
    ],
)
def test_a_launcher_that_fails(gpu, how, status, says):
    result = run_one(gpu.farm, host("misbehave", SAXPY, ["y", "x", 3, "n", how]))
    says = says.format({"cuda": "cuda", "rocm": "hip"}[gpu.backend])
    assert (result.status, says.lower() in result.message.lower()) == (status, True), result.message


def test_a_constant_symbol_is_refused(gpu):
    args = {**SAXPY, "values": {"dtype": "float32", "shape": [4], "symbol": "table"}}
    assert_invalid(run_one(gpu.farm, host("launch<64>", args, ["y", "x", 3, "n", 0])), "symbols can't be set")


def calling(function, **keys):
    source = f"""extern "C" int {function}(int, float, const float *, float *);
void f(float *y, float *x, int n) {{ {function}(n, 3, x, y); }}"""
    return host("f", SAXPY, ["y", "x", "n"], source, **keys)


def test_a_vendors_library_is_found_by_its_symbols(gpu):
    name, function = {"cuda": ("curand", "curandAxpy"), "rocm": ("rocrand", "rocrand_axpy")}[gpu.backend]
    assert "nothing defines" in run_one(gpu.farm, calling("unknown")).message
    assert_invalid(run_one(gpu.farm, calling(function)), function)
    drivers.compile_library(gpu.card / f"lib{name}.so.10", "blas.c", f"-DAXPY={function}")
    assert_passes(result := run_one(gpu.farm, calling(function)))
    # That library works on the host, where no timer of the device's can see it.
    assert result.timing.timer == {"cuda": "host", "rocm": "device"}[gpu.backend]


def test_other_libraries_come_from_the_flags_or_from_libs(gpu):
    assert_invalid(run_one(gpu.farm, calling("axpy", flags=["-lmine"])), "'mine' in the flags can't be loaded")
    drivers.compile_library(library := gpu.card / "libmine.so.2", "blas.c", "-DAXPY=axpy")
    sent = {"libs": ["./libsent.so"], "files": {"libsent.so": library.read_bytes()}}
    for keys in ({"flags": ["-lmine"]}, {"libs": ["mine"]}, sent):
        assert_passes(run_one(gpu.farm, calling("axpy", **keys)))


def test_a_static_library_is_linked_by_the_builder(gpu, open_path):
    subprocess.run(["cc", "-c", "-fPIC", "-DAXPY=axpy", drivers.SOURCES / "blas.c"], check=True, cwd=open_path)
    subprocess.run(["ar", "rc", "libarchived.a", "blas.o"], check=True, cwd=open_path)
    assert_passes(run_one(gpu.farm, calling("axpy", flags=[f"-L{open_path}", "-larchived"])))


@pytest.mark.needs("cc", "nvrtc", "nvcc")
def test_card_0_is_the_leased_card(tmp_path):
    with gpu_farm.gpu_farm("cuda", tmp_path, more_cards=1) as cluster:
        second = next(each for each in cluster.farm.devices() if each.index == 1)
        assert_passes(run_one(cluster.farm, host("which_card", answer(1), ["out"]), on=second))


def test_the_conformance_suite_runs_launchers(gpu):
    with Subject(gpu.farm, gpu.farm.devices()[0]) as subject:
        default, side, timer = run_suite(subject, [Group.LAUNCHERS])
    assert (default.state, side.state) == ("passed", "passed"), (default.message, side.message)
    assert list(timer.figures) == ["on_default_stream_ratio", "on_side_stream_ratio"]


@pytest.mark.parametrize(
    ("backend", "timer", "side_s", "state"),
    [
        ("cuda", "cupti", 1.1, "passed"),
        ("rocm", "device", 1.1, "passed"),
        ("cuda", "device", 1.1, "skipped"),
        ("cuda", "cupti", 0.01, "failed"),
        ("cuda", "device", 0.01, "failed"),
        ("cuda", "cupti", 2, "failed"),
        ("rocm", "host", 1, "failed"),
    ],
)
def test_the_timer_of_calls_must_agree_with_the_events(backend, timer, side_s, state):
    def timed(timer, seconds):
        timing = dataclasses.replace(jobs.TIMING, timer=timer, samples_s=(seconds,))
        return Result(job="j", name="k", sizes={}, status=Status.OK, checked=True, timing=timing)

    calls = {"default": timed(timer, 1), "side": timed(timer, side_s)}
    assert judge_call_timer("launchers", "timer", timed("device", 1), calls, backend).state == state
