"""Chooses a search's winner. The quickest of many noisy timings is partly luck, and partly which device took it."""

import dataclasses
from collections.abc import Callable, Sequence

from kernelfarm.client.pairing import ComparisonRules, paired_job
from kernelfarm.client.run import Run
from kernelfarm.client.tuning.result import by_cost, lack_of_energy
from kernelfarm.client.tuning.search import UNINFORMATIVE, Search
from kernelfarm.manifest.sweep import Point
from kernelfarm.model.causes import Code, ComparedSide
from kernelfarm.model.comparison import comparisons_in
from kernelfarm.model.job import Job
from kernelfarm.model.result import Result
from kernelfarm.model.sequential_test import Verdict
from kernelfarm.model.studies import cost_of

RunJobs = Callable[[Sequence[Job]], Run]
# A kernel with a race can pass once and fail here. If this many winners fail in a row, the cause lies elsewhere.
_MOST_FAILURES = 5
# These warnings say that something other than the kernel may have slowed a trial.
_DISTURBED = (Code.OTHER_LOAD, Code.THROTTLED, Code.DRIFT, Code.STILL_FALLING)
_RETRIES = 2
# This many of each device's quickest trials are timed again on one device.
_LEADERS = 6
# Of those, up to this many meet the quickest in turn: the next one, and any others within this ratio of it.
_RIVALS, _NEAR = 3, 1.25
# One of two equals wins all of this many rounds once in 32 times.
_ENERGY_ROUNDS = 5


def confirm(searches: Sequence[Search], rules: ComparisonRules, run: RunJobs) -> None:
    """Set each search's best and runner-up. Each round's comparisons share one run, and so one false-alarm rate."""
    for _ in range(_RETRIES):
        _time_again([(each, trial, None) for each in searches for trial in _disturbed(each)], run)
    finals = [_Final(search, rules) for search in searches if by_cost(search.tuning.trials)]
    _time_again([(each.search, trial, each.device) for each in finals for trial in each.leaders], run)
    for final in finals:
        final.rank()
    while matches := [(final, pair) for final in finals for pair in final.next_matches()]:
        results = run([final.job_for(*pair) for final, pair in matches]).results
        for (final, pair), result in zip(matches, results, strict=True):
            final.record(*pair, result)
        for final in finals:
            final.settle()


def confirm_energy(searches: Sequence[Search], rules: ComparisonRules, run: RunJobs) -> None:
    """A comparison is of times. So the leaders' energy is measured again in turn, and the medians decide."""
    for search in (each for each in searches if by_cost(each.tuning.trials)):
        tuning = search.tuning
        leaders = by_cost(tuning.trials)[: 1 + _RIVALS]
        device = leaders[0].device.id if leaders[0].device else None
        results = run([_job_on(search, search.make_job(_point(it)), device) for it in leaders] * _ENERGY_ROUNDS).results
        measured: list[tuple[Result, list[float]]] = []
        for at, trial in enumerate(leaders):
            own = results[at :: len(leaders)]
            if (failed := next((each for each in own if not each.energy), None)) is None:
                middle = tuning.trials[tuning.trials.index(trial)] = by_cost(own)[_ENERGY_ROUNDS // 2]
                measured.append((middle, list(map(cost_of, own))))
            elif failed.ok or failed.status in UNINFORMATIVE:
                tuning.problem = lack_of_energy(tuning, failed) or f"{failed.status}: {failed.message}"
            else:
                _strike(search, trial, failed)
        measured.sort(key=lambda each: cost_of(each[0]))
        tuning.best, tuning.runner_up, *_ = *(trial for trial, _ in measured), None, None
        if len(measured) > 1:
            tuning.energy_ratios = [best / rival for best, rival in zip(measured[0][1], measured[1][1], strict=True)]
        tuning.margin = tuning.margin if rules.margin is None else rules.margin


def _disturbed(search: Search) -> list[Result]:
    return [each for each in search.tuning.trials if each.ok and _is_disturbed(each)]


def _is_disturbed(trial: Result) -> bool:
    return any(cause.code in _DISTURBED for cause in trial.warning_causes)


def _point(trial: Result) -> Point:
    return Point(trial.case, trial.sizes, trial.defines)


def _job_on(search: Search, job: Job, device: str | None) -> Job:
    placement = search.placement
    selector = ",".join(filter(None, (placement.selector, device)))
    return dataclasses.replace(job, placement=dataclasses.replace(placement, selector=selector))


def _time_again(trials: Sequence[tuple[Search, Result, str | None]], run: RunJobs) -> None:
    """Replace trials with new timings. On one device, the quicker of two stands, since noise only adds time."""
    jobs = [_job_on(search, search.make_job(_point(trial)), device) for search, trial, device in trials]
    for (search, trial, _), result in zip(trials, run(jobs).results if jobs else (), strict=True):
        is_same_device = trial.device and result.device and trial.device.id == result.device.id
        if not result.ok and result.status not in UNINFORMATIVE:
            _strike(search, trial, result)
        elif result.ok and not (is_same_device and cost_of(trial) < cost_of(result)):
            search.tuning.trials[search.tuning.trials.index(trial)] = result


def _strike(search: Search, trial: Result, result: Result) -> None:
    message = f"it passed once, and then failed its confirmation. {result.message}"
    search.tuning.strike(search.tuning.trials.index(trial), result.status, message, result.cause)


class _Final:
    """The quickest leader meets its rivals on one device, until none of them beats it."""

    def __init__(self, search: Search, rules: ComparisonRules) -> None:
        self.search, self._rules, self._tuning = search, rules, search.tuning
        by_device: dict[str, list[Result]] = {}
        for trial in by_cost(self._tuning.trials):
            by_device.setdefault(trial.device.id if trial.device else "", []).append(trial)
        self.device = next(iter(by_device))
        self.leaders = [trial for own in by_device.values() for trial in own[:_LEADERS]]
        self._ranked: list[Result] = []
        # By the jobs of A and of B.
        self._met: dict[tuple[str, str], Result] = {}
        self._failures, self._is_settled, self._beaten = 0, False, set[str]()

    def rank(self) -> None:
        leading = [_point(each) for each in self.leaders]
        self._ranked = sorted(by_cost(self._tuning.trials), key=lambda each: _point(each) not in leading)

    def next_matches(self) -> list[tuple[Result | None, Result]]:
        if self._is_settled or not self._ranked:
            return []
        first = self._ranked[0]
        rivals: Sequence[Result | None] = self._rivals()
        return [(each, first) for each in rivals or [None] if not self._meeting(each, first)]

    def job_for(self, a: Result | None, b: Result) -> Job:
        """Return the comparison, or a plain rerun if B has no rival."""
        job = self.search.make_job(_point(b))
        job = paired_job(self.search.make_job(_point(a)), job, self._rules) if a else job
        return _job_on(self.search, job, self.device)

    def record(self, a: Result | None, b: Result, result: Result) -> None:
        self._met[a.job if a else "", b.job] = result
        side = result.cause and result.cause.side
        culprit = b if not a or side == ComparedSide.B else a if side else None
        if culprit and not (result.ok or result.status in UNINFORMATIVE):
            if culprit in self._ranked:
                _strike(self.search, culprit, result)
                self._ranked.remove(culprit)
                self._failures += 1
        elif not result.ok:
            self._tuning.problem = self._tuning.problem or f"{result.status}: {result.message}"

    def settle(self) -> None:
        if self._failures >= _MOST_FAILURES and not self._is_settled:
            self._tuning.problem = f"its {_MOST_FAILURES} quickest configurations each failed when they were run again."
            self._is_settled = True
        while self._ranked and not (self._is_settled or self.next_matches()):
            first, rivals = self._ranked[0], sorted(self._rivals(), key=self._lead_over)
            if rivals and rivals[0].job not in self._beaten and self._has_beaten(rivals[0], first):
                self._beaten.add(first.job)
                self._ranked.insert(0, self._ranked.pop(self._ranked.index(rivals[0])))
                continue
            self._tuning.best, self._tuning.runner_up, self._is_settled = first, next(iter(rivals), None), True
            meeting = self._meeting(self._tuning.runner_up, first)
            self._tuning.comparison = next(iter(comparisons_in([meeting] if meeting else [])), None)

    def _rivals(self) -> list[Result]:
        first, *others = self._ranked[: 1 + _RIVALS]
        return [each for at, each in enumerate(others) if not at or cost_of(each) < _NEAR * cost_of(first)]

    def _meeting(self, rival: Result | None, first: Result) -> Result | None:
        other = rival.job if rival else ""
        return self._met.get((other, first.job)) or self._met.get((first.job, other))

    def _lead_over(self, rival: Result) -> float:
        """Return the rival's time over the first's."""
        first = self._ranked[0]
        meeting = self._meeting(rival, first)
        ratio = (meeting and meeting.versus and meeting.versus.ratio) or 1.0
        return 1 / ratio if (rival.job, first.job) in self._met else ratio

    def _has_beaten(self, rival: Result, first: Result) -> bool:
        meeting = self._meeting(rival, first)
        winning = Verdict.SLOWER if (rival.job, first.job) in self._met else Verdict.FASTER
        return bool(meeting and meeting.versus and meeting.versus.verdict == winning)
