"""An evaluation's scores as rows of a table, for reports and the terminal."""

from collections.abc import Sequence
from typing import NamedTuple

from kernelfarm.model.comparison import comparisons_in
from kernelfarm.model.result import Result, Status
from kernelfarm.model.scores import Score, scores_of
from kernelfarm.model.sequential_test import Verdict
from kernelfarm.model.wording import count, duration

FIGURES = ("reference", "time", "speed-up", "interval")


class SolutionRow(NamedTuple):
    score: Score
    # Under the headings in FIGURES.
    figures: tuple[str, ...]

    @property
    def outcome(self) -> str:
        score = self.score
        return score.reason if score.status in (None, score.reason) else f"{score.status}: {score.reason}"

    @property
    def tone(self) -> str:
        """The word that decides its colour. A solution that is right and slow hasn't failed."""
        if self.score.ok:
            return {Verdict.FASTER.value: "faster", Verdict.SLOWER.value: "warning"}.get(self.score.reason, "same")
        return self.score.reason if self.score.status in (None, Status.CANCELLED) else "failed"


def solution_rows(results: Sequence[Result]) -> list[SolutionRow]:
    compared = comparisons_in(results)
    medians = {it.job: (it.a.timing.median_s, it.b.timing.median_s) for it in compared if it.a.timing and it.b.timing}

    def row_of(score: Score) -> SolutionRow:
        timed = [medians[job] for job in score.jobs if job in medians] if score.ok else []
        times = map(duration, timed[0]) if len(timed) == 1 else ("-", count(len(timed), "case") if timed else "-")
        speedup = f"{score.speedup:.3g}" if score.speedup else "-"
        interval = "{:.3g} - {:.3g}".format(*score.speedup_ci) if score.speedup_ci else "-"
        return SolutionRow(score, (*times, speedup, interval))

    return list(map(row_of, scores_of(results)))


def quickest_first(rows: Sequence[SolutionRow]) -> list[SolutionRow]:
    return sorted(rows, key=lambda row: (not row.score.ok, -(row.score.speedup or 0)))
