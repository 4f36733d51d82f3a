"""`kfarm profile` on the CPU. The bound rests on the kernel's instructions, so a busy host can't change it."""

import platform

import pytest

import kernelfarm as kf
from kernelfarm.conformance.checks import Group
from kernelfarm.conformance.subject import Subject
from kernelfarm.conformance.suite import run_suite
from kernelfarm_device_server.runner.profiling.counters import SOFTWARE, Counters
from tests.support.kernels import QUICK, VECTOR, assert_passes, elementwise, single, write_sleeper
from tests.support.processes import kfarm, kfarm_json

pytestmark = pytest.mark.needs("cc")
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86-64's loops are read")

_NEXT = {"dtype": "int32", "shape": ["n"], "init": "(np.arange(n) * 1664525 + 1013904223) % n"}


def kernel(body, n, **launch):
    """The body begins on line 2."""
    args = {"y": {**VECTOR, "role": "out"}, "x": VECTOR} | ({"next": _NEXT} if "next[" in body else {})
    parameters = "float *restrict y, float *restrict x, " + "int *next, " * ("next" in args)
    source = f"void k({parameters}int n) {{\n{body}\n}}"
    return single("k.c", source, args, launch={"args": [*args, "n"], **launch}, sizes={"n": n})


def profile_one(farm, bench, on="cpu"):
    (result,) = farm.profile(bench, on=on, **QUICK)
    assert result.ok, result.message
    return result


@on_x86
@pytest.mark.parametrize(
    ("body", "n", "bound", "advice"),
    [
        ("for (int i = 0; i < n; i++) y[i] = 3 * x[i];", 1 << 23, "bandwidth", "traffic"),
        (
            "for (int i = 0; i < n; i++) { unsigned h = x[i] > 0;\n"
            "for (int r = 0; r < 8; r++) h = (h + i) * 2654435761u, h ^= h >> 15; y[i] = h >> 8; }",
            1 << 14,
            "arithmetic",
            "arithmetic",
        ),
        (
            "int at = 0;\nfor (int i = 0; i < 99999; i++) at = next[at];\nfor (int i = 0; i < n; i++) y[i] = at;",
            1 << 10,
            "latency",
            "pointer_chase",
        ),
        ("float a = *x;\nfor (int i = 0; i < 99999; i++) a = a * .999f + .001f;\n*y = a;", 1, "latency", "dependency"),
    ],
)
def test_each_bound_is_named_with_what_to_change(farm, body, n, bound, advice):
    profile = profile_one(farm, kernel(body, n)).profile
    assert profile.bound == bound, profile.reason
    (place,) = [each.place for each in profile.advice if each.topic == advice]
    assert place in ({"k.c:3"} if bound == "latency" else {"k.c:2", "k.c:3"})
    assert len(profile.advice) <= 3


@on_x86
def test_a_loop_that_is_not_vectorised_has_the_compilers_reason(farm):
    body = "y[0] = 0;\nfor (int i = 1; i < n; i++)\ny[i] = y[i - 1] * .5f + x[i];"
    profile = profile_one(farm, kernel(body, 1 << 12)).profile
    ((place, is_vectorised, reason),) = [(each.place, each.vectorised, each.text) for each in profile.remarks]
    assert (place, is_vectorised, bool(reason)) == ("k.c:3", False, True)
    assert any(reason.rstrip(".") in each.text for each in profile.advice)


def test_every_back_end_gets_a_roofline_from_its_buffers_and_its_own_probes(farm, backend):
    result = profile_one(farm, elementwise(sizes={"n": 10_000}), backend)
    assert_passes(result)
    assert (result.bytes, result.roofline.share > 0, 0 < result.profile.occupancy <= 1) == (80_000, True, True)
    assert result.profile.tool == "perf" or any("counters" in note for note in result.profile.notes)


@pytest.mark.needs("opencl")
def test_blocks_of_one_thread_are_named(farm):
    bench = elementwise(sizes={"n": 1 << 16}, launch={"block": 1})
    result = profile_one(farm, bench, "opencl")
    # On a busy host each block may take too long for that to be the cause.
    seconds = result.timing.median_s * result.profile.occupancy * result.device.compute_units / (1 << 16)
    assert ("blocks" in [each.topic for each in result.profile.advice]) == (seconds < 50e-9)


def test_each_launch_has_its_share(farm):
    source = "int usleep(int); void brief(int *y) { *y = 1; } void lengthy(int *y) { usleep(20000); }"
    launches = [{"source": "k.c", "entry": entry, "args": ["y"]} for entry in ("brief", "lengthy")]
    args = {"y": {"dtype": "int32", "shape": [1], "expect": 1}}
    profile = profile_one(farm, kf.Benchmark(files={"k.c": source}, args=args, launch=launches)).profile
    assert [(each.entry, round(each.share)) for each in profile.launches] == [("brief", 0), ("lengthy", 1)]
    assert profile.bound == "latency"


def test_a_wrong_kernel_has_no_profile(farm):
    (result,) = farm.profile(elementwise("y[i] = 3 * x[i];"), on="cpu", **QUICK)
    assert (result.status, result.profile) == ("wrong_answer", None)


@pytest.mark.needs("torch")
def test_a_python_function_is_profiled_too(farm, tmp_path):
    (path := tmp_path / "double.py").write_text(
        "import numpy as np\ndef inputs(): return np.ones(1 << 20, np.float32),\n"
        "def reference(x): return x + x\ndef kernel(x): return 2 * x\n"
    )
    result = profile_one(farm, path)
    assert (result.bytes, result.roofline.share > 0) == (8 << 20, True)


def test_the_command_explains_two_benchmarks_and_what_differs(farm, tmp_path):
    a, b = (write_sleeper(tmp_path / name, us) for name, us in (("a", 1000), ("b", 9000)))
    done = kfarm("profile", a, b, "--samples=3", "-o", tmp_path / "raw")
    lines = [line.split()[:2] for line in done.stdout.splitlines()]
    assert (done.returncode, lines.count(["bound", "latency:"]), ["differs", "A"] in lines) == (0, 2, True), done.stdout
    assert len(list((tmp_path / "raw").glob("*/profile.txt"))) == 2
    shown = kfarm_json("show", "last")
    assert [each["profile"]["bound"] for each in shown["results"]] == ["latency"] * 2
    assert shown["differences"][0]["differences"][0]["what"] == "median_s"
    assert kfarm("report", "last", "-o", tmp_path / "report.html").returncode == 0


def test_perf_counts_the_work_inside_it():
    """Few virtual machines have the processor's counters, so the kernel's own clock stands in."""
    counters = Counters({"task_clock": (SOFTWARE, 1)})
    with counters.counting():
        sum(range(1_000_000))
    assert counters.totals.get("task_clock", 0) > 1e5 or "perf_event_paranoid" in counters.problem


@pytest.mark.needs("asan", "git")
def test_the_cpu_conforms(farm):
    (device,) = (each for each in farm.devices() if each.backend == "cpu")
    with Subject(farm, device) as subject:
        checks = {check.name: check for check in run_suite(subject, [Group.TOOLS])}
    assert [(name, each.message) for name, each in checks.items() if each.state == "failed"] == []
    assert {checks[name].state for name in ("profiles", "sanitizer", "a read past a buffer", "a command")} == {"passed"}
