"""Prints each job's profile in a few lines, and what differs between two."""

import textwrap
from collections.abc import Iterator

from rich.console import Console

from kernelfarm.cli import terminal
from kernelfarm.cli.results import launches_to_show, print_ending, print_notes
from kernelfarm.cli.terminal import text
from kernelfarm.client.run import Run
from kernelfarm.model.profile import Bound, LaunchProfile, Profile
from kernelfarm.model.profile_differences import SHARES, ProfileDifference, Trait
from kernelfarm.model.resources import Resources
from kernelfarm.model.result import Result, job_position
from kernelfarm.model.wording import change, describe_occupancy, duration, joules, three_digits
from kernelfarm.reports.rows import rows_of

_HEADINGS = {"median_s": "median", "joules": "energy"}
_NOTABLE_LINE, _LABEL_WIDTH = 0.05, 11


def print_profiles(run: Run, layers: bool) -> None:
    console, a_jobs, titles = terminal.console(), run.context.a_jobs, {}
    for row in rows_of(run.results, paired=False):
        result = row.result
        side = "" if not a_jobs else "A: " if job_position(result.job)[0] <= a_jobs else "B: "
        titles[result.job] = row.title
        console.print(text(f"{side}{row.title}, {row.place}", "bold"))
        if result.profile:
            for label, words in _lines(result, result.profile, layers):
                for at, line in enumerate(textwrap.wrap(words, max(console.width - _LABEL_WIDTH, _LABEL_WIDTH))):
                    console.print(text(("" if at else label).ljust(_LABEL_WIDTH), "dim"), text(line), sep="")
        print_notes(console, [row])
        console.print()
    for a, b, found in run.profile_differences:
        _print_differences(console, titles[a.job], titles[b.job], found)
    if any(each.artifacts for each in run.results):
        console.print(text(f"Raw reports: kfarm show {run.id} -o DIR", "dim"))
    print_ending(console, run, (result.status for result in run.results))


def _lines(result: Result, profile: Profile, layers: bool) -> Iterator[tuple[str, str]]:
    assert result.timing
    checked = "passed its check" if result.checked else "unchecked"
    yield "time", f"{duration(result.timing.median_s)} ({duration(*result.timing.ci_s)}), {checked}"
    yield "bound", f"{'not known' if profile.bound == Bound.UNKNOWN else profile.bound}: {profile.reason}"
    if roofline := result.roofline:
        rates = (
            f"{three_digits(it)} {unit}"
            for it, unit in ((result.gb_per_s, "GB/s"), (result.gflop_per_s, "GFLOP/s"))
            if it
        )
        yield "roofline", f"{roofline.share:.0%} of the device's peak {roofline.bound}, at {' and '.join(rates)}"
    if profile.occupancy is not None:
        yield "occupancy", describe_occupancy(profile.occupancy, profile.occupancy_limit)
    used = result.build.resources if result.build else Resources()
    amounts = {
        "registers": used.registers,
        "bytes of shared memory": used.shared_bytes or None,
        "bytes spilled": used.spilled_bytes,
        "vector registers spilled in its hottest loop": profile.metrics.get("spilled_vectors"),
    }
    if known := [f"{amount:.0f} {what}" for what, amount in amounts.items() if amount is not None]:
        yield "resources", ", ".join(known)
    if result.energy:
        yield "energy", f"{joules(result.energy.joules)} a call, at {three_digits(result.energy.watts)} W"
    if len(profile.launches) > 1:
        yield "launches", _launches(profile.launches, layers)
    if lines := [f"{each.place} {each.share:.0%}" for each in profile.lines if each.share >= _NOTABLE_LINE]:
        yield "hottest", ", ".join(lines)
    for number, each in enumerate(profile.advice, 1):
        yield "change" if number == 1 else "", f"{number}. {f'{each.place}: ' if each.place else ''}{each.text}"
    yield from (("note", note) for note in profile.notes)


def _launches(launches: tuple[LaunchProfile, ...], every: bool) -> str:
    shown = [launches[at] for at in launches_to_show([each.share or 0 for each in launches], every)]
    shares = ", ".join(each.entry if each.share is None else f"{each.entry} {each.share:.0%}" for each in shown)
    return shares + (f", and {len(launches) - len(shown)} quicker: --layers" if len(shown) < len(launches) else "")


def _print_differences(console: Console, a: str, b: str, found: list[ProfileDifference]) -> None:
    table = terminal.table("differs", "A", "B", "change", numeric=["change"])
    for each in found:
        ratio = each.b / each.a if isinstance(each.a, float) and isinstance(each.b, float) and each.a else None
        cells = (text(_shown(each.what, value)) for value in (each.a, each.b))
        table.add_row(
            text(_HEADINGS.get(each.what, each.what.replace("_", " "))), *cells, change(ratio) if ratio else ""
        )
    console.print(text(f"A is {a}, and B is {b}", "bold"), table, sep="\n")
    console.print(text("They weren't timed in turn, so this is no verdict. `kfarm compare` gives one.\n", "dim"))


def _shown(what: str, value: Trait) -> str:
    if not isinstance(value, float):
        return "-" if value in (None, "") else str(value)
    if what in _HEADINGS:
        return duration(value) if what == "median_s" else joules(value)
    return f"{value:.0%}" if what.endswith(SHARES) else three_digits(value)
