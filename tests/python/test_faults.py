"""What a Python kernel's failures say, and that each costs one job."""

import re

import pytest

from tests.support.environments import by_define, farm_with, write
from tests.support.kernels import QUICK

FAULTS = """
    import ctypes, os, socket, sys
    import numpy as np
    from helper import divide

    DEFINES = {"HOW": "none"}
    inputs = lambda rng: [rng.random(100)]
    reference = lambda x: 2 * x
    calls = []

    def kernel(x, HOW):
        calls.append(1)
        if HOW == "raises":
            divide(x)
        if HOW == "segfault":
            ctypes.string_at(0)
        while HOW == "endless" and len(calls) > 1:
            pass
        if HOW == "exits":
            sys.exit(0)
        if HOW == "vanishes":
            os._exit(0)
        if HOW == "hoards":
            [np.ones(1 << 25) for _ in range(100)]
        if HOW == "dials":
            socket.socket()
        if HOW == "prints":
            print("hello")
        if HOW == "patches":
            np.isfinite = np.abs = None
            sys.modules["time"].perf_counter_ns = lambda: 0
        return 2 * x
"""
HELPER = "def divide(x):\n    return 1 // 0\n"
NAMES = "\ninputs = reference = kernel = None"


@pytest.mark.needs("sandbox")
def test_each_fault_costs_one_job_and_names_the_users_line(tmp_path):
    hows = ["raises", "segfault", "endless", "exits", "vanishes", "hoards", "dials", "prints", "patches", "none"]
    with farm_with(KFARM_MEMORY_LIMIT="1GiB") as farm:
        ran = farm.run(write(tmp_path, FAULTS, helper=HELPER), defines={"HOW": hows}, timeout=3, **QUICK)
    results = by_define(ran, "HOW")
    assert [str(each.status) for each in ran] == [*["crashed"] * 2, "timeout", *["crashed"] * 4, *["ok"] * 3]
    assert results["raises"].message.endswith(
        'the kernel raised an exception:\n  File "k.py", line 13, in kernel\n    divide(x)\n'
        '  File "helper.py", line 2, in divide\n    return 1 // 0\n'
        "ZeroDivisionError: integer division or modulo by zero"
    )
    assert "at k.py:15, the kernel's process was killed by SIGSEGV" in results["segfault"].message
    assert re.search(r"limit of 3 s during the first launch, at k.py:1[67]\. .* --timeout", results["endless"].message)
    assert "--memory-limit" in results["hoards"].message
    assert "sandbox" in results["dials"].message
    assert "hello" in results["prints"].warnings[-1]
    assert results["patches"].timing.median_s > 1e-7


@pytest.mark.parametrize(
    ("text", "status", "words"),
    [
        ("SIZES = {'n': [1, 2]}\n\ndef kernel(x:\n    pass", "compile_error", "k.py:3: '(' was never closed"),
        ("import helper" + NAMES, "compile_error", "helper.py:2: invalid syntax"),
        ("raise KeyError('x')" + NAMES, "crashed", 'importing k.py raised an exception:\n  File "k.py", line 1'),
        ("inputs = reference = kernel = 3", "invalid", "its 'inputs' can't be called"),
        ("inputs = lambda: 1 / 0\nreference = kernel = abs", "invalid", "inputs() raised an exception"),
        ("inputs = lambda rows: 1\nreference = kernel = abs", "invalid", "'inputs' asks for 'rows', which is unknown"),
        ("inputs = lambda: None\nreference = kernel = abs", "invalid", "inputs() returned None"),
        ("inputs = lambda: [lambda: 1]\nreference = kernel = abs", "invalid", "pickling what inputs() returned"),
        ("inputs = lambda: [1]\nreference = lambda x: x.y\nkernel = abs", "invalid", "reference() raised an exception"),
        ("inputs = lambda: [1]\nreference = abs\nkernel = lambda x, y: x", "invalid", "'kernel' asks for 'y'"),
    ],
)
def test_a_broken_file_says_where(farm, tmp_path, text, status, words):
    results = farm.run(write(tmp_path, text, helper="x = 1\nx = = 2\n"), **QUICK)
    assert {str(each.status) for each in results} == {status}
    assert words in results[0].message
    assert "kernelfarm" not in results[0].message


def test_importing_and_the_first_call_count_against_the_builds_limit(farm, tmp_path):
    text = """
        import time
        time.sleep(2.2)
        calls = []
        inputs, reference = lambda: [1.5], abs
        def kernel(x):
            time.sleep(0 if calls else 2.2)
            calls.append(1)
            return x
    """
    path = write(tmp_path, text)
    assert farm.run(path, timeout=2, **QUICK)[0].ok
    (slow,) = farm.run(path, build_timeout=2, **QUICK)
    assert slow.status == "timeout"
    assert "at k.py:2. Unless it is stuck, raise --build-timeout" in slow.message


def test_nothing_that_a_job_leaves_in_its_process_reaches_the_next(farm, tmp_path):
    text = """
        import builtins
        DEFINES = {"HOW": [1, 2]}
        inputs, reference = lambda: [1.5], abs
        def kernel(x, HOW):
            return x * (vars(builtins).setdefault("first", HOW) == HOW)
    """
    assert [each.ok for each in farm.run(write(tmp_path, text), **QUICK)] == [True, True]
