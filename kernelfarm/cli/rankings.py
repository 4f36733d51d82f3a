"""Prints each search's quickest configurations, and whether a paired comparison confirmed the winner."""

from collections.abc import Sequence

from rich.table import Table

from kernelfarm.cli import terminal
from kernelfarm.cli.terminal import text
from kernelfarm.client.tuning.conclusion import (
    describe_confirmation,
    describe_doubt,
    describe_trials,
    heading_of,
    options_of_best,
)
from kernelfarm.client.tuning.exports import as_python
from kernelfarm.client.tuning.result import Tuning, by_cost
from kernelfarm.model.job import describe_point
from kernelfarm.model.studies import cost_of
from kernelfarm.model.wording import count, duration, joules, three_digits


def print_tunings(tunings: Sequence[Tuning], top: int) -> None:
    console = terminal.console()
    for tuning in tunings:
        console.print(text(heading_of(tuning), "bold"))
        if tuning.best:
            console.print(_ranking(tuning, top), "")
        if tuning.trials:
            console.print(text(describe_trials(tuning)))
        for failed in {each.status: each for each in reversed(tuning.trials) if not each.ok}.values():
            example = f"{failed.status}, such as {describe_point(tuning.configuration(failed))}"
            lines = failed.message.strip().split("\n")
            cause = next((line for line in lines if "error:" in line), lines[0])  # GCC first names the function
            console.print(text(f"  {example}: {cause}", "dim"))
        if tuning.problem:
            console.print(text(tuning.problem, "red"))
        if tuning.best:
            console.print(text(f"best: {options_of_best(tuning)}", "bold green"))
            console.print(text(describe_confirmation(tuning)))
            for each in (each for each in tuning.autotuners if each.kernel in tuning.winning_configs):
                console.print(
                    text(f"{each.kernel}: {as_python(each, tuning.winning_configs[each.kernel])}"), soft_wrap=True
                )
            if doubt := describe_doubt(tuning):
                console.print(text(doubt, "yellow" if tuning.doubt else ""))
        console.print()
    console.print(text(f"Every trial, with charts: kfarm report {tunings[0].study} -o search.html", "dim"))


def progress_table(tunings: Sequence[Tuning]) -> Table:
    rows = Table.grid(padding=(0, 2))
    for tuning in tunings:
        leaders = by_cost(tuning.trials.copy())
        best = [f"best {(joules if each.energy else duration)(cost_of(each))}" for each in leaders[:1]]
        rows.add_row(text(heading_of(tuning)), count(len(tuning.trials), "trial"), *best)
    return rows


def _ranking(tuning: Tuning, top: int) -> Table:
    assert tuning.best
    work = {"GFLOP/s": tuning.best.flops, "GB/s": tuning.best.bytes}
    figures = ("median", "95% interval", *(unit for unit, amount in work.items() if amount))
    figures += ("energy",) if tuning.best.energy else ()
    table = terminal.table(*tuning.searched, *figures, numeric=[*tuning.searched, *figures])
    for trial in [tuning.best, *(each for each in by_cost(tuning.trials) if each is not tuning.best)][:top]:
        assert trial.timing
        values = (text(trial.defines.get(name, "-")) for name in tuning.searched)
        rates = (three_digits(rate) for rate in (trial.gflop_per_s, trial.gb_per_s) if rate)
        energy = [joules(trial.energy.joules)] if trial.energy else []
        table.add_row(*values, duration(trial.timing.median_s), duration(*trial.timing.ci_s), *rates, *energy)
    return table
