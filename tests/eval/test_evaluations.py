"""Whole evaluations: folders, bad files, the summary, the command, and going on after an interruption."""

import json
import signal
import subprocess

import pytest

import kernelfarm as kf
from kernelfarm.evaluation.finding import find_problems, pair_up
from kernelfarm.model.job import Solution
from kernelfarm.model.result import Result, Side, Status, Versus
from kernelfarm.model.scores import scores_of, summarise
from tests.support.environments import write
from tests.support.processes import kfarm, kfarm_json, start_kfarm, wait_until

PROBLEM = """
    import time
    SIZES = {"n": 100}
    inputs = lambda n, rng: [rng.random(n)]
    def reference(x):
        time.sleep(0.01)
        return 2 * x
"""
TIMED = "import time\ndef kernel(x):\n    time.sleep({})\n    return x + x\n"
KERNELBENCH = "class Model: pass\nget_inputs = get_init_inputs = list\n"


def test_each_bad_solution_costs_only_itself(farm, tmp_path):
    bad = {
        "aborts": ("import os\nkernel = lambda x: os.abort()", "crashed"),
        "bad_header": ("# /// script\n# dependencies = 1\n# ///\nkernel = abs", "unreadable"),
        "exits": ("import sys\nsys.exit(0)\nkernel = abs", "crashed"),
        "hangs": ("import time\nkernel = lambda x: time.sleep(600)", "timeout"),
        "lacks_a_package": ("import no_such_package\nkernel = abs", "no_device"),
        "nothing": ("", "missing_entry"),
        "prose": ("Here is the kernel that you asked for:\n```python", "compile_error"),
        "wrong_dtype": ("kernel = lambda x: (2 * x).astype('float32')", "wrong_dtype"),
        "wrong_shape": ("kernel = lambda x: 2 * x[1:]", "wrong_shape"),
    }
    write(tmp_path / "runs", "from helper import kernel", "with_helper.py", **{name: it[0] for name, it in bad.items()})
    write(
        tmp_path / "runs",
        TIMED.format(0),
        "helper.py",
        uses_tables="import tables\nkernel = tables.twice",
        tables="twice = lambda x: 2 * x",
    )
    (tmp_path / "runs/utf16.py").write_bytes(TIMED.format(0).replace("\n", "\r\n").encode("utf-16"))
    (tmp_path / "runs/dangling.py").symlink_to("gone")
    judged = farm.eval(write(tmp_path, PROBLEM), tmp_path / "runs", build_timeout=3)
    found = {each.solution.rpartition("/")[2][:-3]: "ok" if each.ok else each.reason for each in judged.solutions}
    right = dict.fromkeys(["helper", "uses_tables", "utf16", "with_helper"], "ok")
    assert found == {name: it[1] for name, it in bad.items()} | right | {"dangling": "unreadable"}
    assert (judged.summary.solutions, judged.summary.correct, judged.passed()) == (14, 4, False)
    assert [each.status for each in judged] == [each.status for each in judged.solutions]


def test_the_command_fails_for_a_wrong_solution_and_not_for_a_slow_one(farm, tmp_path):
    write(tmp_path, PROBLEM, quick=TIMED.format(0), slow=TIMED.format(0.05), wrong="kernel = lambda x: 3 * x")
    document = kfarm_json("eval", "k.py", "quick.py", "slow.py", cwd=tmp_path)
    quick, slow = document["comparisons"]
    assert (quick["verdict"], slow["verdict"], slow["reason"]) == ("faster", "slower", "slower")
    assert (quick["a"]["name"], quick["name"], quick["speedup"]) == ("k", "quick.py", 1 / quick["ratio"])
    assert quick["speedup_ci"][0] <= quick["speedup"] <= quick["speedup_ci"][1]
    assert document["summary"]["fast_p"] == {"0.0": 1, "0.5": 0.5, "0.8": 0.5, "1.0": 0.5, "1.5": 0.5, "2.0": 0.5}
    done = kfarm("eval", "k.py", "quick.py", "wrong.py", cwd=tmp_path)
    assert all(each in done.stdout for each in ("wrong.py: 100 of 100 elements", "1 of 2 are correct", "fast_1 50%"))
    shown = kfarm("show", "last", cwd=tmp_path)
    assert (done.returncode, shown.returncode, shown.stdout) == (1, 1, done.stdout)
    (tmp_path / "saved.json").write_text(json.dumps(document))
    assert kfarm("report", "saved.json", "-o", "saved.html", cwd=tmp_path).returncode == 0


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_evaluation_goes_on(farm, tmp_path, open_path, ending):
    gated = (
        f"import os, time\nwhile not os.path.exists({str(open_path / 'gate')!r}): time.sleep(0.01)\n" + TIMED.format(0)
    )
    write(tmp_path / "s", TIMED.format(0), "a.py", b="kernel = abs", c=gated, d=TIMED.format(0.001))
    write(tmp_path, PROBLEM)
    known = {each.id for each in farm.runs(kind="eval")}

    def latest():
        return next((each for each in farm.runs(1, kind="eval") if each.id not in known), None)

    first = start_kfarm("eval", "k.py", "s", cwd=tmp_path, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    wait_until(lambda: latest() and latest().finished == 2)
    first.send_signal(ending)
    first.wait()
    wait_until(lambda: latest().finished == 4)
    interrupted = latest().id
    (open_path / "gate").touch()

    done = kfarm("eval", "k.py", "s", "--json", cwd=tmp_path)
    document = json.loads(done.stdout)
    assert (done.returncode, "at 2 of 4 jobs" in done.stderr, latest().total) == (1, True, 2)
    rows = [
        (each["solution"], each["status"], each["jobs"][0].startswith(interrupted)) for each in document["solutions"]
    ]
    assert rows == [
        ("s/a.py", "ok", True),
        ("s/b.py", "wrong_answer", True),
        ("s/c.py", "ok", False),
        ("s/d.py", "ok", False),
    ]
    assert farm.get(document["run"]).comparisons.summary.correct == 3
    assert kfarm("report", "last").stdout.startswith("### Evaluation: 3 of 4 solutions correct\n")
    # It has now ended, so the same command judges everything again.
    assert "going on" not in kfarm("eval", "k.py", "s", cwd=tmp_path).stderr
    assert latest().total == 4


def test_solutions_find_their_problems_by_name(tmp_path):
    for name in ("level1/1_Add", "level1/10_Mul", "level2/1_Conv", "level2/2_Unsolved"):
        write(tmp_path / "problems", KERNELBENCH, f"{name}.py")
    names = [
        "level_1_problem_1_sample_0_kernel",
        "level_1_problem_10_sample_3_kernel",
        "level_2_problem_1_sample_0_kernel",
    ]
    for name in (*names, "level_3_problem_1_sample_0_kernel", "10_Mul/try", "1_Add_v2", "1_Addition"):
        write(tmp_path / "run", "class ModelNew: pass", f"{name}.py")
    pairs = pair_up(find_problems(tmp_path / "problems", "float32"), tmp_path / "run")
    assert {solution.file_name[:-3]: problem and problem.name for solution, problem in pairs.found} == {
        **dict(zip(names, ["1_Add", "10_Mul", "1_Conv"], strict=True)),
        "try": "10_Mul",
        "1_Add_v2": "1_Add",
        "1_Addition": None,
    }
    assert pairs.of_others == 1


@pytest.mark.parametrize(
    ("problem", "options", "complaint"),
    [
        ("x = 1", {}, "isn't a problem"),
        (PROBLEM, {"sizes": {"m": 1}}, "no problem has a size 'm'"),
        (PROBLEM, {"max_size": 0}, "--max-size must be"),
        (PROBLEM, {"precision": "fp8"}, "--precision is"),
        (PROBLEM, {"rtol": -1}, "--rtol must be"),
        (PROBLEM, {"seed": 1}, "no option 'seed'"),
        (KERNELBENCH + "a = b = 64", {"sizes": {"a": 1, "b": 2}}, "line 3 sets several sizes"),
    ],
)
def test_bad_usage_is_refused_before_anything_runs(farm, tmp_path, problem, options, complaint):
    with pytest.raises(kf.UsageError, match=complaint):
        farm.eval(write(tmp_path, problem), {"s": "kernel = ModelNew = abs"}, **options)


def test_a_budget_buys_more_replicates_in_new_processes(farm, tmp_path, open_path):
    text = f"import os\nopen({str(open_path)!r} + f'/{{os.getpid()}}', 'w')\n" + TIMED.format(0.01)
    (compared,) = farm.eval(write(tmp_path, PROBLEM), {"s": text}, budget=3.5, margin=0, alpha=1e-9)
    assert compared.replicates > 24
    assert len(list(open_path.iterdir())) > 1


def case(name, ratio=None, status=Status.OK, cases=1):
    versus = Versus(
        ratio=ratio,
        ci=(ratio / 1.1, ratio * 1.1) if ratio else (),
        margin=0.05,
        alpha=0.05,
        family=1,
        baseline=Side("p", {}),
    )
    return Result(job=f"r-{id(versus)}", name=name, status=status, versus=versus, solution=Solution("p", cases))


def test_the_summary_is_kernelbenchs():
    results = [
        case("two cases", 1 / 8, cases=2),
        case("two cases", 2, cases=2),
        case("slow", 1 / 0.6),
        case("even", 1.0),
    ]
    results += [case("half wrong", 0.1, cases=2), case("half wrong", status=Status.WRONG_ANSWER, cases=2)]
    scores = scores_of([*results, case("half done", 0.1, cases=2)])
    assert [(each.reason, each.speedup and round(each.speedup, 6)) for each in scores] == [
        ("faster", 2),
        ("slower", 0.6),
        ("inconclusive", 1),
        ("wrong_answer", None),
        ("unfinished", None),
    ]
    summary = summarise(scores)
    assert [summary.fast_p[p] for p in ("0.0", "0.5", "0.8", "1.0", "1.5")] == [3 / 5, 3 / 5, 2 / 5, 1 / 5, 1 / 5]
    assert summary.geomean_speedup == pytest.approx(1.2 ** (1 / 3))
