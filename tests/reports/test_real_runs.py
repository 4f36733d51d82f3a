import csv
import json
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import kernelfarm as kf
from kernelfarm.client.result_lists import Results
from tests.reports import made_up
from tests.support.kernels import WIDE, sleeper
from tests.support.processes import kfarm
from tests.support.tools import COMPARE_PY

pytestmark = pytest.mark.needs("cc")
ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def plain(farm):
    runs = [farm.submit(sleeper(us, "reported"), on="cpu", samples=12, warmup=1) for us in (500, 5000)]
    assert all(result.ok for run in runs for result in run.wait())
    return runs


@pytest.fixture(scope="module")
def regression(farm):
    old = [sleeper(500, "slowed"), sleeper(500, "broken"), sleeper(500, "dropped")]
    farm.baselines.save("reported", old, on="cpu", samples=3, warmup=1)
    new = [sleeper(5000, "slowed"), sleeper(500, "broken", source="void k() { <b>oops }"), sleeper(500, "=added")]
    run = farm.submit_regress(new, "reported", labels={"pull": "7"}, **WIDE)
    run.wait()
    return run


def test_one_command_writes_every_format(regression, tmp_path):
    names = ["r.html", "new/r.md", "r.XML", "r.csv", "r.json", "summary"]
    done = kfarm("report", regression.id, *(f"-o{name}" for name in names), "--format=markdown", cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    page, comment, xml, table, gbench, summary = ((tmp_path / name).read_text() for name in names)
    for text in ("1 slower, 1 failed of 3 jobs", "&lt;b&gt;oops", "define US", "pull=7", 'id="history"', "dropped n=4"):
        assert text in page
    assert comment == summary == kfarm("report", regression.id).stdout == regression.report("markdown")
    assert [each.get("type") for each in ElementTree.fromstring(xml).iter("failure")] == ["slower", "compile_error"]
    assert [row["name"] for row in csv.DictReader(table.splitlines(True))] == ["slowed", "broken", "'=added"]
    assert json.loads(gbench)["context"]["run"] == regression.id


def test_history_ends_at_the_reported_run(plain):
    earlier, later = (run.report() for run in plain)
    assert ('id="history"' in earlier, 'aria-label="2 timings, with 0 steps"' in later) == (False, True)


def test_an_inconclusive_verdict_fails_junit_only_if_asked(farm):
    (compared,) = done = farm.compare(sleeper(), sleeper(), on="cpu", budget=0.001, samples=3, warmup=1)
    assert compared.verdict == "inconclusive"
    assert 'failures="0"' in farm.get(done.run).report("junit")
    strict = kfarm("report", done.run, "--format=junit", "--fail-on=inconclusive")
    assert (strict.returncode, ElementTree.fromstring(strict.stdout).get("failures")) == (0, "1")


def test_an_unfinished_run_says_what_it_waits_for(farm):
    run = farm.submit(sleeper(), on="nowhere", wait_for_device=100)
    done = kfarm("report", run.id, "--format=html")
    assert "waiting for a device that matches" in done.stdout
    assert "only 0 of the 1 jobs" in done.stderr
    assert "1 unfinished" in run._repr_html_()
    run.cancel()
    assert "1 cancelled of 1 job" in farm.get(run.id).report("markdown")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["-o", "r.pdf"], "the name 'r.pdf' gives no format"),
        (["--format", "markdwn"], "Did you mean 'markdown'?"),
        (["-o", "kept.md", "-o", "kept.md/r.csv"], "kept.md is not a folder"),
    ],
)
def test_a_mistake_is_named_and_changes_no_file(plain, tmp_path, arguments, complaint):
    (tmp_path / "kept.md").write_text("before")
    done = kfarm("report", plain[0].id, *arguments, cwd=tmp_path)
    assert (done.returncode, complaint in done.stderr) == (2, True), done.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"kept.md": "before"}


@pytest.mark.needs("compare.py")
def test_google_benchmarks_own_tool_finds_the_slowdowns(plain, regression, tmp_path):
    for name, run in zip(("old", "new", "both"), (*plain, regression), strict=True):
        (tmp_path / name).write_text(run.report("gbench"))
    for arguments in (["benchmarks", "old", "new"], ["filters", "both", "^A/", "^B/"]):
        command = [sys.executable, "-B", COMPARE_PY, "--dump_to_json=found", *arguments]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
        found = json.loads((tmp_path / "found").read_text())
        (repeated,) = (each for each in found if each["run_type"] == "iteration")
        (median,) = (each for each in found if each["aggregate_name"] == "median")
        assert repeated["utest"]["time_pvalue"] < 0.01
        assert median["measurements"][0]["time"] > 0.4


def test_runs_and_comparisons_become_data_frames(regression):
    every, paired = regression.to_pandas(), regression.comparisons.to_pandas()
    assert list(every.name) == ["slowed", "broken", "=added"]
    assert list(every.verdict.fillna("none")) == ["slower", "inconclusive", "none"]
    assert list(paired.ratio.dropna()) == [regression.comparisons[0].ratio]
    assert (len(paired), every.size_n.dtype, every.median_s.dtype) == (2, "int64", "float64")
    cell = regression.comparisons._repr_html_()
    assert ("1 slower, 1 failed" in cell, "<b>oops" in cell) == (True, False)


def test_a_data_frame_is_tidy_whatever_the_names_and_values():
    first = made_up.timed("a", sizes={"name": 1}, defines={"name": 2, "MIXED": 1, "SCALE": 1, "ON": True})
    second = made_up.failed("b", sizes={"name": 3, "m": 2**60 + 1}, defines={"MIXED": "x", "SCALE": 0.5})
    frame = Results(made_up.report_of(first, second).results).to_pandas()
    kinds = {"size_name": "int64", "size_m": "Int64", "define_name": "Int64", "define_SCALE": "float64"}
    assert {name: frame[name].dtype for name in kinds} == kinds
    assert (frame.define_ON.dtype, list(frame.define_MIXED), frame.size_m[1]) == ("boolean", ["1", "x"], 2**60 + 1)
    assert (list(frame.name), "verdict" in frame, len(Results().to_pandas())) == (["a", "b"], False, 0)


def test_a_notebooks_cell_is_short_and_has_no_markup_of_its_users():
    results = made_up.report_of(*[made_up.timed()] * 99, made_up.failed(made_up.MARKUP[0], made_up.MARKUP[1])).results
    cell = Results(results)._repr_html_()
    assert set(re.findall(r"<(\w+)", cell)) == {"div", "table", "thead", "tbody", "tr", "th", "td", "b", "p", "code"}
    assert (cell.count("<tr>"), "compile_error" in cell, "60 more" in cell) == (41, True, True)


def test_pandas_is_optional(monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(kf.UsageError, match="pip install pandas"):
        Results().to_pandas()


@pytest.mark.usefixtures("farm")
def test_the_python_in_the_manual_runs(monkeypatch, tmp_path, capsys):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/gate/reports.md").read_text(), re.S)[1], {})
    assert "2 jobs passed" in (tmp_path / "matmul.html").read_text()
    assert "size_n" in capsys.readouterr().out
