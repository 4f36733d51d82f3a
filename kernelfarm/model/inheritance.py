"""What a resumed run takes over from the interrupted runs before it."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from kernelfarm.model.result import Result, Status, job_position

# These say nothing of a solution, so its job is run again.
_UNJUDGED = (Status.CANCELLED, Status.LOST)


@dataclass(frozen=True)
class Inheritance:
    results: list[Result] = field(default_factory=list)
    # By job: where those results were in the first run.
    places: dict[str, tuple[int, ...]] = field(default_factory=dict)
    # Where each of the jobs that are left was in the first run, from 1. None if there was no earlier run.
    left: Sequence[int] | None = None

    @staticmethod
    def of(runs: Iterable[Iterable[Result]]) -> "Inheritance":
        """Each of the runs has ended, and resumed the one before it."""
        return functools.reduce(Inheritance.after, runs, Inheritance())

    def place_of(self, result: Result) -> tuple[int, ...]:
        if result.job in self.places:
            return self.places[result.job]
        number, *copy = job_position(result.job)
        return number if self.left is None else self.left[number - 1], *copy

    def after(self, ended: Iterable[Result]) -> "Inheritance":
        """Add a run that has ended. A job that "all" has made several of counts only if each of those was judged."""
        by_job = itertools.groupby(sorted(ended, key=self.place_of), key=lambda result: self.place_of(result)[0])
        results, left = list(self.results), []
        for number, copies in ((number, list(each)) for number, each in by_job):
            if any(each.status in _UNJUDGED for each in copies):
                left.append(number)
            else:
                results += copies
        return Inheritance(results, {each.job: self.place_of(each) for each in results}, left)
