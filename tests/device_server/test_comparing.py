import math
import os
import random

import pytest

from kernelfarm_device_server.measuring.blocks import Contender, take_turns
from tests.support.kernels import SLEEPER_C, VECTOR, WIDE, elementwise, sleeper

pytestmark = pytest.mark.needs("cc")


def with_statement(statement):
    return sleeper(source="#include <stdio.h>\n#include <stdlib.h>\n" + SLEEPER_C.replace("usleep(US);", statement))


@pytest.mark.parametrize(("a", "b", "verdict"), [(2000, 6000, "slower"), (6000, 2000, "faster"), (4000, 4000, "same")])
def test_verdicts(farm, a, b, verdict):
    (compared,) = farm.compare(sleeper(a), sleeper(b), on="cpu", **WIDE)
    assert (compared.verdict, compared.checked, compared.unchanged) == (verdict, True, a == b)
    assert compared.ci[0] <= compared.ratio <= compared.ci[1]
    assert compared.b.timing.stop == "converged"
    assert len(compared.a.timing.samples_s) == len(compared.b.timing.samples_s) == 3 * compared.replicates >= 21


def test_both_sides_share_each_back_end_and_a_spent_budget_is_inconclusive(farm, backend):
    inout = elementwise("y[i] += x[i];", args={"y": {**VECTOR, "role": "inout", "expect": "x + y"}})
    (compared,) = farm.compare(elementwise(), inout, on=backend, budget=1e-3)
    assert (compared.status, compared.message, compared.checked) == ("ok", "", True)
    assert (compared.verdict, compared.replicates, compared.ci, compared.b.timing.stop) == (
        "inconclusive",
        1,
        None,
        "budget",
    )


@pytest.mark.parametrize(
    ("a", "b", "status", "said"),
    [
        (sleeper(5000), sleeper(0, factor=3), "wrong_answer", "the new kernel (B): "),
        (sleeper(0, factor=3), sleeper(), "wrong_answer", "the old kernel (A): "),
        (sleeper(), with_statement("abort();"), "crashed", "the new kernel (B): during the first launch"),
        (sleeper(), with_statement("y[n] = 1;"), "memory_error", "the new kernel (B): "),
        (with_statement("nonsense"), sleeper(), "compile_error", "the old kernel (A): "),
    ],
)
def test_a_bad_kernel_gets_no_verdict(farm, a, b, status, said):
    compared = farm.compare(a, b, on="cpu", **WIDE)
    assert [(each.status, each.verdict, each.ratio) for each in compared] == [(status, "inconclusive", None)]
    assert compared[0].message.startswith(said)
    assert not compared.passed()


def test_each_replicate_is_a_new_process_and_is_checked(farm, open_path):
    """This kernel notes each process that it runs in, and is wrong in the fourth."""
    log = open_path / "processes"
    count = f'FILE *f = fopen("{log}", "a"); fprintf(f, "%9d\\n", getpid()); nth = ftell(f) / 10; fclose(f);'
    (compared,) = farm.compare(
        sleeper(), with_statement(f"static long nth; if (!nth) {{ {count} }} if (nth == 4) return;"), on="cpu", **WIDE
    )
    assert (compared.status, compared.message[:18]) == ("wrong_answer", "the new kernel (B)")
    processes = log.read_text().split()
    assert len(processes) == len(set(processes) - {str(os.getpid())}) == 4


def test_a_side_without_an_expect_is_said_to_be_unchecked(farm):
    unchecked = sleeper(args={"x": VECTOR, "y": {**VECTOR, "role": "out"}})
    compared = farm.compare(sleeper(), unchecked, on="cpu", budget=1e-3)
    assert not compared[0].checked
    assert "the new kernel (B): it has no expect, so it is unchecked" in compared.results[0].warnings


def test_turns_are_short_and_in_a_random_order():
    order = []
    sides = [Contender(lambda name=name: order.append(name) or len(order), needs_lead_in=True) for name in "ab"]
    a, b = take_turns(sides, 101, lambda: 0, math.inf, random.Random(0))
    assert len(a) == len(b) == 101
    assert {"".join(order[start : start + 6]) for start in range(0, 300, 6)} == {"aaabbb", "bbbaaa"}
    assert all(position % 3 != 1 for position in a[:100] + b[:100]), "a turn's first launch is not a sample"
