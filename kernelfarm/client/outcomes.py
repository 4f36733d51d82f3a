"""The lists that the API returns."""

from collections.abc import Iterable

from kernelfarm.model.comparison import Comparison, comparisons_in
from kernelfarm.model.errors import UsageError
from kernelfarm.model.evidence import Verdict
from kernelfarm.model.overview import Context
from kernelfarm.model.result import Result

_FAILING = {"slower": {Verdict.SLOWER}, "inconclusive": {Verdict.SLOWER, Verdict.INCONCLUSIVE}}


class Results(list[Result]):
    """A run's results, in the order of their jobs."""

    def __init__(self, results: Iterable[Result] = (), run: str = "") -> None:
        super().__init__(results)
        self.run = run


class Comparisons(list[Comparison]):
    """A run's comparisons. Its `results` also have the jobs that ran alone, being new."""

    def __init__(self, results: Results, context: Context) -> None:
        super().__init__(comparisons_in(results))
        self.run, self.results = results.run, results
        self.added, self.removed = context.added, context.removed

    def passed(self, fail_on: str = "slower") -> bool:
        """Return whether every job is ok and none is slower, nor inconclusive if that is to fail too."""
        failing = failing_verdicts(fail_on)
        return all(result.ok for result in self.results) and not any(each.verdict in failing for each in self)


def failing_verdicts(fail_on: str) -> set[Verdict]:
    if fail_on not in _FAILING:
        raise UsageError(f"--fail-on is slower or inconclusive, not '{fail_on}'.")
    return _FAILING[fail_on]
