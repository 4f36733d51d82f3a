import csv
import dataclasses
import io
import json
import re
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from kernelfarm.model.errors import UsageError
from kernelfarm.model.result import Status
from kernelfarm.model.sequential_test import Verdict
from kernelfarm.reports.formats import FORMATS
from tests.reports import made_up
from tests.reports.made_up import MARKUP, PAIRED, compared, failed, render, report_of, timed

html, markdown, junit, as_csv, gbench = (each.render for each in FORMATS.values())
GITHUB = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


def outcomes_of(xml):
    cases = ElementTree.fromstring(xml.encode()).iter("testcase")
    return {case.get("name"): [each.tag for each in case if each.tag != "system-out"] for case in cases}


@pytest.fixture(scope="module")
def huge():
    return made_up.huge()


@pytest.mark.parametrize(
    ("results", "options", "headline"),
    [
        ([timed()], {}, "1 job passed"),
        ([timed(), timed(checked=False)], {}, "2 jobs ran"),
        ([timed(timing=None, device=None)], {"kind": "build"}, "1 job built"),
        ([failed(status=Status.CANCELLED, device=None, build=None)], {}, "1 cancelled of 1 job"),
        ([], {"unfinished": 3}, "3 unfinished of 3 jobs"),
        ([timed(timing=made_up.timing(1e-9, samples=1), flops=0, bytes=0)], {}, "1 job passed"),
        ([timed(flops=5), timed("copy", bytes=1e12)], {}, "2 jobs passed"),
        ([compared("a", 0.001), compared("b", 1.0, 0.3)], PAIRED, "No slowdown found, 1 inconclusive, 1 faster"),
        ([compared("a", 1000.0), failed()], PAIRED, "1 slower, 1 failed of 2 jobs"),
    ],
)
def test_every_format_serves_every_kind_of_run(results, options, headline):
    report = report_of(*results, **options)
    assert f"<h1>{headline}</h1>" in html(report)
    assert markdown(report).splitlines()[0].endswith(f": {headline}")
    assert len(rows_of(as_csv(report))) == len(results)
    assert len(outcomes_of(junit(report))) == len(results) + ("unfinished" in options)
    untimed = json.loads(gbench(report))["context"]["jobs_without_timing"]
    assert int(untimed) == sum(not each.timing for each in results) + options.get("unfinished", 0)


def test_a_side_that_did_not_build_has_no_differences():
    unbuilt = dataclasses.replace(made_up.BUILD, compiler=None)
    assert "Differences" not in render("markdown", compared("k", 1.0, build=unbuilt), **PAIRED)


def test_a_cancelled_job_is_no_failure():
    report = report_of(compared("a", 1.0), failed(status=Status.CANCELLED), **PAIRED)
    assert markdown(report).startswith("### Cancelled: 1 cancelled of 2 jobs")
    assert ("Failures" in markdown(report), "Failures" in html(report)) == (False, False)


def test_markdown_puts_the_worst_first():
    text = markdown(made_up.regression())
    rows = [line.split(" | ") for line in text.splitlines() if line.startswith("| `")]
    assert [(row[0].strip("| `"), row[-1].strip("* |")) for row in rows] == [
        *[("slowest", "slower"), ("slower", "slower"), ("broken", "compile_error"), ("absent", "no_device")],
        *[("noisy", "inconclusive"), ("driven", "unchanged"), ("quicker", "faster"), ("fresh", "new")],
        ("steady", "same"),
    ]
    for said in ("`registers` `32` → `96`", "the driver changed from 570.0 to 580.1", "not compared:** `gone`"):
        assert said in text


def test_markdown_leads_with_the_verdict_and_a_mean_for_each_device():
    lines = render("markdown", compared("a", 4.0), compared("b", 1.0), **PAIRED).splitlines()
    assert lines[0] == "### Failed: 1 slower of 2 jobs"
    assert "Geometric mean: `cuda on H100` **+100.0%** over 2" in lines


@pytest.mark.parametrize("name", ["markdown", "html"])
def test_no_report_finds_no_slowdown_where_nothing_was_compared(name):
    text = render(name, dataclasses.replace(compared("new", 1.0), versus=None), **PAIRED)
    assert ("Nothing was compared, 1 new" in text, "No slowdown" in text) == (True, False)


def test_long_names_keep_the_parts_in_which_they_differ():
    names = [
        f"{'gemm<' * 30}{tile}{'float,' * 40}{stages}{'>' * 90}" for tile in ("T16", "T32") for stages in ("S2", "S3")
    ]
    text = render("markdown", *(compared(name, 1.0) for name in names), **PAIRED)
    cells = re.findall(r"^\| `(.*?)`", text, re.M)
    assert [re.findall(r"T\d\d|S\d", each) for each in cells] == [re.findall(r"T\d\d|S\d", each) for each in names]
    assert max(map(len, cells)) <= 100


def test_warnings_that_differ_in_their_figures_are_one_line():
    noisy = [
        dataclasses.replace(compared(f"k{at}", 1.0), warnings=(f"other processes used {at}.5% of the cores",))
        for at in range(30)
    ]
    (line,) = [each for each in render("markdown", *noisy, **PAIRED).splitlines() if "other processes" in each]
    assert "and 29 more" in line


@pytest.mark.parametrize("text", MARKUP)
def test_in_markdown_users_words_are_only_ever_code(text):
    def outside_code(words):
        tokens = (
            each for block in GITHUB.parse(markdown(made_up.full_of(words))) for each in block.children or [block]
        )
        return [(each.type, None if each.type in ("code_inline", "fence") else each.content) for each in tokens]

    assert set(outside_code(text)) <= {*outside_code("harmless"), *outside_code("harmless " * 20)}
    assert [each for each in outside_code(text) if each[0] == "td_open"] == [("td_open", "")] * 16


def test_a_huge_run_fits_a_comment_and_keeps_its_slowdown(huge):
    text = markdown(huge)
    assert 40_000 < len(text.encode()) < 65_536
    assert next(line for line in text.splitlines() if line.startswith("| `")).startswith("| `culprit`")
    left_out = [int(each.replace(",", "")) for each in re.findall(r"\|\n\n([\d,]+) more left out", text)]
    assert text.count("\n| `") + sum(left_out) == 10_000
    assert text.count("<details") == text.count("</details>")


def test_a_huge_run_makes_a_small_page_that_says_what_it_lacks(huge):
    page = html(huge)
    assert len(page.encode()) < 1_500_000
    assert page.count(">culprit<") >= 3
    assert "Left out: 9,700 more jobs" in page
    assert "Left out: 961 more failures" in page
    assert set(re.findall(r'href="#([^"]+)"', page)) <= set(re.findall(r' id="([^"]+)"', page))


def test_junit_fails_what_the_exit_status_fails():
    report = made_up.regression()
    passing = dict.fromkeys(("steady", "quicker", "driven", "fresh"), ())
    failing = dict.fromkeys(("slower", "slowest", "broken", "absent"), ("failure",))
    expected = passing | failing | {"noisy": ("skipped",), "gone": ("skipped",)}
    assert {name: tuple(tags) for name, tags in outcomes_of(junit(report)).items()} == expected
    root = ElementTree.fromstring(junit(report).encode())
    assert [root.get(each) for each in ("tests", "failures", "errors", "skipped")] == ["10", "4", "0", "2"]
    assert root.find(".//testcase[@name='broken']/failure").text == "k.cu:3: error\nnote: declared here"
    strict = dataclasses.replace(report, failing={Verdict.SLOWER, Verdict.INCONCLUSIVE})
    assert outcomes_of(junit(strict))["noisy"] == ["failure"]
    assert outcomes_of(render("junit", failed(status=Status.CANCELLED)))["broken"] == ["error"]
    assert outcomes_of(render("junit", timed(), unfinished=1))["every job has ended"] == ["error"]


@pytest.mark.parametrize("text", MARKUP)
def test_any_text_leaves_the_data_formats_valid(text):
    report = made_up.full_of(text)
    root = ElementTree.fromstring(junit(report).encode())
    assert len(root.findall(".//failure")) == 2
    assert root.find(".//script") is None
    assert [row["status"] for row in rows_of(as_csv(report).encode().decode())] == ["ok", "compile_error"]
    assert all(each["name"].isprintable() for each in json.loads(gbench(report).encode())["benchmarks"])
    assert "\x1b" not in html(report).encode().decode()


@pytest.mark.parametrize("formula", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "\r\n =1", "\uff1d1", 'a;"=1', "a;=1"])
def test_csv_has_no_formulas(formula):
    text = as_csv(made_up.full_of(formula))
    for delimiter in ",;":
        cells = [cell for row in csv.reader(io.StringIO(text, newline=""), delimiter=delimiter) for cell in row]
        assert [cell for cell in cells if re.match(r"\s*[=+\-@\uff1d]", cell)] == []
    assert rows_of(text)[0]["name"].replace("'", "").strip() == formula.strip()


def test_csv_keeps_numbers_and_names_apart():
    own = {"sizes": {"status": 7}, "defines": {"SHIFT": -3, "SCALE": -0.5, "name": "-x"}}
    (row,) = rows_of(render("csv", compared("b", 0.5, **own), labels={"run": "y"}, **PAIRED))
    assert (row["define_SHIFT"], row["define_SCALE"], row["define_name"]) == ("-3", "-0.5", "'-x")
    assert (row["size_status"], row["status"], row["run"], row["label_run"]) == ("7", "ok", "r", "y")
    assert (float(row["change"]), row["verdict"]) == (pytest.approx(-0.5), "faster")


def test_jobs_that_look_alike_are_kept_apart():
    other = dataclasses.replace(made_up.DEVICE, server="lab-2")
    report = report_of(timed(), timed(), timed(device=other))
    names = {each["run_name"] for each in json.loads(gbench(report))["benchmarks"]}
    assert names == {f"bench/cuda on H100 {end}" for end in ("(lab-1)", "(lab-1) (2)", "(lab-2)")}


def test_a_comparison_has_no_more_repetitions_than_replicates():
    entries = json.loads(render("gbench", compared("k", 2.0), **PAIRED))["benchmarks"]
    for side, nanoseconds in (("A", 1e6), ("B", 2e6)):
        own = [each for each in entries if each["name"] == f"{side}/k/cuda on H100"]
        assert [each["real_time"] for each in own] == pytest.approx([nanoseconds] * 11, rel=0.01)
        assert sum(each["iterations"] for each in own) == 41


def test_history_is_that_of_the_runs_own_jobs():
    history = [*made_up.past([1e-3] * 3, {"n": 1}), *made_up.past([1e-3] * 3, {"n": 2})]
    assert [each.sizes for each in report_of(timed(sizes={"n": 2}), history=history).history] == [{"n": 2}]


def test_a_page_says_why_it_has_no_history():
    def refuse(name):
        raise UsageError("finding steps needs a package.")

    report = report_of(timed())
    report.add_history(refuse)
    assert "Left out: finding steps needs a package." in html(report)
