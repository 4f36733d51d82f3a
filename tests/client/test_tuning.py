import csv
import importlib.util
import itertools
import json
import math
import re
import signal
from pathlib import Path
from types import SimpleNamespace

import jsonschema
import pytest

import kernelfarm as kf
from kernelfarm.client.pairing import ComparisonRules
from kernelfarm.client.tuning.confirmation import confirm
from kernelfarm.client.tuning.result import Tuning
from kernelfarm.client.tuning.strategies import shuffled
from kernelfarm.client.tuning.tuner import STRATEGIES, make_strategy
from kernelfarm.manifest.plan import Sweep
from kernelfarm.manifest.space import key_of, spaces_of
from kernelfarm.model.causes import Cause
from kernelfarm.model.device import Device
from kernelfarm.model.job import Job, Placement
from kernelfarm.model.result import Result, Side, Timing, Versus
from tests.support.kernels import SLEEPER_C, WIDE, sleeper, typed, write_sleeper
from tests.support.processes import finish, kfarm, kfarm_json, start_kfarm, wait_until

needs_cc = pytest.mark.needs("cc")


def space_of(**keys):
    (space,) = spaces_of(sleeper(**keys)._definition, Sweep({}, {}))
    return space


def search(strategy, cost_of, trials):
    tried = []
    while len(tried) < trials and (point := strategy.propose()):
        strategy.learn(point, cost_of(point.defines))
        tried.append(point.defines)
    return tried


@pytest.mark.parametrize("name", STRATEGIES)
def test_a_strategy_proposes_each_allowed_configuration_once_but_not_those_of_an_earlier_search(name):
    cases = [{"defines": {"A": [3, 1, 2], "B": ["x", "y"]}}, {"defines": {"A": [2, 4], "B": "x"}}]
    space = space_of(case=cases, where="A != 3")
    strategy = make_strategy(name, space, 0)
    strategy.learn(space.point(2), 1.0)
    tried = search(strategy, lambda defines: defines["A"] % 4 or None, 99)
    assert sorted((each["A"], each["B"]) for each in tried) == [(1, "y"), (2, "x"), (2, "y"), (4, "x")]


def test_optuna_beats_chance_in_a_space_too_large_to_list():
    space = space_of(defines={name: range(100) for name in "ABCDE"})

    def cost_of(defines):
        return 1 + math.dist([defines[name] for name in "AB"], [70, 20])

    late = {
        name: sorted(map(cost_of, search(make_strategy(name, space, 1), cost_of, 60)[-20:]))[10]
        for name in ("random", "optuna")
    }
    assert (space.size, late["optuna"] < late["random"] / 2) == (10**10, True), late


def test_a_shuffle_is_a_permutation_that_depends_on_its_seed():
    orders = [list(shuffled(200, seed)) for seed in (0, 0, 1)]
    assert (sorted(orders[0]), orders[0] == orders[1], orders[0] == orders[2]) == (list(range(200)), True, False)


@needs_cc
def test_bad_configurations_are_results_and_the_winner_is_confirmed(farm):
    source = SLEEPER_C + "#if US == 1\n#error one\n#endif\n"
    bench = sleeper([1, 0, 9000, 2000, 6000, 7], factor=[2, 3], source=source, where="US != 7", flops="1 / US")
    (tuning,) = farm.tune(bench, on="cpu", **WIDE)
    statuses = sorted(each.status for each in tuning.trials)
    assert statuses == [*["compile_error"] * 2, *["invalid"] * 2, *["ok"] * 3, *["wrong_answer"] * 3]
    assert [tuning.configuration(each) for each in (tuning.best, tuning.runner_up)] == [
        {"US": 2000, "FACTOR": 2},
        {"US": 6000, "FACTOR": 2},
    ]
    assert (tuning.confirmed, tuning.comparison.verdict, tuning.stop, tuning.space) == (True, "faster", "exhausted", 12)
    schemas = Path(importlib.util.find_spec("kernel_tuner").origin).with_name("schema")
    jsonschema.validate(tuning.to_t4(), json.loads((schemas / "T4/1.0.0/results-schema.json").read_text()))
    t4 = tuning.to_t4()["results"]
    assert {(each["invalidity"], each["correctness"]) for each in t4} == {
        ("correct", 1),
        *((word, 0) for word in ("compile", "constraints", "correctness")),
    }
    (best,) = (each for each in t4 if each["configuration"] == {"US": 2000, "FACTOR": 2})
    assert (best["measurements"][0]["name"], len(best["times"]["runtimes"])) == ("time", 3)
    assert best["measurements"][0]["value"] == pytest.approx(1e3 * tuning.best.timing.median_s)


@needs_cc
@pytest.mark.parametrize(("later", "status"), [("usleep(20000);", "ok"), ("return;", "wrong_answer")])
def test_a_winner_that_was_only_lucky_loses_its_place(farm, open_path, later, status):
    gate = open_path / "searched"
    source = SLEEPER_C.replace("usleep(US);", f'usleep(US); if (US == 1 && !access("{gate}", 0)) {{ {later} }}')
    (tuning,) = farm.tune(
        sleeper([1, 4000], source=source),
        on="cpu",
        on_trial=lambda so_far: len(so_far.trials) == 2 and gate.touch(),
        **WIDE,
    )
    (lucky,) = (each for each in tuning.trials if each.defines["US"] == 1)
    assert (tuning.best.defines["US"], lucky.status, tuning.confirmed) == (4000, status, status == "ok")


def tiled(body, dtype="float32", role="out", tiles=(1, 2, 4, 8), n=1000):
    args = {"y": (dtype, None, {"role": role}), "x": dtype}
    return typed(f"extern int usleep(unsigned); usleep(8000 / TILE); {body}", args, n, defines={"TILE": tiles})


@needs_cc
@pytest.mark.parametrize(
    ("bench", "best", "said"),
    [
        (tiled("for (int i = 0; i < (TILE > 1 ? 0 : n); i++) y[i] = x[i];"), 1, "untouched that TILE=1 writes"),
        (tiled("for (int i = 0; i < n / TILE * TILE; i++) y[i] = x[i];", n=1002), 2, "untouched"),
        (tiled("for (int i = 0; i < (TILE > 1 ? 0 : n); i++) y[i] += x[i];", role="inout"), 1, "untouched"),
        (tiled("for (int i = 0; i < n; i++) y[i] = TILE == 8 && i == 77 ? 9 : x[i] * TILE / 3 / TILE;"), 4, "agree on"),
        (tiled("for (int i = 0; i < n; i++) y[i] = TILE == 8 ? 0 : x[i] + 80;", "uint8", n=99_999), 4, "agree on"),
    ],
)
def test_with_no_expect_the_configurations_are_held_against_one_another(farm, bench, best, said):
    (tuning,) = farm.tune(bench, on="cpu", **WIDE)
    assert sorted(each.defines["TILE"] for each in tuning.trials if each.ok) == [
        each for each in (1, 2, 4, 8) if each <= best
    ]
    assert (tuning.best.defines["TILE"], tuning.doubt) == (best, None)
    assert all(said in each.message for each in tuning.trials if not each.ok)
    # The tracker's own results have all passed, so the report must have the client's word for these.
    rows = list(csv.DictReader(kfarm("report", tuning.study, "--format=csv").stdout.splitlines()))
    assert {int(row["define_TILE"]): row["status"] for row in rows} == {
        each: "ok" if each <= best else "wrong_answer" for each in (1, 2, 4, 8)
    }
    assert all(row["job"].startswith(f"{row['run']}-") and "label_tune.phase" not in row for row in rows)


@needs_cc
def test_with_no_majority_the_winner_is_not_confirmed(farm):
    (tuning,) = farm.tune(tiled("for (int i = 0; i < n; i++) y[i] = TILE * x[i];", tiles=(1, 8)), on="cpu", **WIDE)
    assert ("no answer has a majority" in tuning.doubt, tuning.confirmed) == (True, False)


@needs_cc
def test_the_terminal_quotes_the_compilers_error_and_not_its_preamble(farm, tmp_path):
    bench = write_sleeper(tmp_path, factor=[2, "unheard_of"])
    assert re.search(r"compile_error, such as .*error: .*unheard_of", kfarm("tune", bench, "--on=cpu").stdout, re.S)


@needs_cc
def test_a_winner_in_doubt_fails_the_command(farm, tmp_path):
    bench = write_sleeper(tmp_path, factor=[2, 3])
    bench.write_text(bench.read_text().replace('expect = "2 * x"', 'role = "out"'))
    done = kfarm("tune", bench, "--on=cpu")
    assert (done.returncode, "may well be wrong" in done.stdout) == (1, True)


@needs_cc
def test_a_winner_whose_inputs_no_other_had_is_not_confirmed(farm):
    args = {"y": ("float32", None, {"role": "out"}), "x": ("float32", None, {"shape": ["n + B"]})}
    body = "extern int usleep(unsigned); usleep(2000 * B); for (int i = 0; i < n; i++) y[i] = B == 1 ? 0 : x[i];"
    (tuning,) = farm.tune(typed(body, args, 99, defines={"B": [1, 4, 5]}), on="cpu", **WIDE)
    assert ("nothing vouches for its 'y'" in tuning.doubt, tuning.confirmed) == (True, False)


def test_a_trial_that_was_disturbed_or_on_a_slow_twin_can_still_win():
    """The farm is made up: A is the quickest configuration, and the first timings hide that."""
    fast, slow = (Device(id=name, backend="cpu", name="m", driver="", target="", kind="cpu") for name in ("s/0", "s/1"))
    numbers, truth = itertools.count(), {"A": 1.0} | {f"B{at}": 2.0 + at for at in range(9)}

    def trial(name, device=fast, factor=1, **fields):
        timing = Timing(truth[name] * factor, (), (), "host", "warm", "fixed")
        where = {"device": device, "timing": timing, "defines": {"V": name}}
        return Result(job=str(next(numbers)), name="k", status="ok", **where, **fields)

    def run(jobs):
        def versus(job):
            ratio = truth[job.defines["V"]] / truth[job.pairing.baseline.defines["V"]]
            verdict = "faster" if ratio < 1 else "slower"
            return Versus(verdict=verdict, ratio=ratio, margin=0.02, alpha=0.05, family=1, baseline=Side("k", {}))

        assert all(job.placement.selector == "cpu,s/0" for job in jobs if job.pairing)
        return SimpleNamespace(results=[trial(job.defines["V"], versus=job.pairing and versus(job)) for job in jobs])

    for hidden in (trial("A", slow, 20), trial("A", fast, 20, warning_causes=(Cause("other_load"),))):
        tuning = Tuning(name="k", sizes={}, device=fast, strategy="", searched=["V"], space=10)
        tuning.trials += [hidden, *(trial(name) for name in truth if name != "A")]
        search = SimpleNamespace(
            tuning=tuning, placement=Placement("cpu"), make_job=lambda it: Job("k", defines=it.defines)
        )
        confirm([search], ComparisonRules(), run)
        assert (tuning.best.defines, tuning.runner_up.defines, tuning.confirmed) == ({"V": "A"}, {"V": "B0"}, True)


@needs_cc
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_search_goes_on_and_a_finished_one_starts_anew(farm, tmp_path, open_path, ending):
    bench, gate = write_sleeper(tmp_path, [1000, 9000, 10_000, 11_000], f"tuned{ending}"), open_path / "gate"
    # Whichever configuration runs last waits for the gate.
    held = f"""
        static int seen;
        char path[999];
        snprintf(path, 999, "{open_path}/%d", US);
        if (!seen++ && !mkdir(path, 0700) && mkdir("{open_path}/a", 0700) && mkdir("{open_path}/b", 0700)
            && mkdir("{open_path}/c", 0700))
            while (access("{gate}", 0)) usleep(1000);
        usleep(US);
    """
    headers = "#include <stdio.h>\n#include <sys/stat.h>\n"
    (tmp_path / "sleeper.c").write_text(headers + SLEEPER_C.replace("usleep(US);", held))
    command = ("tune", bench, "--on=cpu", "--margin=0.4", "--samples=1", "--warmup=0")
    first = start_kfarm(*command)
    wait_until(lambda: [(each.title, each.finished) for each in farm.runs(1, kind="tune")] == [(bench.stem, 3)])
    first.send_signal(ending)
    assert finish(first).returncode == (130 if ending == signal.SIGINT else -ending)
    so_far = kfarm("report", "last").stdout
    assert ("no conclusion on record" in so_far, len(re.findall(r"^\| `\d+` \|", so_far, re.M))) == (True, 3)
    gate.touch()
    (resumed,) = kfarm_json(*command, "--t4", tmp_path / "t4.json")["tunings"]
    assert (resumed["resumed"], len(resumed["trials"]), resumed["best"]["defines"]["US"]) == (3, 4, 1000)
    assert len(json.loads((tmp_path / "t4.json").read_text())["results"]) == 4
    assert f"search `{resumed['study']}`" in so_far
    assert kfarm("report", "last").stdout.startswith("### Search: `The winner is US=1000`")
    assert "is a search of several runs" in kfarm("show", resumed["study"]).stderr
    if ending == signal.SIGINT:
        assert "4 from an earlier search" in kfarm(*command, "--resume").stdout
        assert kfarm_json(*command, "--trials=1")["tunings"][0]["resumed"] == 0


@needs_cc
def test_each_size_has_a_search_of_its_own_within_the_limits(farm):
    bench = sleeper(range(1000, 2000), sizes={"n": [1, 2]})
    limited = farm.tune(bench, on="cpu", trials=1, **WIDE)
    assert [(each.sizes["n"], len(each.trials), each.stop, each.strategy) for each in limited] == [
        (n, 1, "trials", "random") for n in (1, 2)
    ]
    (timed,) = farm.tune(bench, on="cpu", sizes={"n": 3}, budget=0.01, **WIDE)
    assert (timed.stop, timed.problem, len(timed.trials) < 32) == ("budget", None, True)
    assert len({key_of(each.defines) for each in timed.trials}) == len(timed.trials)


def test_no_device_is_a_problem_and_not_a_ranking(farm):
    (tuning,) = farm.tune(sleeper([1, 2]), on="h100")
    assert (tuning.best, tuning.stop, tuning.problem[:9]) == (None, "failed", "no_device")


@pytest.mark.parametrize(
    ("bench", "options", "said"),
    [
        (sleeper(), {}, "nothing to search"),
        (sleeper([1, 2]), {"strategy": "optima"}, "Did you mean 'optuna'"),
        (sleeper([1, 2]), {"trials": 0}, "--trials must"),
        (sleeper([1, 2], where="US > 2"), {}, "no point of the sweep"),
        (sleeper([1, 2], flops="-1"), {}, "flops: it is -1"),
        (sleeper(range(1000), factor=range(1000)), {}, "--trials or a --budget"),
        ("suite:roofline", {}, "one benchmark"),
    ],
)
def test_bad_usage(farm, bench, options, said):
    with pytest.raises(kf.UsageError, match=said):
        farm.tune(bench, **options)
