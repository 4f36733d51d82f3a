"""Markdown for a pull request's comment."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from kernelfarm.model.overview import Missing
from kernelfarm.model.wording import change, three_digits
from kernelfarm.reports import markdown_views
from kernelfarm.reports.markdown_text import block, cell, code
from kernelfarm.reports.notes import (
    Note,
    failure_of,
    grouped,
    notes_of,
    remarks_on,
    setting_differences,
    side_differences,
)
from kernelfarm.reports.report import Report
from kernelfarm.reports.rows import Row, RowOutcome
from kernelfarm.reports.text import shortened

# Each section's budget, in bytes. The total leaves room for the headings under GitHub's limit of 65,536 characters.
_FACTS, _TROUBLE, _FAILURES, _CHANGES, _UNPAIRED, _REMARKS, _DIFFERENCES = 2000, 20_000, 13_000, 8000, 2000, 5000, 4000
_ALL = 64_000
_LONGEST_INLINE = 300
_MOST_UNFOLDED = 20
_QUIET = (RowOutcome.SAME, RowOutcome.PASSED, RowOutcome.UNCHECKED, RowOutcome.BUILT)
_LOUD = (RowOutcome.SLOWER, RowOutcome.UNRESOLVED, RowOutcome.FAILED)


def render(report: Report) -> str:
    rows, context = report.worst_first, report.context
    notable, quiet = ([row for row in rows if (row.outcome in _QUIET) == wanted] for wanted in (False, True))
    if len(rows) <= _MOST_UNFOLDED:
        notable, quiet = rows, []
    kind = report.kind if report.kind.replace(" ", "").isalpha() else code(report.kind)
    facts = [f"{name} {code(value)}" for name, value in report.facts]
    is_gate = report.paired and not (report.study or report.is_evaluation)
    own_tables = _within(_TROUBLE, markdown_views.blocks_of(report), "\n\n")
    if report.searches or report.solutions or report.command:
        notable, quiet = [], []
    headline = code(report.headline) if report.study else report.headline
    opening = [
        f"### {report.verdict if is_gate else kind}: {headline}",
        _within(_FACTS, [*([kind] if is_gate else []), *facts, *_link(report.summary.url)], " · "),
        _within(_FACTS, [code(note, 500) for note in context.notes], "\n\n"),
        ", ".join(f"{number:,} {word}" for word, number in report.tally.items()) if len(report.tally) > 1 else "",
        "" if report.is_evaluation else _means(report),
        own_tables,
        _table(notable, report, _TROUBLE - len(own_tables.encode())),
        _folded("Failures", _notes(notes_of(report.rows_to_explain, failure_of), _FAILURES), is_open=True),
        _folded("What changed", _within(_CHANGES, markdown_views.changes_of(report), "\n\n")),
        _missing(context.unaccepted),
        _unpaired("New", context.added),
        _unpaired("Removed or not named", context.not_missing),
    ]
    closing = [
        _folded("Differences", _within(_DIFFERENCES, list(_differences([] if report.is_evaluation else rows)), "\n")),
        _folded("Notes and warnings", _notes(notes_of(rows, remarks_on), _REMARKS)),
    ]
    room = _ALL - sum(len(part.encode()) for part in (*opening, *closing))
    rest = _table(quiet, report, room)
    parts = [*opening, _folded(f"The other {len(quiet):,}", rest) if notable or report.paired else rest, *closing]
    return "\n\n".join(filter(None, parts)) + "\n"


def _folded(summary: str, body: str, is_open: bool = False) -> str:
    return body and f"<details{' open' if is_open else ''}><summary>{summary}</summary>\n\n{body}\n\n</details>"


def _within(room: int, parts: Iterable[str], separator: str, total: int | None = None) -> str:
    """Join as many parts as fit in `room` bytes, and say how many were left out."""
    if total is None:
        total = len(parts := list(parts))
    kept = []
    for part in parts:
        if (room := room - len((part + separator).encode())) < 0:
            break
        kept.append(part)
    return separator.join(kept) + (f"\n\n{total - len(kept):,} more left out for length." if len(kept) < total else "")


def _link(url: str | None) -> list[str]:
    return [f"[dashboard]({url})"] if url and re.fullmatch(r"https?://[\w.:\[\]/-]{1,500}", url) else []


def _means(report: Report) -> str:
    means = [f"{code(place)} **{change(ratio)}** over {number:,}" for place, (ratio, number) in report.means.items()]
    return f"Geometric mean: {_within(_FACTS, means, ' · ')}" if means else ""


def _missing(missing: Sequence[Missing]) -> str:
    short = shortened(each.title for each in missing)
    paragraphs = (
        f"**missing** ({code(short[own[0].title])}{_more(own)}): only the baseline has it. {code(remedy, 600)}"
        for remedy, own in grouped(missing, lambda each: [each.remedy]).items()
    )
    return _within(_UNPAIRED, paragraphs, "\n\n")


def _more(items: Sequence[object]) -> str:
    return f" and {len(items) - 1:,} more" if len(items) > 1 else ""


def _table(rows: Sequence[Row], report: Report, room: int) -> str:
    if not rows:
        return ""
    headings = list(_figures(rows[0], report))
    head = f"| benchmark | device | {' | '.join(headings)} | outcome |\n|:--|:--|{'--:|' * len(headings)}:--|\n"

    def line(row: Row) -> str:
        word = f"**{row.word}**" if row.outcome in _LOUD else row.word
        return f"| {' | '.join([cell(row.short_title), cell(row.place), *_figures(row, report).values(), word])} |"

    return head + _within(room, map(line, rows), "\n", len(rows))


def _figures(row: Row, report: Report) -> dict[str, str]:
    result = row.result
    if report.paired:
        times = {"A": row.old_median, "B": row.median}
        return times | {"change": row.change, "interval": row.change_interval, "margin": row.margin}
    if report.context.kind == "build":
        names = ("registers", "shared_bytes", "spilled_bytes")
        used = {name: result.build and getattr(result.build.resources, name) for name in names}
        return {name.replace("_", " "): "" if amount is None else str(amount) for name, amount in used.items()}
    rates = {"GFLOP/s": result.gflop_per_s, "GB/s": result.gb_per_s}
    times = {"median": row.median, "95% interval": row.median_interval}
    return times | {unit: three_digits(rate) if rate else "" for unit, rate in rates.items()}


def _whose(rows: Sequence[Row]) -> str:
    return f"{code(rows[0].short_title)}, {code(rows[0].place)}{_more(rows)}"


def _notes(notes: dict[Note, list[Row]], room: int) -> str:
    def paragraph(note: Note, rows: list[Row]) -> str:
        origin = f"; {code(note.origin)}" if note.origin else ""
        opening, words = f"**{note.kind}** ({_whose(rows)}{origin})", note.words
        is_short = len(words) <= _LONGEST_INLINE and "\n" not in words
        return f"{opening}: {code(words, _LONGEST_INLINE)}" if is_short else f"{opening}\n\n{block(words)}"

    return _within(room, itertools.starmap(paragraph, notes.items()), "\n\n", len(notes))


def _unpaired(heading: str, titles: Sequence[str]) -> str:
    listed = _within(_UNPAIRED, map(code, map(shortened(titles).__getitem__, titles)), ", ", len(titles))
    return listed and f"**{heading}, so not compared:** {listed}"


def _differences(rows: Sequence[Row]) -> Iterator[str]:
    for between, find in (("from A to B", side_differences), ("since A was stored", setting_differences)):
        for differences, own in grouped(rows, find).items():
            changes = (f"{code(what)} {code(was)} → {code(now)}" for what, was, now in differences)
            yield f"- {_whose(own)}, {between}: {', '.join(changes)}"
