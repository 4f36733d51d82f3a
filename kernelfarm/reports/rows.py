"""Each job with its title, its place and its outcome, as every format shows them."""

import statistics
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto

from kernelfarm.model.causes import Code
from kernelfarm.model.comparison import Comparison, comparisons_in
from kernelfarm.model.result import Result, Status, result_place, titles_of
from kernelfarm.model.sequential_test import Verdict
from kernelfarm.model.wording import change, duration
from kernelfarm.reports.text import shortened


class RowOutcome(StrEnum):
    """The word that a report shows for a job. Reports sort by this order, worst first."""

    SLOWER = auto()
    # It is inconclusive, and a large slowdown wasn't ruled out.
    UNRESOLVED = auto()
    FAILED = auto()
    CANCELLED = auto()
    # It is slower, or its outputs or checks have changed, but the user has accepted that, or it isn't gated.
    ACCEPTED = auto()
    INCONCLUSIVE = auto()
    # Both sides are the same kernel and only the driver or compiler changed, which a paired comparison can't see.
    UNCHANGED = auto()
    FASTER = auto()
    FIXED = auto()
    NEW = auto()
    SAME = auto()
    UNCHECKED = auto()
    PASSED = auto()
    BUILT = auto()


ACCEPTABLE = {
    Code.WEAKER_CHECK: "weaker check",
    Code.OUTPUTS_DIFFER: "outputs differ",
    Code.HOST_FILE_CHANGED: "host file changed",
}
_RANKS = {outcome: rank for rank, outcome in enumerate(RowOutcome)}


@dataclass(frozen=True, slots=True, eq=False)
class Row:
    result: Result
    comparison: Comparison | None
    title: str
    place: str
    outcome: RowOutcome
    # The title, cut to fit a table but still unlike the others.
    short_title: str = ""
    # Whether its timing fails the run.
    is_refused: bool = False

    @property
    def word(self) -> str:
        if self.outcome == RowOutcome.ACCEPTED and self.comparison:
            changes = ["slower"] * (self.comparison.verdict == Verdict.SLOWER) + accepted_changes(self.result)
            return f"{', '.join(changes)} ({self.comparison.waiver})"
        return self.outcome if self.result.ok else self.result.status

    @property
    def median(self) -> str:
        return duration(self.result.timing.median_s) if self.result.timing else ""

    @property
    def median_interval(self) -> str:
        timing = self.result.timing
        return duration(*timing.ci_s) if timing and timing.ci_s and len(timing.samples_s) > 1 else ""

    @property
    def old_median(self) -> str:
        return duration(self.comparison.a.timing.median_s) if self.comparison and self.comparison.a.timing else ""

    @property
    def change(self) -> str:
        compared = self.comparison
        return change(compared.ratio) if compared and compared.ratio and not compared.skipped else ""

    @property
    def change_interval(self) -> str:
        return " to ".join(map(change, self.comparison.ci or ())) if self.comparison else ""

    @property
    def margin(self) -> str:
        return f"{self.comparison.margin * 100:.4g}%" if self.comparison else ""


def rows_of(
    results: Sequence[Result],
    *,
    paired: bool,
    failing: Collection[Verdict] = (Verdict.SLOWER,),
    every_define: bool = False,
) -> list[Row]:
    titles, by_job = titles_of(results, every_define=every_define), {each.job: each for each in comparisons_in(results)}
    servers: dict[tuple[str, str], set[str]] = {}
    for result in results:
        if result.device:
            servers.setdefault((titles[result.job], _model_of(result)), set()).add(result.device.server)
    # If one benchmark ran on two servers of a model, the user chose them, so name the server in those rows.
    told_apart = {model for (_, model), names in servers.items() if len(names) > 1}

    short = shortened(titles.values())

    def row_of(result: Result) -> Row:
        place, compared = _model_of(result), by_job.get(result.job)
        if result.device and place in told_apart:
            place += f" ({result.device.server})"
        title, is_refused = titles[result.job], bool(compared and compared.is_refused(failing))
        return Row(result, compared, title, place, _outcome_of(result, compared, paired), short[title], is_refused)

    return [row_of(result) for result in results]


def worst_first(rows: Iterable[Row]) -> list[Row]:
    def urgency(row: Row) -> tuple[int, float]:
        ratio = (row.comparison and row.comparison.ratio) or 1.0
        return _RANKS[row.outcome], {RowOutcome.SLOWER: -ratio, RowOutcome.FASTER: ratio}.get(row.outcome, 0.0)

    return sorted(rows, key=urgency)


def tally_of(rows: Iterable[Row]) -> dict[RowOutcome, int]:
    counts = Counter(row.outcome for row in rows)
    return {outcome: counts[outcome] for outcome in RowOutcome if counts[outcome]}


def geometric_means(rows: Iterable[Row]) -> dict[str, tuple[float, int]]:
    """Return, for each place, the mean of B's times over A's, and how many comparisons it is of."""
    ratios: dict[str, list[float]] = {}
    for row in rows:
        if row.result.ok and row.comparison and row.comparison.ratio:
            ratios.setdefault(row.place, []).append(row.comparison.ratio)
    return {place: (statistics.geometric_mean(own), len(own)) for place, own in ratios.items()}


def distinct(names: Iterable[str]) -> Iterator[str]:
    """Number the repeats, for tools that would merge them."""
    seen = Counter[str]()
    for name in names:
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name} ({seen[name]})"


def accepted_changes(result: Result) -> list[str]:
    return [ACCEPTABLE[each.code] for each in result.warning_causes if each.code in ACCEPTABLE]


def _model_of(result: Result) -> str:
    return result_place(result) or "no device"


def _outcome_of(result: Result, compared: Comparison | None, paired: bool) -> RowOutcome:
    if not result.ok:
        return RowOutcome.CANCELLED if result.status == Status.CANCELLED else RowOutcome.FAILED
    if compared and compared.is_unresolved:
        return RowOutcome.UNRESOLVED
    if compared and compared.waiver and (compared.verdict == Verdict.SLOWER or accepted_changes(result)):
        return RowOutcome.ACCEPTED
    if compared:
        undecided = compared.verdict in (Verdict.SAME, Verdict.INCONCLUSIVE)
        return RowOutcome.UNCHANGED if compared.only_setting_changed and undecided else RowOutcome(compared.verdict)
    if paired:
        return RowOutcome.NEW
    if result.is_only_built:
        return RowOutcome.BUILT
    return RowOutcome.PASSED if result.checked else RowOutcome.UNCHECKED
