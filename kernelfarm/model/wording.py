"""Figures and findings in words, the same for the terminal and for every report."""

import time

from kernelfarm.model.comparison import Comparison
from kernelfarm.model.resources import OccupancyLimit
from kernelfarm.model.result import Result
from kernelfarm.model.sequential_test import Verdict

_TIME_UNITS = ((1.0, "s"), (1e-3, "ms"), (1e-6, "us"), (1e-9, "ns"))


def three_digits(value: float) -> str:
    rounded = float(f"{value:.3g}")
    return f"{value:.0f}" if rounded >= 100 else f"{value:#.3g}"


def duration(*seconds: float) -> str:
    """Format one time, or a range, in the unit that suits the first."""
    scale, unit = next((each for each in _TIME_UNITS if seconds[0] >= each[0] * 0.9995), _TIME_UNITS[-1])
    return f"{' - '.join(three_digits(each / scale) for each in seconds)} {unit}"


def joules(amount: float) -> str:
    return duration(amount).removesuffix("s") + "J"


def describe_occupancy(occupancy: float | None, limit: OccupancyLimit | None) -> str:
    if occupancy is None:
        return ""
    return f"{occupancy:.0%}" + (f", limited by {limit.replace('_', ' ')}" if limit else "")


def change(ratio: float) -> str:
    return f"{ratio - 1:+.1%}"


def moment(unix_s: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(unix_s))


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def revision(commit: str | None, branch: str | None = None, dirty: bool = False) -> str:
    return " ".join(filter(None, (commit and commit[:10] + ("+" if dirty else ""), branch)))


def describe_failure(result: Result) -> str:
    """Return its message, after the device's id if it failed there."""
    return f"on {result.device.id}: {result.message}" if result.device and result.lease else result.message


def history_note(compared: Comparison) -> str:
    """Say how the device, driver, compiler or target has changed since A's timing was stored."""
    stored, today = compared.stored, compared.a.timing
    if not (stored and today and compared.changes):
        return ""
    opening = "the kernel is unchanged, but " if compared.unchanged else ""
    subject = "It" if compared.unchanged else "The old kernel"
    return (
        f"{opening}{', and '.join(map(str, compared.changes))}. {subject} took {duration(stored.median_s)} on "
        f"{moment(stored.submitted)[:10]} (run {stored.run}), and takes {duration(today.median_s)} now. "
        "Those times weren't taken in turn, so they are no verdict."
    )


def why_inconclusive(compared: Comparison) -> str:
    if compared.verdict != Verdict.INCONCLUSIVE or compared.ratio is None:
        return ""
    if compared.ci is None:
        return f"there was time for only {count(compared.replicates, 'replicate')}. Raise --budget."
    return "its interval crosses the margin. Raise --budget or the margin; see `kfarm doctor --noise`."


def why_refused(compared: Comparison) -> str:
    """Say why its timing fails a run, and what would accept that."""
    if compared.is_unresolved:
        replicates, most = count(compared.replicates, "replicate"), compared.most_slowdown
        why = f"{replicates} can't rule out a slowdown of {most:.0%}. Raise --budget, or see `kfarm doctor --noise`."
    else:
        why = why_inconclusive(compared) or "it is slower by more than its margin."
    lasting = "From then on, a margin, a margin_s or gate = false in its manifest would let such a change pass."
    return f"{why} {compared.remedy} {lasting}" if compared.remedy else why


def as_text(value: object) -> str:
    """Replace bytes that aren't UTF-8. A command line or a file's name can hold them, but the protocol can't."""
    return str(value).encode(errors="replace").decode()
