"""JUnit XML: a suite for each device, and a case for each job."""

import datetime
from collections.abc import Iterable, Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from kernelfarm.model.wording import count
from kernelfarm.reports.notes import failure_of, grouped, remarks_on
from kernelfarm.reports.report import Report
from kernelfarm.reports.rows import Row, RowOutcome, distinct
from kernelfarm.reports.text import abridged, one_line

_LONGEST_LOG, _LONGEST_ATTRIBUTE = 16_000, 500
_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def render(report: Report) -> str:
    root = Element("testsuites", name=f"kernelfarm run {report.summary.run}")
    for place, rows in grouped(report.rows, lambda row: [row.place]).items():
        _add_jobs(_add_suite(root, place, report), rows, report)
    if (removed := report.context.not_missing) or report.context.unaccepted:
        suite, missing = _add_suite(root, "removed", report), report.context.unaccepted
        titles = distinct([*(each.title for each in missing), *removed])
        for each in missing:
            said = f"the baseline has this job, and B doesn't. {each.remedy}"
            _add_outcome(_add_case(suite, next(titles)), "failure", "missing", said, [said])
        for title in titles:
            _add_outcome(_add_case(suite, title), "skipped", "removed", "B has no such job, so it wasn't compared")
    if report.unfinished:  # an error, or a run that has barely begun would pass
        case = _add_case(_add_suite(root, "unfinished", report), "every job has ended")
        waits = (f"{each.title}: {each.reason}" for each in report.pending)
        _add_outcome(case, "error", "unfinished", f"{count(report.unfinished, 'job')} had not ended", waits)
    for group in (*root, root):
        cases = list(group.iter("testcase"))
        group.set("tests", str(len(cases)))
        for attribute, tag in _COUNTS.items():
            group.set(attribute, str(sum(case.find(tag) is not None for case in cases)))
        group.set("time", f"{sum(float(case.attrib['time']) for case in cases):.3f}")
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _add_suite(root: Element, name: str, report: Report) -> Element:
    began = datetime.datetime.fromtimestamp(report.summary.submitted, datetime.UTC)
    suite = SubElement(root, "testsuite", name=_attribute(name), timestamp=f"{began:%Y-%m-%dT%H:%M:%S}")
    properties = SubElement(suite, "properties")
    for fact, value in report.facts:
        SubElement(properties, "property", name=fact, value=_attribute(value))
    return suite


def _add_case(suite: Element, name: str, seconds: float = 0.0) -> Element:
    return SubElement(suite, "testcase", classname=suite.attrib["name"], name=_attribute(name), time=f"{seconds:.3f}")


def _add_jobs(suite: Element, rows: Sequence[Row], report: Report) -> None:
    for row, name in zip(rows, distinct(one_line(row.title, _LONGEST_ATTRIBUTE - 10) for row in rows), strict=True):
        lease, figures = row.result.lease, _figures(row)
        case = _add_case(suite, name, max(lease.end - lease.start, 0.0) if lease else 0.0)
        failure = next(failure_of(row), None)
        if failure and row.is_refused:
            _add_outcome(case, "failure", failure.kind, f"{failure.kind}: {figures}", [figures, failure.words])
        elif failure:  # a cancelled job says nothing of its kernel, but mustn't let the run pass
            tag = "error" if row.outcome == RowOutcome.CANCELLED else "failure"
            _add_outcome(case, tag, failure.kind, failure.text or failure.kind, [failure.origin, failure.words])
        elif row.outcome == RowOutcome.INCONCLUSIVE:
            _add_outcome(case, "skipped", row.outcome, f"{row.outcome}: {figures}")
        said = [f"{row.word}: {figures}"] if figures else []
        said += [f"{note.kind}: {note.words}" for note in remarks_on(row)]
        if said:
            SubElement(case, "system-out").text = abridged("\n".join(said), _LONGEST_LOG)


def _add_outcome(case: Element, tag: str, kind: str, message: str, details: Iterable[str] = ()) -> None:
    outcome = SubElement(case, tag, message=_attribute(message))
    if tag != "skipped":
        outcome.set("type", str(kind))
        outcome.text = abridged("\n".join(filter(None, details)), _LONGEST_LOG)


def _figures(row: Row) -> str:
    if row.change:
        interval = row.change_interval or "no interval"
        return f"{row.old_median} to {row.median}, {row.change} ({interval}) against a margin of {row.margin}"
    return row.median + (f" ({row.median_interval})" if row.median_interval else "")


def _attribute(text: str) -> str:
    return one_line(text, _LONGEST_ATTRIBUTE)
