"""A run's results as tables: one for each device, with the messages and warnings below."""

from collections import Counter
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from kernelfarm.cli import terminal
from kernelfarm.cli.terminal import text
from kernelfarm.client.run import Run
from kernelfarm.model.resources import Resources
from kernelfarm.model.result import LaunchTiming, Result, Status, result_place
from kernelfarm.model.wording import describe_occupancy, duration, joules, three_digits
from kernelfarm.reports.matrix import over_fastest
from kernelfarm.reports.notes import all_notes, grouped, notes_of
from kernelfarm.reports.profiles import launches_to_show
from kernelfarm.reports.rows import Row, RowOutcome, rows_of

_REFUSED = (RowOutcome.SLOWER, RowOutcome.UNRESOLVED)


def print_run(run: Run, built_only: bool = False, layers: bool = False) -> None:
    console, results = terminal.console(), run.results
    rows = {row.result.job: row for row in rows_of(results, paired=False, every_define=run.context.kind == "tune")}
    titles, groups = {job: row.title for job, row in rows.items()}, by_place(results)
    built_only |= any(result.is_only_built for result in results)
    for place, members in groups.items():
        if place:
            console.print(text(place, "bold"))
        console.print(_build_table(members, titles) if built_only else _timing_table(members, rows, layers))
        print_notes(console, [rows[each.job] for each in members])
        console.print()
    if not built_only and _is_worth_a_matrix(results, len(groups), titles):
        console.print(_by_device(groups, rows), "")
    print_ending(console, run, (result.status for result in results))


def print_ending(console: Console, run: Run, words: Iterable[str]) -> None:
    """Print the unfinished jobs, and how many jobs ended with each word."""
    for note in run.context.notes:
        console.print(text(note))
    if run.pending:
        console.print(terminal.pending_table(run.pending), "")
    tally = Counter(words) + Counter(unfinished=run.total - run.finished)
    console.print(text(f"run {run.id}: {', '.join(f'{number} {word}' for word, number in tally.items())}"))


def by_place(results: Sequence[Result]) -> dict[str, list[Result]]:
    return grouped(results, lambda result: [result_place(result)])


def _verdict(result: Result, when_ok: Text) -> Text:
    return when_ok if result.ok else text(result.status, "yellow" if result.status == Status.CANCELLED else "red")


def _timing_table(results: Sequence[Result], rows: dict[str, Row], layers: bool) -> Table:
    rooflines = any(result.roofline for result in results)
    figures = ("median", "95% interval", "GFLOP/s", "GB/s", *(["roofline"] if rooflines else []))
    figures += ("energy",) if (energies := any(result.energy for result in results)) else ()
    table = terminal.table("benchmark", *figures, "check", numeric=figures)
    table.columns[-1].no_wrap = True
    for result in results:
        timing, row = result.timing, rows[result.job]
        times = row.median or "-", row.median_interval or "-"
        rates = ["-" if rate is None else three_digits(rate) for rate in (result.gflop_per_s, result.gb_per_s)]
        rates += [f"{result.roofline.share:.0%}" if result.roofline else "-"] if rooflines else []
        rates += [joules(result.energy.joules) if result.energy else "-"] if energies else []
        passed = text("passed", "green") if result.checked else text("unchecked", "yellow")
        table.add_row(text(row.title), *times, *rates, _verdict(result, passed))
        _add_launches(table, timing.launches if timing else (), layers)
    return table


def _add_launches(table: Table, launches: Sequence[LaunchTiming], every: bool) -> None:
    shown = launches_to_show([each.median_s for each in launches], every)
    for at in shown:
        number, launch = at + 1, launches[at]
        rate = three_digits(launch.flops / launch.median_s / 1e9) if launch.flops else ""
        table.add_row(
            text(f"  {number}. {launch.layer or launch.entry}"), duration(launch.median_s), "", rate, style="dim"
        )
    if len(shown) < len(launches):
        table.add_row(text(f"  and {len(launches) - len(shown)} quicker: --layers"), style="dim")


def _by_device(groups: dict[str, list[Result]], by_job: dict[str, Row]) -> Table:
    """The medians, with a row for each benchmark and a column for each device. The fastest device's is in green."""
    rows: dict[str, dict[str, Text]] = {}
    ratios = over_fastest(by_job.values())
    for place, members in groups.items():
        for row in (by_job[result.job] for result in members):
            median = text(row.median, "bold green" if ratios.get(row) == 1 else "")
            rows.setdefault(row.title, {})[place] = _verdict(row.result, median)
    table = terminal.table("benchmark")
    for place in groups:
        table.add_column(text(place.replace(" on ", "\n", 1) or "no device"), justify="right", overflow="fold")
    for title, cells in rows.items():
        table.add_row(text(title), *(cells.get(place, "-") for place in groups))
    return table


def _is_worth_a_matrix(results: Sequence[Result], devices: int, titles: dict[str, str]) -> bool:
    networks = {
        result.name for result in results if result.timing and any(each.layer for each in result.timing.launches)
    }
    return len(networks) > 1 or (devices > 1 and len(set(titles.values())) > 1)


def _build_table(results: Sequence[Result], titles: dict[str, str]) -> Table:
    figures = ("shared bytes", "registers", "spilled bytes")
    occupancy = ["occupancy"] if any(it.build and it.build.resources.occupancy is not None for it in results) else []
    table = terminal.table("benchmark", "build", *figures, *occupancy, "files", numeric=figures)
    for result in results:
        build = result.build
        used = build.resources if build else Resources()
        amounts = used.shared_bytes, used.registers, used.spilled_bytes
        table.add_row(
            text(titles[result.job]),
            _verdict(result, text("cached" if build and build.cached else "built", "green")),
            *("-" if amount is None else str(amount) for amount in amounts),
            *(describe_occupancy(used.occupancy, used.occupancy_limit) or "-" for _ in occupancy),
            text("\n".join(build.files) if build else ""),
        )
    return table


def print_notes(console: Console, rows: Sequence[Row]) -> None:
    notes = notes_of([row for row in rows if row.result.status != Status.CANCELLED], all_notes)
    if notes:
        console.print()
    for note, own in notes.items():
        whose = own[0].title + (f" and {len(own) - 1} more" if len(own) > 1 else "")
        whose += f"; {note.origin}" if note.origin else ""
        label, is_long = text(note.kind, "red" if note.kind in (*Status, *_REFUSED) else "yellow"), "\n" in note.words
        separator = ":\n" if is_long else ": "
        console.print(Text.assemble(label, text(f" ({whose}){separator}{note.words}")), soft_wrap=is_long)
