"""A run's comparisons as tables: one for each device, with what else is worth knowing below."""

from collections import Counter
from collections.abc import Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from kernelfarm.cli import terminal
from kernelfarm.cli.results import by_place, print_notes
from kernelfarm.cli.terminal import text
from kernelfarm.client.run import Run
from kernelfarm.model.comparison import Comparison
from kernelfarm.model.evidence import Verdict
from kernelfarm.model.result import Result, titles_of
from kernelfarm.model.wording import change, duration, history_note, why_inconclusive

_STYLES = {Verdict.SLOWER: "bold red", Verdict.FASTER: "green", Verdict.SAME: "", Verdict.INCONCLUSIVE: "yellow"}
_MOST_LISTED = 20


def print_comparisons(run: Run) -> None:
    console, results, context = terminal.console(), run.results, run.context
    titles, by_job = titles_of(results), {each.job: each for each in run.comparisons}
    console.print(text(f"A: {context.a}\nB: {context.b}\n"))
    for place, members in by_place(results).items():
        if place:
            console.print(text(place, "bold"))
        console.print(_table(members, by_job, titles))
        print_notes(console, members, titles)
        _print_explanations(console, [by_job[each.job] for each in members if each.ok and each.versus], titles)
        console.print()
    for heading, unpaired in (("new", context.added), ("removed", context.removed)):
        if unpaired:
            more = f"\n  and {len(unpaired) - _MOST_LISTED} more: --json" * (len(unpaired) > _MOST_LISTED)
            console.print(text("\n  ".join([f"{heading}, so not compared:", *unpaired[:_MOST_LISTED]]) + f"{more}\n"))
    if run.pending:
        console.print(terminal.pending_table(run.pending), "")
    tally = [f"{number} {word}" for word, number in Counter(_word(each, by_job).plain for each in results).items()]
    tally += [f"{run.total - len(results)} unfinished"] * (not run.done)
    console.print(text(f"run {run.id}: {', '.join(tally)}"))


def _word(result: Result, by_job: dict[str, Comparison]) -> Text:
    if not result.ok:
        return text(result.status, "red")
    if (compared := by_job.get(result.job)) is None:
        return text("new", "dim")
    if compared.only_setting_changed and compared.verdict in (Verdict.SAME, Verdict.INCONCLUSIVE):
        return text("unchanged", "yellow")
    return text(compared.verdict, _STYLES[compared.verdict])


def _table(results: Sequence[Result], by_job: dict[str, Comparison], titles: dict[str, str]) -> Table:
    figures = ("A", "B", "change", "interval", "margin", "replicates")
    table = terminal.table("benchmark", *figures, "verdict", numeric=figures)
    table.columns[-1].no_wrap = True
    for result in results:
        cells = ["-", duration(result.timing.median_s) if result.timing else "-", *"----"]
        if (compared := by_job.get(result.job)) and compared.ratio and compared.a.timing:
            interval = " to ".join(map(change, compared.ci)) if compared.ci else "-"
            cells[0] = duration(compared.a.timing.median_s)
            cells[2:] = change(compared.ratio), interval, f"{compared.margin * 100:g}%", str(compared.replicates)
        table.add_row(text(titles[result.job]), *cells, _word(result, by_job))
    return table


def _print_explanations(console: Console, comparisons: Sequence[Comparison], titles: dict[str, str]) -> None:
    for each in comparisons:
        for kind, note in (("history", history_note(each)), ("inconclusive", why_inconclusive(each))):
            if note:
                console.print(Text.assemble(text(kind, "yellow"), text(f" ({titles[each.job]}): {note}")))
