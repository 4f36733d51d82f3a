"""The Markdown for searches, bisections, evaluations, profiles, commands and diffs. Each yields whole blocks."""

from collections.abc import Iterable, Iterator, Sequence

from kernelfarm.model.studies import BisectionRecord, TriedCommit
from kernelfarm.model.wording import change, count, revision, three_digits
from kernelfarm.reports.markdown_text import block, cell, code
from kernelfarm.reports.profiles import profile_lines, side_of
from kernelfarm.reports.report import Report
from kernelfarm.reports.searches import Search
from kernelfarm.reports.solutions import FIGURES, quickest_first

_MOST_RANKED, _MOST_ROWS, _LONGEST_NOTE = 10, 50, 500


def blocks_of(report: Report) -> Iterator[str]:
    for search in report.searches:
        yield from _search(search)
    if report.study and report.study.conclusion.bisection:
        yield _bisection(report.study.conclusion.bisection)
    if report.solutions:
        yield from _solutions(report)
    for row in report.rows:
        if profile := row.result.profile:
            lines = (f"{label:10} {words}" for label, words in profile_lines(row.result, profile))
            title = side_of(row.result, report.context.a_jobs) + row.short_title
            yield f"{code(title)}, {code(row.place)}\n\n{block(chr(10).join(lines))}"
    if command := report.command:
        yield block(command.line, "sh")
        yield from (f"{each.name}:\n\n{block(each.text)}" for each in command.streams)


def changes_of(report: Report) -> Iterator[str]:
    for each in report.changes.shown:
        whose = f"{code(each.row.short_title)}, {code(each.row.place)}"
        counted = (it for it in each.listings if not it.diff.problem)
        facts = [f"{what} {code(was)} → {code(now)}" for what, was, now in each.resources]
        facts += [f"instructions in {code(it.diff.name)} {it.counts[0]:,} → {it.counts[1]:,}" for it in counted]
        yield f"{whose}: {', '.join(facts)}" if facts else whose
        for diff in each.diffs:
            yield (
                f"{code(diff.name)}: {diff.problem}"
                if diff.problem
                else f"{code(diff.name)}\n{block(diff.text, 'diff')}"
            )


def _search(search: Search) -> Iterator[str]:
    record = search.record
    yield f"**{code(record.title)}**" + (f": {code(record.options, _LONGEST_NOTE)}" if record.has_winner else "")
    yield from (code(note, _LONGEST_NOTE) for note in record.notes)
    if search.ranking:
        rows = (
            [
                *(cell(search.value_of(it, name)) for name in record.searched),
                search.cost(it),
                three_digits(search.over_best(it)),
            ]
            for it in search.ranking[:_MOST_RANKED]
        )
        yield _table([*map(cell, record.searched), "median", "ratio"], rows)
    if len(search.ranking) > _MOST_RANKED:
        yield f"The quickest are shown, of {count(len(search.ranking), 'timed trial')}."


def _bisection(record: BisectionRecord) -> str:
    def outcome(tried: TriedCommit) -> str:
        if tried.commit == record.commit:
            return "**first slow commit**"
        if tried.failure:
            return "skipped"
        return "slow" if tried.is_slow else "quick"

    rows = (
        [
            cell(revision(it.commit)),
            cell(it.subject),
            change(it.ratio) if it.ratio else "",
            outcome(it),
        ]
        for it in record.tried[:_MOST_ROWS]
    )
    return _table(["commit", "subject", "against GOOD", "outcome"], rows)


def _solutions(report: Report) -> Iterator[str]:
    yield " · ".join(f"fast_{float(p):g} {share:.0%}" for p, share in report.scores.fast_p.items())
    ranked = quickest_first(report.solutions)
    rows = ([cell(it.score.solution), cell(it.score.device), *it.figures, it.outcome] for it in ranked[:_MOST_ROWS])
    yield _table(["solution", "device", *FIGURES, "outcome"], rows)
    if len(ranked) > _MOST_ROWS:
        yield f"The quickest are shown, of {count(len(ranked), 'solution')}."


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (headings, [":--"] * len(headings), *rows))
