"""What is known of a run, ready for any format."""

import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from kernelfarm.history.series import Series
from kernelfarm.model.errors import UsageError
from kernelfarm.model.overview import Context, Pending, RunSummary
from kernelfarm.model.result import Result, result_place
from kernelfarm.model.scores import Summary, summarise
from kernelfarm.model.sequential_test import Verdict
from kernelfarm.model.studies import STUDY_NOUNS, Conclusion
from kernelfarm.model.wording import count, revision
from kernelfarm.reports.changes import Changes
from kernelfarm.reports.command_view import CommandView
from kernelfarm.reports.notes import grouped
from kernelfarm.reports.rows import Row, RowOutcome, accepted_changes, geometric_means, rows_of, tally_of, worst_first
from kernelfarm.reports.searches import Search
from kernelfarm.reports.solutions import SolutionRow, solution_rows
from kernelfarm.reports.text import zoned_moment

# A report shows the history of only this many benchmarks, since each costs a search of the tracker's records.
MOST_HISTORIES, HISTORY_RUNS = 12, 200
_KINDS = {
    "compare": "Comparison",
    "regress": "Regression run",
    "baseline": "Baseline run",
    "tune": "Step of a search",
    "bisect": "Step of a bisection",
    "eval": "Evaluation",
    "exec": "Command",
}


@dataclass(frozen=True, slots=True)
class Study:
    # Oldest first.
    runs: Sequence[RunSummary]
    conclusion: Conclusion


@dataclass
class Report:
    summary: RunSummary
    # In the order of their jobs.
    results: Sequence[Result]
    pending: Sequence[Pending] = ()
    failing: Collection[Verdict] = (Verdict.SLOWER,)
    history: list[Series] = field(default_factory=list)
    why_no_history: str = ""
    # Set if the report is of a whole search or bisection, and not of one of its runs.
    study: Study | None = None
    searches: Sequence[Search] = ()
    changes: Changes = field(default_factory=Changes)
    command: CommandView | None = None

    @property
    def context(self) -> Context:
        return self.summary.context

    @property
    def paired(self) -> bool:
        return self.context.a is not None

    @property
    def is_evaluation(self) -> bool:
        return self.context.kind == "eval"

    @property
    def study_noun(self) -> str:
        return STUDY_NOUNS.get(self.context.kind, "study")

    @property
    def kind(self) -> str:
        if self.study:
            return self.study_noun.capitalize()
        return _KINDS.get(self.context.kind, self.context.kind.capitalize())

    @property
    def unfinished(self) -> int:
        return max(self.summary.total - len(self.results), 0)

    @functools.cached_property
    def rows(self) -> list[Row]:
        """A solution that is slow hasn't failed."""
        failing, is_step = () if self.is_evaluation else self.failing, self.context.kind == "tune" and not self.study
        return rows_of(self.results, paired=self.paired, failing=failing, every_define=is_step)

    @functools.cached_property
    def solutions(self) -> list[SolutionRow]:
        return solution_rows(self.results)

    @functools.cached_property
    def scores(self) -> Summary:
        return summarise([each.score for each in self.solutions])

    @functools.cached_property
    def worst_first(self) -> list[Row]:
        return worst_first(self.rows)

    @property
    def rows_to_explain(self) -> list[Row]:
        """The rows whose failures are listed. A cancelled job hasn't failed, and a command speaks for itself."""
        rows = (row for row in self.worst_first if row.outcome != RowOutcome.CANCELLED)
        return [row for row in rows if not (self.command and row.result.is_commands_own_failure)]

    @property
    def tally(self) -> dict[str, int]:
        counts = {str(outcome): number for outcome, number in tally_of(self.rows).items()}
        others = {"missing": len(self.context.unaccepted), "unfinished": self.unfinished}
        return counts | {word: number for word, number in others.items() if number}

    @property
    def verdict(self) -> str:
        if self.context.unaccepted or any(row.is_refused or row.result.has_failed for row in self.rows):
            return "Failed"
        return "Unfinished" if self.unfinished else "Cancelled" if RowOutcome.CANCELLED in self.tally else "Passed"

    @property
    def headline(self) -> str:
        """Sum the run up in a few words."""
        if self.study:
            return self.study.conclusion.headline or f"The {self.study_noun} has no conclusion on record"
        if self.solutions:
            waiting = f", and {count(self.unfinished, 'job')} unfinished" if self.unfinished else ""
            return f"{self.scores.correct:,} of {count(self.scores.solutions, 'solution')} correct{waiting}"
        end = self.results[0].command if self.results else None
        if end and end.exit_status is not None:
            return f"The command exited with status {end.exit_status}"
        return "The command hasn't ended" if self.command and self.unfinished else self._headline_of_jobs()

    def _headline_of_jobs(self) -> str:
        """If any job went badly, mention only those."""
        tally = self.tally

        def counts(*words: str) -> list[str]:
            return [f"{tally[word]:,} {word}" for word in words if word in tally]

        troubles = RowOutcome.SLOWER, RowOutcome.UNRESOLVED, RowOutcome.FAILED, RowOutcome.CANCELLED, "missing"
        if bad := counts(*troubles, "unfinished"):
            return f"{', '.join(bad)} of {count(self.summary.total + tally.get('missing', 0), 'job')}"
        if not self.paired:
            return f"{count(len(self.rows), 'job')} {next(iter(tally)) if len(tally) == 1 else 'ran'}"
        if not self.means:
            return ", ".join(["Nothing was compared", *counts(RowOutcome.FIXED, RowOutcome.NEW)])
        accepted = tally.get(RowOutcome.ACCEPTED)
        noun = "change" if any(accepted_changes(row.result) for row in self.rows) else "slowdown"
        opening = f"{count(accepted, noun)} accepted" if accepted else "No slowdown found"
        return ", ".join([opening, *counts(RowOutcome.INCONCLUSIVE, RowOutcome.FASTER, RowOutcome.FIXED)])

    @functools.cached_property
    def means(self) -> dict[str, tuple[float, int]]:
        return geometric_means(self.rows)

    @property
    def facts(self) -> list[tuple[str, str]]:
        """Where the run came from."""
        context, summary = self.context, self.summary
        a, b = ("problem", "solution") if self.is_evaluation else ("A", "B")
        facts = [
            (a, context.a),
            ("A's commit", revision(context.a_commit)),
            (b, context.b),
            ("commit", revision(context.commit, dirty=context.dirty)),
            ("branch", context.branch),
            *(("label", f"{name}={value}") for name, value in context.users_labels.items()),
            ("user", summary.user),
            ("submitted", zoned_moment(summary.submitted)),
            *([] if self.study else [("run", summary.run)]),
            (self.study_noun, context.study),
        ]
        return [(name, value) for name, value in facts if value]

    @property
    def timed_benchmarks(self) -> list[str]:
        return list(dict.fromkeys(row.result.name for row in self.worst_first if row.result.timing))

    def add_history(self, series_of: Callable[[str], list[Series]]) -> None:
        """Fetch the history of the benchmarks with the worst outcomes, and keep the series of this run's own jobs."""
        try:
            found = [series for name in self.timed_benchmarks[:MOST_HISTORIES] for series in series_of(name)]
        except UsageError as error:
            self.why_no_history = str(error)
            return
        by_point = grouped(found, lambda each: [_point(each, each.place, each.cache)])
        chosen: dict[int, Series] = {}
        for result in (row.result for row in self.worst_first):
            point = _point(result, result_place(result), result.timing.cache) if result.timing else None
            fitting = (each for each in by_point.get(point, ()) if each.is_of(result.provenance))
            if own := next((each for each in fitting if _has_defines_of(result, each)), None):
                chosen[id(own)] = own
        self.history = [series for series in chosen.values() if len(series.timings) > 1]


def _point(job: Result | Series, place: str, cache: str) -> object:
    return job.name, job.case, frozenset(job.sizes.items()), place, cache


def _has_defines_of(result: Result, series: Series) -> bool:
    return series.defines.items() <= result.defines.items() and series.defines.keys() >= set(result.varied)
