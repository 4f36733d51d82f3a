"""--sanitize on the CPU, with the real sanitizers. Each bad kernel gives the right answer without them."""

import pytest

from tests.support.cluster import Cluster
from tests.support.kernels import answer, assert_invalid, assert_passes, elementwise, run_one, single, write_waiter
from tests.support.processes import kfarm

pytestmark = pytest.mark.needs("cc", "asan")

_HARMLESS = "#include <stdlib.h>\nint table[4]; volatile int at = 4, sink;\nvoid k(int *out) {{ *out = 1;\n{}\n}}"


def sanitized(farm, bench):
    return run_one(farm, bench, on="cpu", sanitize=True)


def test_a_right_kernel_is_checked_and_not_timed(farm):
    result = sanitized(farm, elementwise())
    assert_passes(result)
    assert (result.timing, result.device.sanitizer, result.is_only_built) == (None, "asan", False)


def test_a_wrong_answer_is_still_wrong(farm):
    assert sanitized(farm, elementwise("y[i] = 3 * x[i];")).status == "wrong_answer"


@pytest.mark.parametrize("n", [1000, 1001])
@pytest.mark.parametrize("index", ["i + 1", "i - 1"])
def test_a_read_one_element_outside_a_buffer_is_found(farm, index, n):
    bench = elementwise(f"y[i] = 2 * x[i] + 0 * (((volatile float *)x)[{index}] > 0);", sizes={"n": n})
    result = sanitized(farm, bench)
    assert result.status == "memory_error"
    assert "k.c:3: an access just outside a buffer, a read of 4 bytes" in result.message


@pytest.mark.parametrize(
    ("statement", "says"),
    [
        ("int own[4] = {0}, *volatile p = own; sink = p[at];", "stack-buffer-overflow, a read of 4 bytes, at 'own'"),
        ("int *volatile p = table; sink = p[at];", "global-buffer-overflow, a read of 4 bytes, at 'table'"),
        ("int *volatile p = malloc(16); sink = p[at];", "heap-buffer-overflow, a read of 4 bytes"),
        ("int *volatile p = malloc(16); free(p); sink = *p;", "heap-use-after-free"),
        ("sink = at + 2147483647;", "undefined behaviour: signed integer overflow"),
        ("sink = 1 << 10 * at;", "undefined behaviour: shift exponent 40"),
        ("sink = 1e30f * at;", "undefined behaviour: 4e+30 is outside the range"),
        ("sink = table[at];", "undefined behaviour: index 4 out of bounds"),
    ],
)
def test_a_finding_has_its_file_and_line(farm, statement, says):
    bench = single("sub/k.c", _HARMLESS.format(statement), answer(1))
    assert_passes(run_one(farm, bench))
    result = sanitized(farm, bench)
    assert (result.status, f"sub/k.c:4: {says}" in result.message) == ("memory_error", True), result.message
    assert [each.path for each in result.artifacts] == ["sanitizer.txt"]


def test_a_fault_in_a_header_or_in_libc_is_placed_in_the_users_code(farm):
    header = "#include <string.h>\nstatic inline void clear(int *to, int n) {\nmemset(to, 0, 4 * n);\n}"
    source = '#include "util.h"\nvolatile int two = 2;\nvoid k(int *out) { clear(out, two); }'
    result = sanitized(farm, single("k.c", source, answer(0), files={"util.h": header}))
    assert (result.status, "util.h:3" in result.message) == ("memory_error", True), result.message


@pytest.mark.needs("c++")
def test_cpp_that_throws_and_leaks_passes(farm):
    source = """#include <stdexcept>
    #include <vector>
    extern "C" void k(int *out) { new int; try { std::vector<int>().at(1); } catch (std::exception &) { *out = 1; } }"""
    assert_passes(sanitized(farm, single("k.cpp", source, answer(1))))


@pytest.mark.needs("c++")
def test_a_read_past_a_vectors_size_is_found(farm):
    source = """#include <vector>\nvolatile int sink;
    extern "C" void k(int *out) { std::vector<int> v(2); v.reserve(99); sink = v[20]; *out = 1; }"""
    result = sanitized(farm, single("k.cpp", source, answer(1)))
    assert (result.status, "k.cpp:3: container-overflow" in result.message) == ("memory_error", True), result.message


def test_each_thread_of_a_parallel_launch_is_checked(farm):
    source = "volatile int sink;\nvoid k(int *out, int task, int tasks) {\nsink = out[task]; *out = 1;\n}"
    result = sanitized(farm, single("k.c", source, answer(1), launch={"parallel": 2}))
    assert (result.status, "k.c:3" in result.message) == ("memory_error", True), result.message


def test_a_later_ordinary_run_gets_the_ordinary_build(farm):
    bench = single("k.c", _HARMLESS.format("sink = at + 2147483646;"), answer(1))
    assert sanitized(farm, bench).status == "memory_error"
    assert_passes(run_one(farm, bench))


@pytest.mark.parametrize("flag", ["-fno-sanitize=all", "-fno-sanitize=address", "-fsanitize-recover=all", "-g0"])
def test_a_manifests_flags_cannot_turn_a_finding_into_a_pass(farm, flag):
    source = _HARMLESS.format("int *volatile p = table; sink = p[at];")
    assert not sanitized(farm, single("k.c", source, answer(1), launch={"flags": [flag]})).ok


def test_what_cannot_be_instrumented_is_refused(farm, tmp_path):
    assert_invalid(sanitized(farm, write_waiter(tmp_path)), "only to C and C++, unlike waiter.ll")


@pytest.mark.needs("vulkan")
def test_a_back_end_with_no_sanitizer_is_refused(farm):
    result = run_one(farm, elementwise(), on="vulkan", sanitize=True)
    assert (result.status, "--sanitize isn't offered on vulkan" in result.message) == ("no_device", True)


def test_the_command_fails_and_prints_the_finding(farm, tmp_path):
    (tmp_path / "k.c").write_text(_HARMLESS.format("sink = table[at];"))
    (tmp_path / "k.toml").write_text("""args.out = { dtype = "int32", shape = [1], expect = 1 }
        launch = [{ source = "k.c", entry = "k", args = ["out"] }]""")
    done = kfarm("run", tmp_path / "k.toml", "--sanitize")
    assert (done.returncode, "k.c:4: undefined behaviour" in done.stdout) == (1, True), done.stdout


@pytest.mark.needs("clang")
def test_clangs_checks_work_too_and_it_gives_remarks(tmp_path):
    with Cluster(tmp_path / "cluster") as cluster:
        cluster.tracker()
        cluster.builder(env={"CC": "clang-19"})
        cluster.cpu_server("desk")
        farm = cluster.connect()
        assert_passes(sanitized(farm, elementwise()))
        result = sanitized(farm, elementwise("y[i] = 2 * x[i] + 0 * (((volatile float *)x)[i + 1] > 0);"))
        assert (result.status, "k.c:3" in result.message) == ("memory_error", True), result.message
        (result,) = farm.profile(elementwise(), samples=3)
        assert [(each.place, each.vectorised) for each in result.profile.remarks] == [("k.c:2", True)]
