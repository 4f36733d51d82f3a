"""A search as its report shows it: the ranking of its trials, and how each define bears on their times."""

import dataclasses
import functools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kernelfarm.model.job import DefineValue, describe_point, macro_text
from kernelfarm.model.result import Result, Status, result_place
from kernelfarm.model.studies import SearchRecord, cost_of
from kernelfarm.model.wording import duration, joules
from kernelfarm.reports.axes import Tick, time_axis
from kernelfarm.reports.notes import grouped

_MOST_VALUES, _MOST_DOTS = 16, 60
# These say nothing about a configuration.
_UNTRIED = (Status.NO_DEVICE, Status.CANCELLED, Status.LOST)
_OPEN = "No winner has been recorded. The quickest of many timings is partly luck."


class Strip(NamedTuple):
    """The trials that have one value of a define."""

    value: str
    dots: list[float]
    quickest: Result | None
    has_best: bool
    failed: int


class DefineChart(NamedTuple):
    name: str
    strips: list[Strip]
    ticks: list[Tick]
    best_at: float
    left_out: int


@dataclass(frozen=True)
class Search:
    record: SearchRecord
    trials: list[Result]

    @functools.cached_property
    def ranking(self) -> list[Result]:
        """The best comes first, even where a rival that it went on to beat had the quicker trial."""
        timed = (each for each in self.trials if each.timing)
        return sorted(timed, key=lambda each: (each.job != self.record.best, cost_of(each)))

    @property
    def failures(self) -> Counter[str]:
        return Counter(each.status for each in self.trials if not each.ok)

    def cost(self, trial: Result) -> str:
        return (joules if trial.energy else duration)(cost_of(trial))

    def over_best(self, trial: Result) -> float:
        return cost_of(trial) / cost_of(self.ranking[0])

    def value_of(self, trial: Result, name: str) -> str:
        return macro_text(trial.defines[name]) if name in trial.defines else "-"

    @property
    def charts(self) -> list[DefineChart]:
        """They share one axis, so that the defines that matter stand out."""
        if len(self.ranking) < 2:
            return []
        costs = list(map(cost_of, self.ranking))
        axis, ticks = time_axis(min(costs), max(costs), 0.1)
        if self.ranking[0].energy:
            ticks = [Tick(at, label if label == "0" else label.removesuffix("s") + "J") for at, label in ticks]

        def strip(value: DefineValue, trials: Sequence[Result]) -> Strip:
            timed = sorted((each for each in trials if each.timing), key=cost_of)
            dots = [axis.at(cost_of(each)) for each in timed[:: math.ceil(len(timed) / _MOST_DOTS) or 1]]
            has_best = any(each is self.ranking[0] for each in timed)
            return Strip(macro_text(value), dots, next(iter(timed), None), has_best, len(trials) - len(timed))

        def chart(name: str) -> DefineChart:
            by_value = grouped(self.trials, lambda each: [each.defines[name]] if name in each.defines else [])
            kept = sorted(by_value, key=lambda value: min(map(cost_of, by_value[value])))[:_MOST_VALUES]
            strips = [strip(each, by_value[each]) for each in sorted(kept, key=lambda it: (isinstance(it, str), it))]
            return DefineChart(name, strips, ticks, axis.at(costs[0]), len(by_value) - len(kept))

        return list(map(chart, self.record.searched))


def searches_in(results: Sequence[Result], records: Sequence[SearchRecord], study: str) -> list[Search]:
    """`results` are those of all the study's runs, oldest first. With no records, the search hasn't concluded."""
    by_job, searches = {each.job: each for each in results}, []
    for number, record in enumerate(records or _so_far(results), 1):
        # A configuration that couldn't be planned was never a job, and a report tells its rows apart by their jobs.
        numbered = enumerate(record.struck, 1)
        struck = (dataclasses.replace(each, job=each.job or f"{study}-{number}.{at}") for at, each in numbered)
        searches.append(Search(record, [*(by_job[job] for job in record.trials if job in by_job), *struck]))
    return searches


def _so_far(results: Sequence[Result]) -> list[SearchRecord]:
    """A configuration's latest result stands for it, unless an earlier one has failed."""
    tried = (it for it in results if not it.versus and it.status not in _UNTRIED and (it.timing or not it.ok))
    records = []
    for (name, sizes, place), own in grouped(
        tried, lambda it: [(it.name, describe_point(it.sizes), result_place(it))]
    ).items():
        attempts = grouped(own, lambda each: [(each.case, repr(each.defines))]).values()
        trials = [next((each for each in same if not each.ok), same[-1]) for same in attempts]
        names = dict.fromkeys(name for each in trials for name in each.defines)
        searched = tuple(name for name in names if len({each.defines.get(name) for each in trials}) > 1)
        title = ", ".join(filter(None, (f"{name} {sizes}".strip(), place)))
        records.append(SearchRecord(title, searched, tuple(each.job for each in trials), notes=(_OPEN,)))
    return records
