"""One self-contained page. A section that would be too long keeps only the worst outcomes."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

from kernelfarm.model.profile_differences import compare_profiles
from kernelfarm.model.result import Timing
from kernelfarm.reports import charts
from kernelfarm.reports.matrix import matrix_of
from kernelfarm.reports.notes import (
    failure_of,
    grouped,
    notes_of,
    remarks_on,
    setting_differences,
    side_differences,
    warnings_of,
)
from kernelfarm.reports.pages import own_pages
from kernelfarm.reports.profiles import difference_cells, profile_lines, side_of
from kernelfarm.reports.report import MOST_HISTORIES, Report
from kernelfarm.reports.rows import Row, RowOutcome
from kernelfarm.reports.solutions import quickest_first

_MOST_INTERVALS, _MOST_HISTOGRAMS, _MOST_TIMELINES, _MOST_ROOFS = 100, 60, 24, 8
_MOST_NOTES, _MOST_LINES, _MOST_SEARCHES, _MOST_SOLUTIONS = 40, 200, 24, 1000


class Some(NamedTuple):
    shown: list[Any]
    left_out: int

    def __bool__(self) -> bool:
        return bool(self.shown)


def render(report: Report) -> str:
    return own_pages().render("report.html", sections_of(report))


def sections_of(report: Report) -> dict[str, object]:
    """Return what report_body.html shows. A search and an evaluation have tables of their own for their timings."""
    every, has_own_tables = report.worst_first, bool(report.searches or report.solutions or report.command)
    worst = [] if has_own_tables else every
    compared = _first(_MOST_INTERVALS, [row for row in worst if row.change])
    timed = _first(_MOST_HISTOGRAMS, [row for row in worst if row.result.timing])
    failures = _first(_MOST_NOTES, grouped(report.rows_to_explain, failure_of).items())
    roofs = _first(_MOST_ROOFS, grouped(worst, lambda row: [row.place] if row.result.roofline else []).items())
    series = _first(_MOST_TIMELINES, sorted(report.history, key=lambda each: not each.steps))
    anchors = {row.result.job: f"job-{row.result.job}" for row in timed.shown}
    anchors = {
        row.result.job: f"failure-{at}" for at, (_, rows) in enumerate(failures.shown, 1) for row in rows
    } | anchors
    anchors |= {
        each.row.result.job: f"change-{at}" for at, each in enumerate(report.changes.shown, 1) if each.row.is_refused
    }
    return {
        "report": report,
        "matrix": None if has_own_tables else matrix_of(report),
        "anchors": anchors,
        "failures": failures,
        "cancelled": _first(_MOST_NOTES, grouped(every, _why_cancelled).items()),
        "searches": _first(_MOST_SEARCHES, report.searches),
        "solutions": _first(_MOST_SOLUTIONS, quickest_first(report.solutions)),
        "profiles": _first(_MOST_NOTES, list(_profiles(report))),
        "profile_differences": _first(_MOST_NOTES, list(_profile_differences(report))),
        "forest": charts.forest(compared.shown),
        "compared": compared,
        "histograms": timed._replace(shown=[(row, charts.histogram(_sides_of(row))) for row in timed.shown]),
        "builds": _first(_MOST_LINES, [row for row in worst if row.result.ok and not row.result.timing]),
        "timelines": series._replace(shown=list(map(charts.timeline, series.shown))),
        "unsearched": max(len(report.timed_benchmarks) - MOST_HISTORIES, 0),
        "roofs": roofs._replace(shown=[(place, charts.roof(rows)) for place, rows in roofs.shown]),
        "side_differences": _first(_MOST_NOTES, grouped(worst, side_differences).items()),
        "setting_differences": _first(_MOST_NOTES, grouped(worst, setting_differences).items()),
        "remarks": _first(_MOST_NOTES, notes_of(every, warnings_of if has_own_tables else remarks_on).items()),
        "added": _first(_MOST_LINES, report.context.added),
        "removed": _first(_MOST_LINES, report.context.not_missing),
        "missing": _first(_MOST_NOTES, grouped(report.context.unaccepted, lambda each: [each.remedy]).items()),
        "settings": _first(_MOST_NOTES, grouped(report.rows, _setting_of).items()),
    }


def _why_cancelled(row: Row) -> list[str]:
    return [row.result.message] if row.outcome == RowOutcome.CANCELLED else []


def _profiles(report: Report) -> Iterator[tuple[str, Row, list[tuple[str, str]]]]:
    for row in report.rows:
        if profile := row.result.profile:
            yield side_of(row.result, report.context.a_jobs), row, list(profile_lines(row.result, profile))


def _profile_differences(report: Report) -> Iterator[tuple[Row, Row, list[tuple[str, ...]]]]:
    by_job = {row.result.job: row for row in report.rows}
    for a, b, found in compare_profiles(report.results, report.context.a_jobs):
        yield by_job[a.job], by_job[b.job], list(map(difference_cells, found))


def _first(most: int, items: Collection[Any]) -> Some:
    return Some(list(items)[:most], max(len(items) - most, 0))


def _sides_of(row: Row) -> dict[str, Timing]:
    sides = {"a": row.comparison and row.comparison.a.timing, "b": row.result.timing}
    return {side: timing for side, timing in sides.items() if timing}


def _setting_of(row: Row) -> Iterable[tuple[str, str, str, str]]:
    device, build = row.result.device, row.result.build
    if build and build.compiler:
        yield row.place, device.driver if device else "", build.compiler, build.target
