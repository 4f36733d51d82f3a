"""Runs as plain data, for what no machine gives on demand: a changed driver, 10,000 jobs, any bytes in a log."""

import dataclasses

from kernelfarm.history.series import series_of
from kernelfarm.model.job import Model, Sighting
from kernelfarm.model.overview import Context, RunSummary
from kernelfarm.model.records import PastTiming
from kernelfarm.model.resources import Resources
from kernelfarm.model.result import Build, Result, Side, Status, Versus
from kernelfarm.model.sequential_test import SignTest
from kernelfarm.reports.formats import FORMATS
from kernelfarm.reports.report import Report
from tests.support import jobs

NOON = 1_800_000_000.0
DEVICE = jobs.device("cuda", "H100", server="lab-1", driver="580.1", peak_gflop_per_s=1000.0, peak_gb_per_s=100.0)
BUILD = Build(False, "cuda -arch=sm_90", "nvrtc 13.0", resources=Resources(1024, 32, 0))
PAIRED = {"kind": "regress", "a": "baseline main", "b": "kernels"}
MARKUP = [
    "<script>document.title='ran'</script><img src=x onerror=alert(1)>",
    '"><a href="//elsewhere.invalid">x</a></pre></title></svg></details>',
    "@someone #1 [link](http://elsewhere.invalid) www.elsewhere.invalid",
    "a|b\\|c\\\\|d`e``f\n```\n# heading\n~~~\n| x |",
    "]]><!-- &amp; {{ 7 * 7 }}",
    "".join(map(chr, range(160))) + "\x1b[31m\ud800\ufffe\uffff\u202e",
]


def timing(median_s=1e-3, samples=41):
    taken = tuple(median_s * (1 + 0.002 * ((at * 7) % samples - samples // 2) / samples) for at in range(samples))
    return dataclasses.replace(jobs.TIMING, median_s=median_s, ci_s=(min(taken), max(taken)), samples_s=taken)


def timed(name="bench", median_s=1e-3, **fields):
    usual = {"status": Status.OK, "checked": True, "device": DEVICE, "build": BUILD, "timing": timing(median_s)}
    return Result(job="", name=name, **usual | fields)


def failed(name="broken", message="k.cu:3: error", status=Status.COMPILE_ERROR, **fields):
    return timed(name, status=status, message=message, checked=False, timing=None, **fields)


def compared(name, ratio, spread=0.001, *, a=None, versus=None, **fields):
    ratios = tuple(ratio * (1 + spread * (at - 5) / 5) for at in range(11))
    judged, side = SignTest().judge(ratios), Side(**{"name": name, "defines": {}, "build": BUILD, **(a or {})})
    known = {"ratios": ratios, "margin": 0.02, "alpha": 0.05, "family": 1, **dataclasses.asdict(judged)}
    side = dataclasses.replace(side, timing=timing())
    return timed(name, 1e-3 * ratio, versus=Versus(baseline=side, **known, **(versus or {})), **fields)


def sighting(median_s=1e-3, run="old", driver=DEVICE.driver, day=0):
    setting = Model(DEVICE.backend, DEVICE.name), driver, BUILD.compiler, DEVICE.target
    return Sighting(run, NOON + 86400 * day, f"{day:02}" * 20, *setting, median_s)


def past(seconds, sizes=None):
    return [
        PastTiming(None, sizes or {}, {}, jobs.TIMING.cache, sighting(each, f"run{day}", day=day))
        for day, each in enumerate(seconds)
    ]


def report_of(*results, unfinished=0, history=(), **context):
    numbered = [dataclasses.replace(result, job=f"r-{at}") for at, result in enumerate(results, 1)]
    counts = len(results) + unfinished, len(results), sum(not result.ok for result in results)
    report = Report(RunSummary("r", "benches", NOON, *counts, "ci", 0, Context(**context)), numbered)
    report.add_history(lambda name: series_of(name, history) if name == results[0].name else [])
    return report


def render(format_name, *results, **options):
    return FORMATS[format_name].render(report_of(*results, **options))


def regression():
    """One of everything."""
    heavier = dataclasses.replace(BUILD, compiler="nvrtc 13.1", resources=Resources(1024, 96, 16))
    return report_of(
        compared("steady", 1.0, flops=1e8, bytes=5e7),
        compared("quicker", 0.7),
        compared("slower", 1.1),
        compared("slowest", 3.0, a={"defines": {"TILE": 16}}, defines={"TILE": 32}, build=heavier),
        compared("noisy", 1.02, spread=0.1, warnings=("the clock drifted",)),
        compared("driven", 1.0, versus={"unchanged": True, "stored": sighting(5e-4, driver="570.0")}),
        failed(build=dataclasses.replace(BUILD, log="note: declared here")),
        failed("absent", "the required device is absent", Status.NO_DEVICE, device=None, build=None),
        timed("fresh"),
        history=past([5e-4] * 6 + [1e-3] * 6),
        added=("fresh",),
        removed=("gone",),
        commit="c0ffee" * 6,
        branch="wider-tiles",
        labels={"nightly": "yes"},
        **PAIRED,
    )


def full_of(text):
    """Every field that a user or a worker fills in has this text."""
    device = dataclasses.replace(DEVICE, name=text, driver=text, server=text)
    build = dataclasses.replace(BUILD, compiler=text, target=text, log=f"log {text}")
    own = {"case": text, "defines": {"D": text}, "device": device, "build": build}
    return report_of(
        compared(text, 2.0, versus={"stored": sighting(driver=text)}, warnings=(text,), flops=1, bytes=1, **own),
        failed(text, text, **own),
        **dict.fromkeys(("a", "b", "commit", "branch"), text),
        **dict.fromkeys(("added", "removed"), (text,)),
        labels={text: text},
    )


def huge(number=10_000):
    """The last job is the one slowdown. Every tenth fails in its own way, with a long log."""
    same = compared("sweep", 1.0, flops=1e8, bytes=5e7)
    results = [
        failed("sweep", f"error {at}\n" + "é" * 9000, sizes={"n": at})
        if at % 10 == 0
        else dataclasses.replace(same, sizes={"n": at}, warnings=(f"warning {at}",))
        for at in range(number - 1)
    ]
    return report_of(*results, compared("culprit", 1.5), removed=tuple(map(str, range(5000))), **PAIRED)
