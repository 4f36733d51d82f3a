"""A .py benchmark in comparisons, the gate, searches, history and reports."""

import json
import subprocess
import sys

import pytest

import kernelfarm as kf
from tests.support.environments import write
from tests.support.git import commit_all
from tests.support.kernels import QUICK, VECTOR, single

BENCH = """
    import numpy as np
    from answers import doubled
    from ops import double

    SIZES = {"n": 1000}

    def inputs(n, rng):
        return [rng.random(n, np.float32)]

    def reference(x):
        return doubled(x)

    def kernel(x):
        return double(x)

    def other(x):
        return double(x)
"""
ANSWERS = "def doubled(x):\n    return 2 * x\n"
OPS = "import time\n\ndef double(x):\n    time.sleep({})\n    return x + x\n"
WIDE = {"margin": 0.5, "budget": 60}


@pytest.fixture
def project(tmp_path):
    write(tmp_path, BENCH, answers=ANSWERS, ops=OPS.format(0.001))
    commit_all(tmp_path)
    return tmp_path


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def test_the_gate_sees_a_change_in_a_module_beside_the_file(farm, project):
    names = [project / "k.py", f"{project / 'k.py'}:other"]
    farm.baselines.save(baseline := project.name, names, **QUICK)
    unchanged = farm.regress(names, baseline)
    assert [(each.name, str(each.verdict), each.skipped) for each in unchanged] == [
        ("k", "same", True),
        ("k:other", "same", True),
    ]
    write(project, OPS.format(0.01), "ops.py")
    assert [str(each.verdict) for each in farm.regress(names[0], baseline, **WIDE)] == ["slower"]


@pytest.mark.parametrize(
    ("file", "old", "new", "words"),
    [
        ("answers.py", "2 * x", "x + x", "reference: it has changed"),
        ("k.py", "rng.random(n, np.float32)", "np.ones(n, np.float32)", "inputs: it has changed"),
        ("k.py", "SIZES", "RTOL = 0.1\nSIZES", "RTOL: the tolerance may be looser. It was the default, and is 0.1"),
    ],
)
def test_a_change_cannot_weaken_its_own_check(farm, project, file, old, new, words):
    farm.baselines.save(project.name, project / "k.py", **QUICK)
    edit(project / file, old, new)
    (refused,) = farm.regress(project / "k.py", project.name)
    assert refused.status == "invalid"
    assert words in refused.message


def test_comments_and_the_kernels_own_code_are_no_part_of_the_check(farm, project):
    farm.baselines.save(project.name, project / "k.py", **QUICK)
    edit(project / "answers.py", "def ", "def unused():\n    pass\n\n# It doubles.\ndef ")
    edit(project / "k.py", "    return double(x)\n\ndef other", "    return 2 * x\n\ndef other")
    assert [str(each.verdict) for each in farm.regress(project / "k.py", project.name, **WIDE)] == ["faster"]


def test_a_slowdown_is_bisected_and_is_in_the_history(farm, project):
    good = commit_all(write(project, "", "notes.txt").parent)
    culprit = commit_all(write(project, OPS.format(0.01), "ops.py").parent)
    commit_all(write(project, "more", "notes.txt").parent)
    named = f"{project / 'k.py'}:other"
    assert farm.bisect(named, good, "HEAD", **WIDE).commit == culprit
    farm.backfill(f"{named}@{good}..HEAD", labels={"of": project.name}, **QUICK)
    (series,) = farm.history("k:other", labels={"of": project.name})
    assert [each.sighting.median_s >= 0.01 for each in series.timings] == [True, True]


def test_todays_file_times_an_old_commits_modules_but_never_stands_for_them(farm, project):
    write(project, BENCH, "new.py")
    write(project, OPS.format(10), "ops.py")
    (old,) = farm.run(f"{project / 'new.py'}@HEAD", **QUICK)
    assert old.timing.median_s < 1
    edit(project / "new.py", "double(x)", "x + x")
    with pytest.raises(kf.ManifestError, match="holds the kernel itself"):
        farm.run(f"{project / 'new.py'}@HEAD")


@pytest.mark.needs("cc")
def test_python_is_compared_with_c(farm, project):
    source = "void k(float *y, const float *x, int n) { while (n--) y[n] = 2 * x[n]; }"
    args = {"y": {**VECTOR, "expect": "2 * x"}, "x": VECTOR}
    in_c = single("k.c", source, args, sizes={"n": 1000}, launch={"args": [*args, "n"]})
    assert [str(each.verdict) for each in farm.compare(project / "k.py", in_c, **WIDE)] == ["faster"]


def test_a_search_finds_the_quickest_right_configuration(farm, tmp_path):
    text = """
        import time
        DEFINES = {"MS": [30, 0, 3, 20]}
        inputs, reference = lambda rng: [rng.random(10)], lambda x: -x
        def kernel(x, MS):
            time.sleep(MS / 1000)
            return -x if MS else x
    """
    (tuning,) = farm.tune(write(tmp_path, text), **QUICK)
    assert tuning.best.defines == {"MS": 3}


def test_the_commands_and_reports_take_it(farm, project):
    def kfarm(*words):
        done = subprocess.run([sys.executable, "-m", "kernelfarm", *words], cwd=project, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run = json.loads(kfarm("run", "k.py:other", "--samples=3", "--python=default", "--json"))["run"]
    assert "k:other n=1000" in kfarm("report", run, "--format=markdown")
    assert "k:other n=1000" in kfarm("history", "k.py:other")
    assert json.loads(kfarm("rerun", run, "--json"))["results"][0]["checked"]
    (default,) = json.loads(kfarm("devices", "--json"))["environments"]
    assert (default["name"], default["workers"], "numpy" in default["packages"]) == ("default", ["local"], True)
