"""`kfarm history`."""

import contextlib
import re
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from kernelfarm.cli import options as opt
from kernelfarm.cli.following import open_farm, print_json
from kernelfarm.model.errors import UsageError

if TYPE_CHECKING:
    from rich.table import Table

    from kernelfarm.history.series import Series
    from kernelfarm.model.job import Provenance

_BARS = "▁▂▃▄▅▆▇█"
# A flat series shouldn't have its noise blown up to fill the bars.
_LEAST_SPAN = 0.2
_MOST_BARS = 100


def history(
    name: Annotated[str, Argument(metavar="NAME", help="The benchmark's name, or its manifest.")],
    on: Annotated[list[str] | None, Option(metavar="SELECTOR", help="A back end, a pool, or part of a name.")] = None,
    sizes: Annotated[list[str] | None, Option("-s", "--size", metavar="n=1,2", help="Only these sizes.")] = None,
    branch: Annotated[str | None, Option(metavar="B", help="Only this branch's runs.")] = None,
    labels: Annotated[list[str] | None, Option("--label", metavar="K=V", help="Only runs with this label.")] = None,
    runs: Annotated[int, Option(min=1, max=1000, metavar="N", help="How many runs to go back.")] = 200,
    rows: Annotated[int, Option(min=0, metavar="N", help="How many of the latest to list, besides the steps.")] = 10,
    tracker: opt.Tracker = None,
    ca: opt.Ca = None,
    as_json: opt.Json = False,
) -> None:
    """Show a benchmark's timings by device, and mark the steps in them."""
    from kernelfarm.model.selector import Selector

    chosen, selectors = opt.read(sizes=sizes, labels=labels), [Selector.parse(each) for each in on or [""]]
    name, provenance = _benchmark_named(name)
    with open_farm(tracker, ca) as farm:
        found = farm.history(name, runs=runs, branch=branch, labels=chosen["labels"])
    found = [series for series in found if series.is_of(provenance)]
    if not (found or branch or labels):
        raise UsageError(f"no benchmark called '{name}' has been timed on this farm. Give a name or one manifest.")
    models = dict.fromkeys(series.place for series in found)
    found = [
        series
        for series in found
        if any(selector.matches_model(series.device, series.pool) for selector in selectors)
        and all(series.sizes.get(size) in values for size, values in chosen["sizes"].items())
    ]
    if as_json:
        print_json({"name": name, "series": [series.to_json() for series in found]})
        return
    from kernelfarm.cli.terminal import console, text
    from kernelfarm.model.wording import count

    out = console()
    for series in found:
        totals = count(len(series.timings), "timing"), count(len(series.steps), "step")
        out.print(text(f"{series.title}, {series.place}, {series.cache} caches: {', '.join(totals)}", "bold"))
        out.print(text(_sparkline(series)), _table(series, rows), "", sep="\n")
    if not found:
        out.print(text(f"No timing of '{name}' fits those options."))
        if on and models:
            out.print(text(f"History is kept by model and pool, and not by server. It has: {'; '.join(models)}."))


def _benchmark_named(given: str) -> tuple[str, "Provenance | None"]:
    """A manifest stands for its own benchmark, and a bare name for every project's."""
    if not re.search(r"^op:|\.(toml|py(:\w+)?)(@|$)", given, re.IGNORECASE):
        return given, None
    from kernelfarm.client.selection import select

    with contextlib.ExitStack() as held:
        chosen = select(given, held).chosen[0]
    return chosen.benchmark.name, chosen.provenance


def _sparkline(series: "Series") -> str:
    seconds = [each.sighting.median_s for each in series.timings[-_MOST_BARS:]]
    low = min(seconds)
    span = max(max(seconds) - low, low * _LEAST_SPAN)
    return "".join(_BARS[round((each - low) / span * (len(_BARS) - 1))] for each in seconds)


def _table(series: "Series", latest: int) -> "Table":
    from kernelfarm.cli.terminal import table, text
    from kernelfarm.model.wording import change, duration, moment, revision

    made = table("run", "submitted", "commit", "median", "", numeric=["median"])
    steps, total = {each.index: each for each in series.steps}, len(series.timings)
    shown = {*range(max(total - latest, 0), total), *steps}
    previous = -1
    for at in sorted(shown | {index - 1 for index in steps}):
        if at > previous + 1:
            made.add_row(f"({at - previous - 1} more)", style="dim")
        past, step, previous = series.timings[at], steps.get(at), at
        seen, note = past.sighting, text("")
        if step:
            words = "; ".join([f"step of {change(step.ratio)}", *map(str, step.changes)])
            note = text(words, "red" if step.ratio > 1 else "green")
        origin = seen.run, moment(seen.submitted), revision(seen.commit, past.branch, past.dirty)
        made.add_row(*map(text, origin), duration(seen.median_s), note)
    return made
