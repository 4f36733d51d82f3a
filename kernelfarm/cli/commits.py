"""The commands that go through a project's commits: `kfarm bisect`, and `kfarm run` of a range."""

import dataclasses
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer
from typer import Argument

from kernelfarm.cli import options as opt
from kernelfarm.cli.compare import Accept, Budget, Margin
from kernelfarm.cli.exit_status import EXIT_FAILED, EXIT_INTERRUPTED
from kernelfarm.cli.following import open_farm, print_json, users_prints_on_stderr
from kernelfarm.model.wording import change, count, duration

if TYPE_CHECKING:
    from kernelfarm.client.backfill import Backfill, Skipped
    from kernelfarm.client.bisection import Bisection
    from kernelfarm.client.farm import Farm
    from kernelfarm.client.run import Run


@opt.taking(*opt.PLANNING, *opt.TIMING)
def bisect(
    bench: Annotated[str, Argument(metavar="BENCH", help="A manifest, or a folder of them.")],
    good: Annotated[str, Argument(metavar="GOOD", help="A revision at which it was quick.")],
    bad: Annotated[str, Argument(metavar="BAD", help="A later one, at which it is slow.")],
    margin: Margin = None,
    budget: Budget = None,
    accept: Accept = None,
    tracker: opt.Tracker = None,
    ca: opt.Ca = None,
    as_json: opt.Json = False,
    **options: Any,
) -> None:
    """Find the commit that made a kernel slower."""
    chosen = opt.read(margin=margin, budget=budget, accept=accept, **options)
    with open_farm(tracker, ca) as farm, users_prints_on_stderr():
        try:
            found = farm.bisect(bench, good, bad, on_step=_tell, **chosen)
        except KeyboardInterrupt:
            raise typer.Exit(EXIT_INTERRUPTED) from None
    if as_json:
        print_json(found.to_json())
    else:
        _print_bisection(found, good, bad)
    raise typer.Exit(0 if found.commit else EXIT_FAILED)


def run_range(farm: "Farm", benches: Sequence[str], detach: bool, as_json: bool, options: dict[str, Any]) -> NoReturn:
    def tell(run: "Run") -> None:
        _tell(f"{(run.context.commit or '')[:10]} has been run, as {run.id}")

    try:
        with users_prints_on_stderr():
            made = farm.backfill(benches, wait=not detach, on_run=tell, **options)
    except KeyboardInterrupt:
        raise typer.Exit(EXIT_INTERRUPTED) from None
    if as_json:
        runs = [run._document(with_results=not detach) for run in made.runs]
        print_json({"runs": runs, "skipped": list(map(dataclasses.asdict, made.skipped))})
    else:
        _print_backfill(made, detach)
    has_failed = made.skipped or not all(each.ok for run in made.runs for each in run.results)
    raise typer.Exit(EXIT_FAILED if has_failed else 0)


def _tell(words: str) -> None:
    from kernelfarm.reports.text import one_line

    print(f"kfarm: {one_line(words)}", file=sys.stderr, flush=True)


def _print_bisection(found: "Bisection", good: str, bad: str) -> None:
    from kernelfarm.cli.terminal import console, text

    out, ends = console(), found.comparison
    assert ends
    assert ends.ratio
    assert ends.device
    out.print(text(f"{found.title}, {ends.device.backend} on {ends.device.name}", "bold"))
    out.print(text(f"From {good} to {bad} its time changed by {change(ends.ratio)}: {ends.verdict}."))
    _print_skipped(found.skipped)
    if not found.commit:
        out.print("No job is slower, so there is nothing to bisect.")
        return
    step = f" ({change(found.ratio)})" if found.ratio else ""
    out.print(text(f"The first slow commit is {found.commit}{step}: {found.subject}", "bold red"))
    if found.suspects:
        out.print(
            text(f"The cause may instead be in {', '.join(each[:10] for each in found.suspects)}, just before it.")
        )
    out.print(text(f"It took {count(found.timed, 'comparison')}, for {count(found.commits, 'commit')}."))
    out.print(text(f"What that commit changed: kfarm report {found.study} -o bisection.html", "dim"))


def _print_backfill(made: "Backfill", detach: bool) -> None:
    from kernelfarm.cli.terminal import console, table, text
    from kernelfarm.reports.rows import rows_of
    from kernelfarm.reports.text import one_line

    rows = table("commit", "subject", "run", "benchmark", "device", "median", "check", numeric=["median"])
    for run in made.runs:
        commit = run.context.commit or ""
        origin = commit[:10], one_line(made.subjects[commit], 50), run.id
        for row in [] if detach else rows_of(run.results, paired=False):
            median = duration(row.result.timing.median_s) if row.result.timing else "-"
            rows.add_row(*map(text, (*origin, row.title, row.place, median, row.word)))
        if detach:
            rows.add_row(*map(text, origin))
    console().print(rows)
    _print_skipped(made.skipped)
    console().print("`kfarm history NAME` marks the steps, and `kfarm show RUN` has a run's messages.")


def _print_skipped(skipped: Sequence["Skipped"]) -> None:
    from kernelfarm.cli.terminal import console, text
    from kernelfarm.reports.text import one_line

    for each in skipped:
        console().print(
            text(f"skipped {each.commit[:10]} ({each.subject}): {each.status}: {one_line(each.message, 300)}")
        )
