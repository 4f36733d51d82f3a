"""Python as a manifest's launch, and as its reference."""

import pytest

import kernelfarm as kf
from tests.support.kernels import QUICK, VECTOR

NUMPY = """
import numpy as np

def scale(y, x, a, n, OFF):
    assert (type(x), type(a), type(n)) == (np.ndarray, float, int)
    np.multiply(x[: n - OFF], a, out=y[: n - OFF])

def spoil(y, x, a, n):
    np.multiply(x, a, out=y)
    x[:1] = 5

def square(x):
    return x * x

def total(squares):
    return squares.sum(), squares.astype(np.float64)
"""
TORCH = """
import torch

def product(a, b):
    assert a.dtype == torch.bfloat16
    return a @ b

def exact(a, b, n):
    assert isinstance(a, torch.Tensor) and type(n) is int
    return a.double() @ b.double()

def noise(shape):
    return torch.randn(shape)

def judge(x, out_y):
    assert torch.equal(out_y, 2 * x)
"""


def scaling(entry="scale", **keys):
    args = {"x": VECTOR, "y": {**VECTOR, "expect": "a * x"}, "a": {"dtype": "float32", "value": 3}}
    launch = {"source": "k.py", "entry": entry, "args": ["y", "x", "a", "n"]}
    return kf.Benchmark(files={"k.py": NUMPY}, args=args, launch=launch, **keys)


def test_a_launch_gets_arrays_numbers_and_the_defines_that_it_names(farm):
    results = farm.run(scaling(sizes={"n": [0, 1000]}, defines={"OFF": [0, 1]}), on="cpu", **QUICK)
    assert [str(each.status) for each in results] == ["ok", "ok", "ok", "wrong_answer"]
    assert results[0].build.compiler.startswith("Python 3.")
    assert farm.run(scaling("spoil", sizes={"n": 9}), on="cpu", **QUICK)[0].status == "memory_error"


@pytest.mark.parametrize(
    ("returns", "words"),
    [
        (["sum", "wide"], ""),
        (["wide", "sum"], "'wide' has the shape [], where the manifest has [100]"),
        (["sum", "squares"], "'squares' has the dtype float64, where the manifest has float32"),
        (["sum"], "returned 2 outputs, where the manifest has 1"),
    ],
)
def test_what_one_launch_returns_is_passed_to_the_next(farm, returns, words):
    args = {"x": VECTOR, "squares": {**VECTOR, "expect": "x * x"}}
    args["sum"] = {"dtype": "float32", "shape": [1], "expect": "(x * x).sum()"}
    args["wide"] = {**VECTOR, "dtype": "float64", "role": "scratch"}
    first = {"source": "k.py", "entry": "square", "args": ["x"], "returns": ["squares"]}
    second = {"source": "k.py", "entry": "total", "args": ["squares"], "returns": returns}
    benchmark = kf.Benchmark(files={"k.py": NUMPY}, sizes={"n": 100}, args=args, launch=[first, second])
    (result,) = farm.run(benchmark, on="cpu", **QUICK)
    assert result.status == ("wrong_answer" if words else "ok")
    assert words in result.message
    assert words or [each.entry for each in result.timing.launches] == ["square", "total"]


@pytest.mark.needs("torch")
def test_a_torch_launch_is_held_to_a_torch_reference(torch_farm):
    square = {"dtype": "bfloat16", "shape": ["n", "n"]}
    args = {"a": {**square, "init": {"function": "k.py:noise", "arrays": "torch"}}, "b": square}
    args["c"] = {**square, "expect": {"function": "k.py:exact", "arrays": "torch"}}
    launches = [{"source": "k.py", "entry": "product", "args": list(order), "returns": ["c"]} for order in ("ab", "ba")]
    both = [kf.Benchmark(files={"k.py": TORCH}, sizes={"n": 64}, args=args, launch=each) for each in launches]
    assert [str(each.status) for each in torch_farm.run(both, on="cpu", **QUICK)] == ["ok", "wrong_answer"]
    assert "which lacks ml_dtypes" in torch_farm.run(both[0], on="cpu", python="bare")[0].message


@pytest.mark.needs("torch", "cc", "opencl")
def test_a_kernel_of_any_back_end_may_have_a_torch_check(torch_farm):
    files = {"k.py": TORCH, "k.c": "void k(float *y, float *x) { for (int i = 0; i < 8; i++) y[i] = F * x[i]; }"}
    files["k.cl"] = "kernel void k(global float *y, global float *x) { int i = get_global_id(0); y[i] = F * x[i]; }"
    benchmark = kf.Benchmark(
        files=files,
        sizes={"n": 8},
        defines={"F": [2, 3]},
        args={"x": VECTOR, "y": {**VECTOR, "role": "out"}},
        check={"function": "k.py:judge", "arrays": "torch"},
        launch={"source": ["k.c", "k.cl"], "entry": "k", "args": ["y", "x"], "threads": 8, "block": 8},
    )
    results = torch_farm.run(benchmark, on=["cpu", "opencl"], **QUICK)
    assert [str(each.status) for each in results] == ["ok", "ok", "wrong_answer", "wrong_answer"]
