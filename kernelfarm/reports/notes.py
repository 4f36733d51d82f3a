"""Failures, warnings and differences, for reports and the terminal. Equal notes from a sweep are grouped."""

import itertools
import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import NamedTuple, TypeVar

from kernelfarm.model.job import macro_text
from kernelfarm.model.result import Result, Side, Status
from kernelfarm.model.wording import describe_failure, describe_occupancy, history_note, why_inconclusive, why_refused
from kernelfarm.reports.rows import ACCEPTABLE, Row, RowOutcome

R = TypeVar("R")
T = TypeVar("T", bound=Hashable)
_ABSENT = "not set"
_RESOURCES = ("registers", "shared bytes", "spilled bytes", "occupancy")
_MOST_ORIGINS = 3
_FIGURES = re.compile(r"^the \w+ kernel \([AB]\): |(?<![\w.])[-+]?\d[\d.,]*(?:e[-+]?\d+)?(?: [num]?s\b)?")


class Note(NamedTuple):
    # A status, "warning", "compiler", "history", or a row's outcome.
    kind: str
    text: str
    log: str = ""
    # For a failure: its entries and their files.
    origin: str = ""

    @property
    def words(self) -> str:
        return "\n".join(filter(None, (self.text, self.log)))


class Difference(NamedTuple):
    what: str
    was: str
    now: str


def grouped(rows: Iterable[R], find: Callable[[R], Iterable[T]]) -> dict[T, list[R]]:
    groups: dict[T, list[R]] = {}
    for row in rows:
        for each in find(row):
            groups.setdefault(each, []).append(row)
    return groups


def notes_of(rows: Iterable[Row], find: Callable[[Row], Iterable[Note]]) -> dict[Note, list[Row]]:
    """Group the rows by note. Warnings that differ only in their figures, or their side, are folded into the first."""
    firsts: dict[str, Note] = {}

    def folded(row: Row) -> Iterable[Note]:
        return dict.fromkeys(
            firsts.setdefault(_FIGURES.sub("", note.text), note) if note.kind == "warning" else note
            for note in find(row)
        )

    return grouped(rows, folded)


def failure_of(row: Row) -> Iterator[Note]:
    result = row.result
    if not result.ok:
        log = result.build.log if result.build and result.status != Status.CANCELLED else ""
        yield Note(result.status, describe_failure(result), "" if log in result.message else log, _origin_of(result))
    elif row.is_refused and row.comparison:
        yield Note(row.outcome, why_refused(row.comparison), origin=_origin_of(result))


def remarks_on(row: Row) -> Iterator[Note]:
    result, compared = row.result, row.comparison
    if compared and result.ok:
        if note := history_note(compared):
            yield Note("history", note)
        if not row.is_refused and (note := why_inconclusive(compared)):
            yield Note(RowOutcome.INCONCLUSIVE.value, note)
        if compared.a_failure:
            yield Note(RowOutcome.FIXED.value, f"B was timed alone, since A ended as {compared.a_failure}")
        if compared.skipped:
            yield Note("not timed", "its binaries, launches, inputs and setting are unchanged, so it was only checked.")
    yield from warnings_of(row)


def warnings_of(row: Row) -> Iterator[Note]:
    result = row.result
    for warning, cause in itertools.zip_longest(result.warnings, result.warning_causes):
        yield Note(RowOutcome.ACCEPTED.value if cause and cause.code in ACCEPTABLE else "warning", warning)
    if result.ok and result.build and result.build.log:
        yield Note("compiler", "", result.build.log)


def all_notes(row: Row) -> list[Note]:
    return [*failure_of(row), *remarks_on(row)]


def side_differences(row: Row) -> Iterator[tuple[Difference, ...]]:
    """Yield what differs between the builds of A and B, if both were built."""
    if (compared := row.comparison) and (a := _traits(compared.a)) and (b := _traits(compared.b)):
        pairs = (Difference(what, a.get(what, _ABSENT), b.get(what, _ABSENT)) for what in a | b)
        if found := tuple(each for each in pairs if each.was != each.now):
            yield found


def resource_differences(row: Row) -> list[Difference]:
    return [each for found in side_differences(row) for each in found if each.what in _RESOURCES]


def setting_differences(row: Row) -> Iterator[tuple[Difference, ...]]:
    """Yield what has changed since A's timing was stored, such as the driver."""
    if row.comparison and row.comparison.changes:
        yield tuple(Difference(each.what, each.was, each.now) for each in row.comparison.changes)


def _origin_of(result: Result) -> str:
    named = ", ".join(map(str, result.origins[:_MOST_ORIGINS]))
    return f"{named} and others" if len(result.origins) > _MOST_ORIGINS else named


def _traits(side: Side) -> dict[str, str]:
    if not ((build := side.build) and build.compiler):
        return {}
    used = build.resources
    occupancy = describe_occupancy(used.occupancy, used.occupancy_limit) or None
    amounts = used.registers, used.shared_bytes, used.spilled_bytes, occupancy
    traits = {
        "benchmark": side.name,
        "compiler": build.compiler,
        **{f"define {name}": macro_text(value) for name, value in (build.defines | side.defines).items()},
        **dict(zip(_RESOURCES, amounts, strict=True)),
    }
    return {what: str(value) for what, value in traits.items() if value is not None}
