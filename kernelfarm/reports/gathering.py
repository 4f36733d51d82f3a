"""Reads what a report needs from a tracker's records. The client and the dashboard both make theirs this way."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from typing import Protocol

from kernelfarm.history.series import series_of
from kernelfarm.model.command import Printed
from kernelfarm.model.errors import UsageError
from kernelfarm.model.inheritance import Inheritance
from kernelfarm.model.job import Job
from kernelfarm.model.overview import Pending, RunSummary
from kernelfarm.model.records import Excerpt, PastTiming
from kernelfarm.model.result import Result, with_latest_peak_rates
from kernelfarm.model.studies import BisectionRecord, Conclusion
from kernelfarm.reports.changes import changes_in
from kernelfarm.reports.command_view import command_view
from kernelfarm.reports.formats import Format
from kernelfarm.reports.report import Report, Study
from kernelfarm.reports.searches import searches_in

MOST_RUNS_IN_A_STUDY = 10_000


class Records(Protocol):
    """Each of these raises UsageError for a run that doesn't exist."""

    def summary(self, run_id: str, /) -> RunSummary: ...

    def runs_of(self, study: str, /) -> list[RunSummary]:
        """Newest first."""

    def conclusion(self, run_id: str, /) -> Conclusion: ...

    def results(self, run_id: str, /) -> list[Result]: ...

    def jobs(self, run_id: str, positions: Sequence[int], /) -> list[Job]: ...

    def past_timings(self, name: str, until: str, /) -> list[PastTiming]: ...

    def excerpt(self, digest: str, head_bytes: int, tail_bytes: int, /) -> Excerpt: ...

    def printed(self, run_id: str, /) -> list[Printed]:
        """What a command that is still running has printed."""


def run_report(records: Records, run_id: str, pending: Sequence[Pending] = ()) -> Report:
    """A resumed evaluation's report has the results of the runs before it too."""
    own, summary, inherited = records.results(run_id), records.summary(run_id), Inheritance()
    with contextlib.suppress(UsageError):  # retention has deleted an earlier part
        inherited = Inheritance.of(map(records.results, summary.context.resumes))
    results = sorted(with_latest_peak_rates([*inherited.results, *own]), key=inherited.place_of)
    return Report(dataclasses.replace(summary, total=summary.total + len(inherited.results)), results, pending)


def study_report(records: Records, study_id: str) -> Report:
    """A search's results are its trials. A bisection's are those of the comparison that decided it."""
    if not (runs := records.runs_of(study_id)[::-1]):
        raise UsageError(f"there is no run '{study_id}'.")
    study = Study(runs, records.conclusion(runs[-1].run))
    if runs[-1].context.kind == "tune":
        ended = [result for each in runs for result in records.results(each.run)]
        searches = searches_in(ended, study.conclusion.searches, study_id)
        trials = [trial for search in searches for trial in search.trials]
        total = len(trials) + sum(each.total - each.finished for each in runs)
        report = Report(dataclasses.replace(records.summary(runs[-1].run), total=total), trials, searches=searches)
    else:
        report = _bisection_report(records, runs, study.conclusion.bisection)
    url = report.summary.url and report.summary.url.removesuffix(report.summary.run) + study_id
    summary = dataclasses.replace(report.summary, run=study_id, submitted=runs[0].submitted, url=url)
    return dataclasses.replace(report, summary=summary, study=study)


def _bisection_report(records: Records, runs: Sequence[RunSummary], found: BisectionRecord | None) -> Report:
    report = run_report(records, next((each.run for each in runs if found and each.run == found.run), runs[0].run))
    if not (found and found.commit and found.run == report.summary.run):
        return dataclasses.replace(report, failing=())
    # That run may have been of other commits, which have the same jobs as these two.
    before = itertools.takewhile(lambda each: each.commit != found.commit, found.tried)
    working = next(each.commit for each in reversed([found.tried[0], *before]) if not each.failure)
    context = dataclasses.replace(
        report.context, a="the last working commit", a_commit=working, b="the first slow commit", commit=found.commit
    )
    return dataclasses.replace(report, summary=dataclasses.replace(report.summary, context=context), failing=())


def add_details(records: Records, report: Report, formats: Iterable[Format]) -> None:
    """Read only what those formats show."""
    formats, run_id = list(formats), report.summary.run
    if any(each.shows_history for each in formats) and not (report.context.study or report.is_evaluation):
        report.add_history(lambda name: series_of(name, records.past_timings(name, run_id)))
    if any(each.shows_files for each in formats):
        if report.context.kind == "exec":
            (job,) = records.jobs(run_id, [1])
            result = next(iter(report.results), None)
            report.command = command_view(job, result, [] if result else records.printed(run_id), records.excerpt)
        elif report.paired and not report.is_evaluation:
            report.changes = changes_in(report.worst_first, records.jobs, records.excerpt)
