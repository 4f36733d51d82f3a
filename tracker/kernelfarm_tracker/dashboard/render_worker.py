"""The process that renders reports. It asks the tracker for what each one needs, over the same pipes."""

import contextlib
import os
import pickle
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, BinaryIO

from kernelfarm.history.series import series_of
from kernelfarm.model.command import Printed
from kernelfarm.model.errors import UsageError
from kernelfarm.model.file_lists import FileList, FileLists
from kernelfarm.model.job import Job
from kernelfarm.model.overview import Pending, RunSummary
from kernelfarm.model.records import Excerpt, PastTiming
from kernelfarm.model.result import Result
from kernelfarm.model.studies import Conclusion
from kernelfarm.reports import charts, gathering
from kernelfarm.reports.as_html import sections_of
from kernelfarm.reports.formats import Format, format_named
from kernelfarm.reports.report import HISTORY_RUNS, Report
from kernelfarm.transport import wire
from kernelfarm_tracker.dashboard.layout import dashboard_pages
from kernelfarm_tracker.dashboard.renderer import LENGTH, Question, Subject
from kernelfarm_tracker.past_timings import timings_in
from kernelfarm_tracker.run_filter import HISTORY_KINDS, RunFilter

_MOST_TIMELINES = 48
_NICENESS = 10
# A study with no conclusion and no jobs may be between two runs. After this long it is taken to have been abandoned.
_LONGEST_PAUSE_S = 3600.0


class PipedRecords:
    """The gathering.Records of the tracker that started this process. StoredRecords is its other end."""

    def __init__(self, incoming: BinaryIO, outgoing: BinaryIO) -> None:
        self._incoming, self._outgoing = incoming, outgoing

    def receive(self) -> Any:
        return pickle.load(self._incoming)

    def send(self, message: object) -> None:
        data = pickle.dumps(message)
        self._outgoing.write(LENGTH.pack(len(data)) + data)
        self._outgoing.flush()

    def summary(self, run: str) -> RunSummary:
        found: list[RunSummary] = list(self._ask("summary", run))
        if not found:
            raise _deleted(run)
        return found[0]

    def runs_of(self, study: str) -> list[RunSummary]:
        return [it for part in self._ask("runs", gathering.MOST_RUNS_IN_A_STUDY, RunFilter(study=study)) for it in part]

    def conclusion(self, run: str) -> Conclusion:
        return wire.from_bytes(Conclusion, b"".join(self._ask("conclusion", run)))

    def results(self, run: str) -> list[Result]:
        results = [wire.from_bytes(Result, each) for batch in self._ask("results", run) for each in batch]
        self.summary(run)  # retention may have deleted it meanwhile
        return results

    def jobs(self, run: str, positions: Sequence[int]) -> list[Job]:
        jobs, stored_lists = self._ask("jobs", run, positions)
        if not jobs:
            raise _deleted(run)
        lists = FileLists(wire.from_bytes(FileList, each) for each in stored_lists)
        return [lists.unpack(wire.from_bytes(Job, each)) for each in jobs]

    def past_timings(self, name: str, until: str) -> list[PastTiming]:
        return self.timings(RunFilter(kinds=HISTORY_KINDS, benchmark=name, until=until))

    def timings(self, wanted: RunFilter) -> list[PastTiming]:
        return [it for run, batch in self._ask("past_results", wanted, HISTORY_RUNS) for it in timings_in(run, batch)]

    def excerpt(self, digest: str, head_bytes: int, tail_bytes: int) -> Excerpt:
        found: list[Excerpt] = list(self._ask("excerpt", digest, head_bytes, tail_bytes))
        return found[0]

    def printed(self, run: str) -> list[Printed]:
        return [each for part in self._ask("printed", run) for each in part]

    def _ask(self, name: str, *arguments: object) -> Iterator[Any]:
        """The caller must take every part. None follows the last."""
        self.send(Question(name, arguments))
        return iter(self.receive, None)


class RenderWorker:
    def __init__(self, records: PipedRecords) -> None:
        self._records = records

    def report_file(self, subject: Subject, pending: Sequence[Pending], format_name: str) -> bytes:
        chosen = format_named(format_name)
        return chosen.render(self._report(subject, pending, chosen)).encode()

    def report_page(self, subject: Subject, pending: Sequence[Pending], frame: Mapping[str, object]) -> bytes:
        report = self._report(subject, pending, format_named("html"))
        values = {**frame, **sections_of(report), "is_live": _is_live(report)}
        return dashboard_pages().render("run.html", values).encode()

    def history_page(self, wanted: RunFilter, frame: Mapping[str, object]) -> bytes:
        found = sorted(series_of(wanted.benchmark or "", self._records.timings(wanted)), key=lambda it: not it.steps)
        values = {"timelines": list(map(charts.timeline, found[:_MOST_TIMELINES])), "total": len(found)}
        return dashboard_pages().render("history.html", {**frame, **values}).encode()

    def _report(self, subject: Subject, pending: Sequence[Pending], chosen: Format) -> Report:
        records, (found, is_study) = self._records, subject
        report = gathering.study_report(records, found) if is_study else gathering.run_report(records, found, pending)
        gathering.add_details(records, report, [chosen])
        return report


def _is_live(report: Report) -> bool:
    if not report.study:
        return bool(report.unfinished)
    latest = report.study.runs[-1]
    is_going = latest.finished < latest.total or time.time() < latest.submitted + _LONGEST_PAUSE_S
    return is_going and not report.study.conclusion.headline


def _deleted(run: str) -> UsageError:
    return UsageError(f"the run {run} has been deleted.")


def main() -> None:
    """Serve pickled calls from standard input until the tracker closes it."""
    os.nice(_NICENESS)
    worker = RenderWorker(records := PipedRecords(sys.stdin.buffer, sys.stdout.buffer))
    with contextlib.suppress(EOFError, pickle.UnpicklingError, BrokenPipeError), contextlib.redirect_stdout(sys.stderr):
        while True:
            method, arguments = records.receive()
            try:
                records.send(getattr(worker, method)(*arguments))
            except UsageError as error:
                records.send(error)


if __name__ == "__main__":
    main()
