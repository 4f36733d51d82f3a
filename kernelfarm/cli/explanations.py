"""Prints each job's profile in a few lines, and what differs between two."""

import textwrap

from rich.console import Console

from kernelfarm.cli import terminal
from kernelfarm.cli.results import print_ending, print_notes
from kernelfarm.cli.terminal import text
from kernelfarm.client.run import Run
from kernelfarm.model.profile_differences import ProfileDifference
from kernelfarm.reports.profiles import difference_cells, profile_lines, side_of
from kernelfarm.reports.rows import rows_of

_LABEL_WIDTH = 11


def print_profiles(run: Run, layers: bool) -> None:
    console, a_jobs, titles = terminal.console(), run.context.a_jobs, {}
    for row in rows_of(run.results, paired=False):
        result = row.result
        titles[result.job] = row.title
        console.print(text(f"{side_of(result, a_jobs)}{row.title}, {row.place}", "bold"))
        if result.profile:
            for label, words in profile_lines(result, result.profile, layers):
                for at, line in enumerate(textwrap.wrap(words, max(console.width - _LABEL_WIDTH, _LABEL_WIDTH))):
                    console.print(text(("" if at else label).ljust(_LABEL_WIDTH), "dim"), text(line), sep="")
        print_notes(console, [row])
        console.print()
    for a, b, found in run.profile_differences:
        _print_differences(console, titles[a.job], titles[b.job], found)
    if any(each.artifacts for each in run.results):
        console.print(text(f"Raw reports: kfarm show {run.id} -o DIR", "dim"))
    print_ending(console, run, (result.status for result in run.results))


def _print_differences(console: Console, a: str, b: str, found: list[ProfileDifference]) -> None:
    table = terminal.table("differs", "A", "B", "change", numeric=["change"])
    for each in found:
        table.add_row(*map(text, difference_cells(each)))
    console.print(text(f"A is {a}, and B is {b}", "bold"), table, sep="\n")
    console.print(text("They weren't timed in turn, so this is no verdict. `kfarm compare` gives one.\n", "dim"))
