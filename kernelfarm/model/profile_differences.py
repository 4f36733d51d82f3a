"""What differs between the profiles of two benchmarks."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kernelfarm.model.result import Result, job_position, result_place

# Figures that are closer than this are within what two runs of one kernel differ by.
_NOTABLE = 0.05
# The endings of the names of those that go from 0 to 1.
SHARES = ("share", "occupancy", "hit_rate", "active_lanes", "bank_conflicts")
Trait = float | str | None


class ProfileDifference(NamedTuple):
    what: str
    a: Trait
    b: Trait


def compare_profiles(results: Sequence[Result], a_jobs: int) -> list[tuple[Result, Result, list[ProfileDifference]]]:
    """Return each of A's and B's pairs of results, with what differs. The run's first `a_jobs` jobs are A's."""
    a = [each for each in results if job_position(each.job)[0] <= a_jobs]
    return [(old, new, differences(old, new)) for old, new in pairs_in(a, results[len(a) :])]


def pairs_in(a: Sequence[Result], b: Sequence[Result]) -> Iterator[tuple[Result, Result]]:
    """Pair each of B's jobs with one of A's: the only one, or else the one with its device, case, sizes and defines."""

    def likeness(old: Result, new: Result) -> tuple[bool, ...]:
        keys = ((result_place(each), each.sizes, each.name, each.case, each.defines) for each in (old, new))
        return tuple(first == second for first, second in zip(*keys, strict=True))

    profiled = [each for each in a if each.profile]
    for new in (each for each in b if each.profile and profiled):
        old = max(profiled, key=lambda each: likeness(each, new))
        if len(a) == 1 or all(likeness(old, new)[:2]):
            yield old, new


def differences(a: Result, b: Result) -> list[ProfileDifference]:
    """The time is always among them."""
    old, new = _traits(a), _traits(b)
    every = (ProfileDifference(what, old.get(what), new.get(what)) for what in old | new)
    return [each for each in every if each.what == "median_s" or _differ(each)]


def _differ(found: ProfileDifference) -> bool:
    what, a, b = found
    if isinstance(a, int | float) and isinstance(b, int | float) and float in (type(a), type(b)):
        return abs(a - b) > _NOTABLE * max(abs(a), abs(b), _NOTABLE if what.endswith(SHARES) else 0)
    return a != b


def _traits(result: Result) -> dict[str, Trait]:
    profile, timing, build = result.profile, result.timing, result.build
    assert profile
    assert timing
    assert build
    return {
        "device": result_place(result),
        "median_s": timing.median_s,
        "bound": profile.bound.value,
        "roofline_share": result.roofline.share if result.roofline else None,
        "joules": result.energy.joules if result.energy else None,
        "occupancy": profile.occupancy,
        "occupancy_limit": profile.occupancy_limit and profile.occupancy_limit.value,
        **{name: getattr(build.resources, name) for name in ("registers", "shared_bytes", "spilled_bytes")},
        "launches": len(profile.launches),
        "vectorised_loops": sum(each.vectorised for each in profile.remarks) if profile.remarks else None,
        **{name: value for name, value in profile.metrics.items() if name != "page_faults" or value >= 1},
        "advice": ", ".join(each.topic for each in profile.advice),
    }
