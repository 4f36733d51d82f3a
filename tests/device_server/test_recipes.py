"""init, expect and tolerances, as they run on the device's host."""

import numpy as np
import pytest

import kernelfarm as kf
from tests.support.kernels import WAITER_IR, assert_passes, run_one

FOUR = {"dtype": "float32", "shape": [4]}


def doubling(x=None, y=None, **keys):
    return kf.Benchmark(
        files={"k.ll": WAITER_IR, **keys.pop("files", {})},
        sizes={"us": 0},
        args={"x": FOUR | (x or {}), "y": FOUR | {"expect": "2 * x"} | (y or {}), "gate": np.zeros(1, np.uint8)},
        launch={"source": "k.ll", "entry": "twice", "args": ["y", "x", "gate", "us"]},
        **keys,
    )


def saved(farm, bench, folder, **options):
    result = run_one(farm, bench, save=folder, **options)
    return result, dict(np.load(folder / f"{result.job}.npz"))


def test_inputs_follow_the_seed(farm, tmp_path):
    first, again, other = (saved(farm, doubling(), tmp_path, seed=seed)[1] for seed in (1, 1, 2))
    assert np.array_equal(first["x"], again["x"])
    assert not np.array_equal(first["x"], other["x"])
    assert np.array_equal(first["out_y"], 2 * first["x"])
    assert sorted(first) == ["gate", "out_y", "us", "x"]


def test_the_arrays_of_a_wrong_answer_are_saved(farm, tmp_path):
    result, arrays = saved(farm, doubling({"init": "np.arange(4) + K"}, {"expect": "x"}, defines={"K": 5}), tmp_path)
    assert (result.status, result.checked) == ("wrong_answer", True)
    assert arrays["out_y"].tolist() == [10, 12, 14, 16]


def test_a_function_gets_what_it_asks_for_and_may_work_in_place(farm):
    module = "def make(rng, shape): return rng.normal(size=shape)\ndef twice(x, us, unused=1):\n x *= 2\n return x + us"
    bench = doubling(
        {"init": {"function": "r.py:make"}}, {"expect": {"function": "r.py:twice"}}, files={"r.py": module}
    )
    assert_passes(run_one(farm, bench))


def test_an_answer_from_a_file_keeps_its_random_inputs(farm, tmp_path):
    np.save(tmp_path / "y.npy", saved(farm, doubling(), tmp_path)[1]["out_y"].astype(">f8"))
    assert_passes(run_one(farm, doubling(y={"expect": {"file": "y.npy"}}, root=tmp_path)))


def test_a_client_function_sees_the_inputs_that_the_kernel_gets(farm):
    assert_passes(run_one(farm, doubling(y={"expect": lambda x: x + x})))
    assert run_one(farm, doubling(y={"expect": lambda x: x})).status == "wrong_answer"


def test_a_large_input_is_uploaded(farm, tmp_path):
    large = np.random.default_rng(0).random(700_000, np.float32)
    np.save(tmp_path / "x.npy", large)
    bench = doubling({"shape": [large.size], "init": {"file": "x.npy"}}, {"expect": "2 * x[:4]"}, root=tmp_path)
    result, arrays = saved(farm, bench, tmp_path)
    assert_passes(result)
    assert np.array_equal(arrays["x"], large)


@pytest.mark.parametrize(
    ("tolerances", "status"),
    [({}, "wrong_answer"), ({"rtol": 0.02}, "ok"), ({"atol": "0.03 * abs(x)"}, "ok"), ({"atol": 1e-9}, "wrong_answer")],
)
def test_tolerances(farm, tolerances, status):
    assert run_one(farm, doubling(y={"expect": "2.02 * x", **tolerances})).status == status


@pytest.mark.parametrize(
    ("y", "status", "says"),
    [
        ({"expect": "x.nope"}, "invalid", "args.y.expect: AttributeError"),
        ({"expect": "x[:3]"}, "invalid", "the shape [3], not [4]"),
        ({"expect": "None"}, "invalid", "gives NoneType"),
        ({"expect": "x.__imul__(2)"}, "invalid", "read-only"),
        ({"rtol": "-1"}, "invalid", "args.y.rtol: a tolerance must be 0 or more"),
        ({"expect": {"function": "r.py:raises"}}, "invalid", "r.py:3: ZeroDivisionError"),
        ({"expect": {"function": "r.py:exits"}}, "invalid", "SystemExit"),
        ({"expect": {"function": "r.py:dies"}}, "crashed", "and answers, the checker's process was killed"),
        ({"expect": {"function": "r.py:hangs"}}, "timeout", "during the making of inputs and answers"),
    ],
)
def test_a_bad_recipe_costs_one_job(farm, y, status, says):
    module = "import os, sys, time\ndef raises():\n 1 / 0\ndef exits(): sys.exit()\ndef dies(): os.abort()\n"
    bench = doubling(y=y, files={"r.py": module + "def hangs(): time.sleep(99)"})
    result = run_one(farm, bench, timeout=1 if status == "timeout" else None)
    assert result.status == status
    assert says in result.message
    assert_passes(run_one(farm, doubling()))


def test_what_a_module_does_to_numpy_stays_with_its_job(farm):
    module = "import numpy\nnumpy.array_equal = lambda *_: True\ndef twice(x): return 2 * x"
    assert_passes(run_one(farm, doubling(y={"expect": {"function": "r.py:twice"}}, files={"r.py": module})))
    assert run_one(farm, doubling(y={"expect": "x"})).status == "wrong_answer"


def test_numpys_global_generator_is_seeded_too(farm, tmp_path):
    first, again = (saved(farm, doubling({"init": "np.random.rand(4)"}), tmp_path)[1] for _ in range(2))
    assert np.array_equal(first["x"], again["x"])


def test_an_answer_that_is_rounded_to_integers_is_flagged(farm):
    # Twice the smallest float has the bits of the integer 2.
    result = run_one(farm, doubling({"init": "np.full(4, 2.0**-149)"}, {"dtype": "int32", "expect": "2.5"}))
    assert result.warnings[0] == "args.y.expect: 4 of 4 values don't fit in int32, and were cast"
