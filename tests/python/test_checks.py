"""What passes, and what doesn't, in a .py benchmark."""

from textwrap import dedent

import numpy as np
import pytest

from tests.support.environments import by_define, write
from tests.support.kernels import QUICK

pytestmark = pytest.mark.needs("torch")


@pytest.fixture
def run(torch_farm, tmp_path):
    def run_text(text, *, one=True, **options):
        results = torch_farm.run(write(tmp_path, "import numpy as np, torch\n" + dedent(text)), **QUICK | options)
        return results[0] if one else by_define(results, "HOW")

    return run_text


def statuses(results):
    return {how: str(result.status) for how, result in results.items()}


def test_a_kernel_that_leaves_part_of_its_output_unwritten_never_passes(run):
    text = """
        DEFINES = {"HOW": ["right", "nothing", "upper", "adds", "later", "numpy", "large"]}
        calls = []
        def inputs(HOW):
            return [torch.ones(10, 10) if HOW != "large" else torch.ones(3000, 3000)]
        def reference(x):
            return x.triu()
        def kernel(x, HOW):
            calls.append(1)
            if HOW == "numpy" and len(calls) == 1:  # NumPy keeps these blocks, and glibc never sees them again
                [np.full(x.shape, 0, np.float32) for _ in range(20)]
            y = torch.from_numpy(np.empty(x.shape, np.float32)) if HOW == "numpy" else torch.empty_like(x)
            upper = torch.ones_like(x, dtype=torch.bool).triu()
            if HOW == "right" or (HOW == "later" and len(calls) == 1):
                y.copy_(x.triu())
            elif HOW in ("upper", "numpy", "large"):
                y[upper] = x[upper]
            elif HOW == "adds":
                y += x.triu()
            return y
    """
    results = run(text, one=False)
    assert statuses(results) == {"right": "ok"} | dict.fromkeys(results.keys() - {"right"}, "wrong_answer")
    assert "45 still hold the poison" in results["upper"].message


def test_outputs_must_be_what_the_reference_returns(run):
    text = """
        DEFINES = {"HOW": ["right", "list", "fewer", "more", "none", "shape", "dtype", "subclass", "text", "index"]}
        class Lazy(torch.Tensor):
            pass
        def inputs():
            return [torch.randn(8, 100)]
        def reference(x):
            return x.max(1)
        def kernel(x, HOW):
            top, at = x.amax(1), x.argmax(1)
            return {
                "right": (top, at), "list": [top.numpy(), at], "fewer": top, "more": (top, at, at), "none": None,
                "shape": (top[:, None], at), "dtype": (top, at.int()), "subclass": (top.as_subclass(Lazy), at),
                "text": (top, "at"), "index": (top, at + 1),
            }[HOW]
    """
    wanted = {
        "fewer": "returned 1 output, where the reference returns 2",
        "more": "returned 3 outputs",
        "none": "returned 0 outputs",
        "shape": "'result[0]' has the shape [8, 1], where the reference returns [8]",
        "dtype": "'result[1]' has the dtype int32, where the reference returns int64",
        "subclass": "returned a subclass, Lazy",
        "text": "returned a str",
        "index": "8 of 8 elements of 'result[1]' are wrong",
    }
    results = run(text, one=False)
    assert statuses(results) == {"right": "ok", "list": "ok"} | dict.fromkeys(wanted, "wrong_answer")
    for how, words in wanted.items():
        assert words in results[how].message


def test_the_last_checks_find_what_like_inputs_hide(run):
    text = """
        DEFINES = {"HOW": ["right", "half", "remembers", "fifth"]}
        kept = []
        def inputs():
            torch.manual_seed(0)
            return [torch.rand(1 << 16).half()]
        def reference(x):
            return x.float().mean().half()
        def kernel(x, HOW):
            kept.append((x[: len(x) // 2] if HOW == "half" else x).float().mean().half())
            return kept[0] if HOW == "remembers" else kept[-1] * (2 if HOW == "fifth" and len(kept) > 4 else 1)
    """
    results = run(text, one=False)
    assert statuses(results) == {"right": "ok"} | dict.fromkeys(("half", "remembers", "fifth"), "wrong_answer")
    assert "generator of your own" in results["half"].message


def test_a_reduction_cannot_skip_its_last_element(run):
    text = """
        DEFINES = {"HOW": [0, 1]}
        def inputs(rng):
            return [rng.random(100_000, np.float32)]
        def reference(x):
            return x.max()
        def kernel(x, HOW):
            return x[: len(x) - HOW].max()
    """
    assert statuses(run(text, one=False)) == {0: "ok", 1: "wrong_answer"}


def test_what_inputs_derives_from_its_samples_stays_true_in_every_check(run):
    result = run("""
        def inputs():
            x = torch.randn(64, 64)
            return [x + x.T, torch.rand(1000).sort().values]
        def reference(symmetric, ordered):
            return symmetric.sum(0), ordered.max()
        def kernel(symmetric, ordered):
            return symmetric.sum(1), ordered[-1]
    """)
    assert result.ok, result.message


def test_only_an_input_that_the_reference_changes_may_be_changed(run):
    text = """
        DEFINES = {"HOW": ["right", "idle", "spoils", "overruns"]}
        def inputs():
            return [torch.randn(1001), torch.randn(1001), 0.5]
        def reference(y, x, a):
            y.add_(x, alpha=a)
        def kernel(y, x, a, HOW):
            if HOW != "idle":
                y += a * x
            if HOW == "spoils":
                x[7] = 0
            if HOW == "overruns":
                import ctypes
                ctypes.memset(y.data_ptr() + y.nbytes, 0, 4)
    """
    results = run(text, one=False)
    assert list(statuses(results).values()) == ["ok", "wrong_answer", "memory_error", "memory_error"]
    assert "its input 'x', first at index 7" in results["spoils"].message
    assert "past the end of 'y', at index 1001" in results["overruns"].message


def test_tensors_keep_their_strides_and_what_they_share(run):
    result = run("""
        import collections
        Options = collections.namedtuple("Options", "scale dtype")
        def inputs():
            packed = torch.randn(6, 3, 10)
            views = [*packed.unbind(1), torch.randn(5, 4).T, torch.randn(7).expand(3, 7), torch.empty(0, 3)]
            return {"views": views, "flipped": np.arange(5.0)[::-1], "options": Options(2, torch.float64), "no": None}
        def reference(views, flipped, options, no):
            return [each.to(options.dtype) * options.scale for each in views], flipped + 1, 3
        def kernel(views, flipped, options, no):
            assert [each.stride() for each in views[:5]] == [(30, 1)] * 3 + [(1, 4), (0, 1)]
            assert views[1].data_ptr() - views[0].data_ptr() == 40 and flipped.strides == (-8,) and no is None
            return [each.double() + each for each in views], flipped + 1, 3
    """)
    assert (result.status, result.checked) == ("ok", True), result.message


@pytest.mark.parametrize(
    "dtype", ["bfloat16", "float16", "float8_e4m3fn", "float8_e5m2", "int8", "uint16", "bool", "int64", "complex64"]
)
def test_every_dtype_passes_when_right_and_fails_when_one_element_is_wrong(run, dtype):
    text = f"""
        DEFINES = {{"HOW": [0, 1]}}
        def inputs():
            return [(torch.rand(70_000) * 50 + 1).to(torch.{dtype})]
        def reference(x):
            return (x.to(torch.complex64 if x.is_complex() else torch.float32) * 1.7).to(x.dtype)
        def kernel(x, HOW):
            y = x.to(torch.complex64 if x.is_complex() else torch.float32) * 1.7
            y[69_000] *= 1 - HOW
            return y.to(x.dtype)
    """
    results = run(text, one=False)
    assert statuses(results) == {0: "ok", 1: "wrong_answer"}, [each.message for each in results.values()]
    assert "1 of 70000 elements of 'result' are wrong. The worst is result[69000]" in results[1].message


def test_an_8_bit_float_may_round_either_way_only_at_a_boundary(run):
    text = """
        DEFINES = {"HOW": [1.0, 1.001, 1.1]}
        def inputs():
            return [torch.randn(100, 100)]
        def reference(x):
            return (x * 3).to(torch.float8_e4m3fn).view(-1)
        def kernel(x, HOW):
            return (x * 3 * HOW).to(torch.float8_e4m3fn).view(-1)
    """
    assert statuses(run(text, one=False)) == {1.0: "ok", 1.001: "ok", 1.1: "wrong_answer"}


def test_a_kernel_that_is_more_exact_than_its_reference_passes_and_a_less_exact_one_does_not(run):
    text = """
        DEFINES = {"HOW": ["float64", "bfloat16"]}
        def inputs():
            return [torch.rand(64, 500) + 100]
        def reference(x):
            return (x * x).mean(1) - x.mean(1) ** 2
        def kernel(x, HOW):
            return x.to(getattr(torch, HOW)).double().var(1, correction=0).float()
    """
    assert statuses(run(text, one=False)) == {"float64": "ok", "bfloat16": "wrong_answer"}


def test_inputs_may_have_other_sizes_and_scalars_in_each_draw(run):
    text = """
        import random
        DEFINES = {"HOW": ["right", "first"]}
        scales = []
        def inputs():
            return [torch.randn(random.randint(500, 1000)), random.random() + 1]
        def reference(x, a):
            return a * x[x > 0], float(x.abs().sum())
        def kernel(x, a, HOW):
            scales.append(a)
            return scales[0 if HOW == "first" else -1] * x[x > 0], x.double().abs().sum().item()
    """
    assert statuses(run(text, one=False)) == {"right": "ok", "first": "wrong_answer"}
    assert run(text, defines={"HOW": "right"}, rotate=4).timing.input_sets == 4


def test_weights_that_the_module_draws_are_the_same_for_the_reference(run):
    result = run("""
        layer, shift = torch.nn.Linear(32, 32), torch.tensor(np.random.default_rng().random(32, np.float32))
        def inputs():
            return torch.randn(4, 32)
        def reference(x):
            return layer(x) + shift
        def kernel(x):
            return x @ layer.weight.T + layer.bias + shift
    """)
    assert result.ok, result.message


def test_each_pass_begins_without_gradients(run):
    result = run("""
        inputs = lambda: [torch.randn(50, requires_grad=True)]
        reference = lambda x: 2 * x
        def kernel(x):
            (x * x).sum().backward()
            return x.grad
    """)
    assert result.ok, result.message


@pytest.mark.parametrize(
    ("settings", "answer", "words"),
    [
        ("ATOL = 100", "x", "a kernel that fills 'result' with zeros would pass. Lower RTOL or ATOL"),
        ("", "(-x.abs() - 1).sqrt()", "1000 of the 1000 values of 'result' are NaN"),
        ("", "None", "returns nothing and changes no input"),
        ("RTOL = [1e-3, None]", "x", "RTOL has 2 values, for the outputs result"),
    ],
)
def test_a_check_that_could_pass_anything_is_refused(run, settings, answer, words):
    result = run(f"{settings}\ninputs = lambda: [torch.randn(1000)]\nreference = kernel = lambda x: {answer}")
    assert result.status == "invalid"
    assert words in result.message


def test_a_tolerance_is_for_the_floats_unless_each_output_has_its_own(run):
    text = """
        {}
        inputs = lambda: [torch.rand(1000) + 1]
        reference = lambda x: (x, (x * 50).int())
        kernel = lambda x: (x + 0.01, (x * 50).int() + 1)
    """
    assert "'result[0]' are wrong" in run(text.format("")).message
    assert "'result[1]' are wrong" in run(text.format("ATOL = 0.02")).message
    assert run(text.format("ATOL = [0.02, 1]")).ok


def test_a_kernel_that_remembers_by_content_is_timed_on_new_inputs(run):
    result = run("""
        import time
        seen = {}
        inputs = lambda: [torch.randn(100)]
        reference = torch.exp
        def kernel(x):
            if (key := x[0].item()) not in seen:
                time.sleep(0.005)
                seen[key] = x.exp()
            return seen[key]
    """)
    assert result.timing.median_s >= 0.005
    assert "learns_inputs" in [each.code for each in result.warning_causes]


def test_saved_arrays_have_the_parameters_names(run, tmp_path):
    text = "inputs = lambda: [torch.randn(3, 5).bfloat16()]\nreference = kernel = lambda x: -x"
    result = run(text, save=tmp_path / "saved")
    with np.load(tmp_path / "saved" / f"{result.job}.npz") as arrays:
        assert arrays["x"].shape == (3, 5)
        assert np.array_equal(arrays["out_result"], -arrays["x"])


def test_a_kernels_temporaries_are_not_faulted_in_again_at_each_call(run):
    text = """
        import resource
        faults = []
        def inputs(): return [torch.randn(8)]
        def reference(x): return -x
        def kernel(x):
            before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
            blocks = [bytearray(100_000) for _ in range(800)]
            faults.append(resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before)
            assert len(faults) != 4 or faults[-1] < faults[0] / 10, faults
            return -x
    """
    result = run(text, samples=5)
    assert result.ok, result.message


def test_the_gradients_that_the_reference_leaves_are_checked(run):
    text = """
        DEFINES = {"HOW": ["right", "skips", "doubles", "late"]}
        calls = []
        def inputs(): return [torch.nn.Linear(8, 8), torch.randn(4, 8)]
        def reference(layer, x):
            (loss := layer(x).square().mean()).backward()
            return loss
        def kernel(layer, x, HOW):
            calls.append(1)
            loss = (layer(x) ** 2).mean()
            if HOW != "skips" and (HOW != "late" or len(calls) == 1):
                (2 * loss if HOW == "doubles" else loss).backward()
            return loss
    """
    results = run(text, one=False)
    assert statuses(results) == {"right": "ok"} | dict.fromkeys(["skips", "doubles", "late"], "wrong_answer")
    assert "'layer.weight.grad' are wrong" in results["skips"].message


def test_a_reference_that_returns_a_gradient_asks_for_no_others(run):
    result = run("""
        weight = torch.randn(50, requires_grad=True)
        def inputs(): return [torch.randn(50, requires_grad=True), torch.randn(50, requires_grad=True)]
        def reference(x, y):
            (x * y * weight).sum().backward()
            return x.grad.clone()
        def kernel(x, y): return (y * weight).detach()
    """)
    assert result.ok, result.message


def test_a_gradient_outside_the_arguments_is_refused(run):
    result = run("""
        layer = torch.nn.Linear(8, 8)
        def inputs(): return [torch.randn(4, 8)]
        def reference(x):
            (loss := layer(x).sum()).backward()
            return loss
        def kernel(x): return layer(x).sum()
    """)
    assert (result.status, "'layer.weight', which isn't among" in result.message) == ("invalid", True), result.message


@pytest.mark.parametrize("work", ["torch.optim.SGD([p], lr=sign / 10 + 0.2).step()", "(sign * p * p).sum().backward()"])
def test_a_gradient_that_inputs_gives_travels_with_its_tensor(run, work):
    text = f"""
        DEFINES = {{"HOW": [1, -1]}}
        def inputs():
            (p := torch.nn.Parameter(torch.randn(100))).grad = torch.randn(100)
            return [p]
        def reference(p, sign=1): {work}
        def kernel(p, HOW): reference(p, HOW)
    """
    assert [str(each.status) for each in run(text, one=False).values()] == ["ok", "wrong_answer"]


def test_a_reference_that_is_random_is_blamed_in_place_of_the_kernel(run):
    result = run("inputs = lambda: [torch.randn(1000)]\nreference = kernel = lambda x: torch.dropout(x, 0.5, True)")
    assert (result.status, "each time that it is called" in result.message) == ("invalid", True), result.message
