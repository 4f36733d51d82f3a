"""An evaluation as a table of solutions for each device, with the failures below and then the summary."""

from collections.abc import Sequence
from typing import cast

from rich.table import Table

from kernelfarm.cli import terminal
from kernelfarm.cli.terminal import text
from kernelfarm.client.result_lists import Evaluation
from kernelfarm.client.run import Run
from kernelfarm.model.wording import count
from kernelfarm.reports.notes import grouped
from kernelfarm.reports.solutions import FIGURES, SolutionRow, solution_rows

_STYLES = {"faster": "green", "slower": "yellow"}
# A thousand solutions' messages would bury the summary.
_MOST_NOTES, _MOST_LINES = 20, 12


def print_scores(run: Run) -> None:
    console, judged = terminal.console(), cast(Evaluation, run.comparisons)
    for place, rows in grouped(solution_rows(judged.results), lambda each: [each.score.device]).items():
        console.print(text(place or "not run on any device", "bold"))
        console.print(_table(rows, has_problems=judged.summary.problems > 1))
        console.print()
    notes = [(each.solution, said, "red") for each in judged.solutions if (said := each.message)]
    warned = grouped(judged.solutions, lambda each: each.warnings)
    notes += [
        (it[0].solution if len(it) == 1 else count(len(it), "solution"), said, "yellow") for said, it in warned.items()
    ]
    for name, said, style in notes[:_MOST_NOTES]:
        lines = said.split("\n")
        shown = lines if len(lines) <= _MOST_LINES else [*lines[: _MOST_LINES - 4], "...", *lines[-3:]]
        console.print(text(f"{name}: ", style) + text("\n  ".join(shown)))
    more = [f"and {len(notes) - _MOST_NOTES} more messages: --json"] if len(notes) > _MOST_NOTES else []
    unsolved = [f"{count(len(run.context.removed), 'problem')} had no solution."] if run.context.removed else []
    for line in (*more, *unsolved, *run.context.notes):
        console.print(text(line))
    _print_summary(run, judged, is_apart=bool(notes or unsolved or run.context.notes))


def _print_summary(run: Run, judged: Evaluation, *, is_apart: bool) -> None:
    console, summary = terminal.console(), judged.summary
    mean = f", with a geometric mean speed-up of {summary.geomean_speedup:.3g}" if summary.geomean_speedup else ""
    console.print(text(f"{chr(10) if is_apart else ''}{summary.correct} of {summary.solutions} are correct{mean}."))
    if summary.geomean_speedup:
        console.print(text("  ".join(f"fast_{float(p):g} {share:.0%}" for p, share in summary.fast_p.items())))
    counts = [f"{number} {reason}" for reason, number in summary.reasons.items()]
    waiting = [f"{count(judged.unfinished, 'job')} unfinished"] if judged.unfinished else []
    console.print(text(f"run {run.id}: {', '.join(counts + waiting)}"))
    if "cancelled" in summary.reasons:
        console.print(text("The same `kfarm eval` goes on from here."))


def _table(rows: Sequence[SolutionRow], *, has_problems: bool) -> Table:
    table = terminal.table("solution", *(["problem"] if has_problems else []), *FIGURES, "outcome", numeric=FIGURES)
    table.columns[-1].no_wrap = True
    for row in rows:
        score, problem = row.score, [text(row.score.problem)] if has_problems else []
        style = _STYLES.get(score.reason, "") if score.ok else "red"
        table.add_row(text(score.solution), *problem, *row.figures, text(row.outcome, style))
    return table
