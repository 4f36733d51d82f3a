"""A profile in words, for reports and the terminal."""

from collections.abc import Iterator, Sequence

from kernelfarm.model.profile import Bound, LaunchProfile, Profile
from kernelfarm.model.profile_differences import SHARES, ProfileDifference, Trait
from kernelfarm.model.resources import Resources
from kernelfarm.model.result import Result, job_position
from kernelfarm.model.wording import change, describe_occupancy, duration, joules, three_digits

# Without --layers, a pipeline of more launches than this shows only its slowest ones.
MOST_LAUNCH_ROWS, SLOWEST_LAUNCH_ROWS = 8, 3
_HEADINGS = {"median_s": "median", "joules": "energy"}
_NOTABLE_LINE = 0.05


def side_of(result: Result, a_jobs: int) -> str:
    """Return the prefix for a job's title, which is empty unless two benchmarks were profiled."""
    return "" if not a_jobs else "A: " if job_position(result.job)[0] <= a_jobs else "B: "


def profile_lines(result: Result, profile: Profile, layers: bool = False) -> Iterator[tuple[str, str]]:
    """Yield each line's label and words. A line with no label goes on from the one before."""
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


def launches_to_show(costs: Sequence[float], every: bool) -> Sequence[int]:
    """Return their positions: all in order, or for a long pipeline the slowest."""
    if every or len(costs) <= MOST_LAUNCH_ROWS:
        return range(len(costs))
    return sorted(range(len(costs)), key=lambda at: -costs[at])[:SLOWEST_LAUNCH_ROWS]


def difference_cells(found: ProfileDifference) -> tuple[str, str, str, str]:
    """Return what differs, A's value, B's value and the change."""
    what, a, b = found
    ratio = b / a if isinstance(a, float) and isinstance(b, float) and a else None
    return _HEADINGS.get(what, what.replace("_", " ")), _shown(what, a), _shown(what, b), change(ratio) if ratio else ""


def _shown(what: str, value: Trait) -> str:
    if not isinstance(value, float):
        return "-" if value in (None, "") else str(value)
    if what in _HEADINGS:
        return duration(value) if what == "median_s" else joules(value)
    return f"{value:.0%}" if what.endswith(SHARES) else three_digits(value)
