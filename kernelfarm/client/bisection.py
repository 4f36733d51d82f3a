"""Finds the commit that made a kernel slower."""

import contextlib
import dataclasses
import math
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kernelfarm.client import git, pairing
from kernelfarm.client.backfill import RUNS_AT_ONCE, Skipped, cancelling
from kernelfarm.client.comparer import Comparer
from kernelfarm.client.gate import Gatekeeper
from kernelfarm.client.recipe_changes import RecipeJudge
from kernelfarm.client.records_client import RecordsClient
from kernelfarm.client.run import Run
from kernelfarm.client.selection import AtRevision, select
from kernelfarm.client.sides import ResolvedSide, plan_sides
from kernelfarm.client.submission import context_of
from kernelfarm.manifest.plan import Sweep
from kernelfarm.model.comparison import Comparison
from kernelfarm.model.errors import FarmError, UsageError
from kernelfarm.model.job import Job, Model, Placement
from kernelfarm.model.result import Status, job_position
from kernelfarm.model.selector import Selector
from kernelfarm.model.sequential_test import Verdict
from kernelfarm.model.studies import BisectionRecord, Conclusion, TriedCommit

_LARGEST_MARGIN = 0.9


@dataclass(kw_only=True)
class Bisection:
    """`commit` is None if BAD isn't slower than GOOD."""

    commit: str | None = None
    subject: str | None = None
    # Its time over that of the last commit before it that works.
    ratio: float | None = None
    # The commits that were tried, and didn't build or were wrong.
    skipped: list[Skipped] = field(default_factory=list)
    # The skipped commits just before `commit`. Any of them may be the cause in its place.
    suspects: list[str] = field(default_factory=list)
    # BAD against GOOD, for the job that was followed: the one that had slowed the most.
    comparison: Comparison | None = field(default=None, repr=False)
    title: str = ""
    # How many commits were timed, of how many after GOOD.
    timed: int = 0
    commits: int = 0
    # The id under which `kfarm report` and the dashboard show it.
    study: str = ""

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)


class Bisector:
    """Every commit is compared with GOOD, and is bad if it has at least half of BAD's slowdown, by ratio."""

    def __init__(self, comparer: Comparer, path: Path, on_step: Callable[[str], object]) -> None:
        self._comparer, self._path, self._on_step = comparer, path, on_step
        self._seed, self._sweep, self._runs = comparer.overrides.seed or 0, Sweep({}, {}), list[Run]()
        # By a job's work: its ratio to GOOD's, or why it has none.
        self._known: dict[str, float | tuple[str, str]] = {}
        # By a job's work: the run that held it against GOOD's. And by position: each commit that has been tried.
        self._run_of: dict[str, str] = {}
        self._tried: dict[int, TriedCommit] = {}
        self._study = secrets.token_hex(6)

    def bisect(self, good: str, bad: str) -> Bisection:
        top = AtRevision(self._path, good).top
        commits = [git.Commit(git.require_commit(top, good), ""), *git.commits_after(top, good, bad)]
        with contextlib.ExitStack() as held, cancelling(self._runs):
            self._good, last = (self._read(commits[at], held) for at in (0, -1))
            self._sweep = plan_sides([self._good, last], self._comparer.sizes, self._comparer.defines, self._seed)
            found = self._compare_ends(last, held)
            assert found.comparison
            found.commits, found.study, step_run = len(commits) - 1, self._study, self._runs[0].id
            is_slower = found.comparison.verdict == Verdict.SLOWER
            self._tried[0] = TriedCommit(*commits[0], 0, 1.0)
            self._tried[found.commits] = TriedCommit(
                *commits[-1], found.commits, found.comparison.ratio, is_slower, run=step_run
            )
            if is_slower:
                step_run = self._search(commits, found)
        found.timed = len(self._runs)
        RecordsClient(self._comparer.connection).conclude(self._study, self._conclusion(found, step_run))
        return found

    def _conclusion(self, found: Bisection, step_run: str) -> Conclusion:
        tried = tuple(self._tried[at] for at in sorted(self._tried))
        record = BisectionRecord(tried, found.commits, found.commit or "", found.ratio, step_run, tuple(found.suspects))
        headline = f"The first slow commit is {found.commit[:10]}" if found.commit else "No job is slower"
        return Conclusion(headline, bisection=record)

    def _compare_ends(self, bad: ResolvedSide, held: contextlib.ExitStack) -> Bisection:
        """Choose the job to follow, and its device."""
        before, after = (pairing.variants_of(side.jobs) for side in (self._good, bad))
        if not (pairs := pairing.match(before, after, whatever_the_names=False).pairs):
            raise UsageError(f"{self._good.title} and {bad.title} share no job. --todays-manifest gives both the same.")
        placed = [
            (a, job)
            for a, b in pairs
            for job in pairing.place(self._pair(self._good, a.job, bad, b.job, held), [""], self._comparer.overrides)
        ]
        run = self._submit(self._good, bad, [job for _, job in placed])
        run.wait()
        worst = max(run.comparisons, key=lambda each: (each.verdict == Verdict.SLOWER, each.ratio or 0))
        if not (worst.ratio and worst.device):
            why = f"at GOOD it ends as {worst.a_failure}" if worst.a_failure else f"{worst.status}: {worst.message}"
            raise UsageError(f"GOOD and BAD must both work, but '{worst.name}' doesn't: {why}")
        self._followed, job = placed[job_position(worst.job)[0] - 1]
        self._model = Model(worst.device.backend, worst.device.name)
        selector = ",".join(Selector.parse(job.placement.selector).terms)
        self._placement = Placement(selector, job.placement.wait_for_device_s, required=(self._model,))
        self._known = {self._key(self._followed.job): 1.0, self._key(job): worst.ratio}
        self._run_of = {self._key(job): run.id}
        self._threshold = min(math.sqrt(worst.ratio), 1 + _LARGEST_MARGIN)
        return Bisection(comparison=worst, title=job.title)

    def _search(self, commits: Sequence[git.Commit], found: Bisection) -> str:
        """Fill in the first slow commit, and return the run that compared it with the last working one."""
        selector = Selector.parse(self._placement.selector)
        equals = [it for it in self._comparer.devices() if Model(it.backend, it.name) == self._model and not it.problem]
        at_once = min(max(sum(map(selector.matches, equals)), 1), RUNS_AT_ONCE)
        low, high, skipped = 0, len(commits) - 1, dict[int, Skipped]()
        while untried := [at for at in range(low + 1, high) if at not in skipped]:
            shares = ((len(untried) + 1) * part // (at_once + 1) for part in range(1, at_once + 1))
            probes = sorted({untried[max(share, 1) - 1] for share in shares})
            for at, key in zip(probes, self._probe([commits[at] for at in probes]), strict=True):
                outcome, run = self._known[key], self._run_of.get(key, "")
                if isinstance(outcome, tuple):
                    skipped[at] = Skipped(*commits[at], *outcome)
                    self._tried[at] = TriedCommit(*commits[at], at, failure=": ".join(outcome), run=run)
                else:
                    self._tried[at] = TriedCommit(*commits[at], at, outcome, outcome > self._threshold, run=run)
                    if outcome > self._threshold:
                        high = min(high, at)
                    elif at < high:
                        low = at
                said = f"skipped: {outcome[0]}" if isinstance(outcome, tuple) else f"{outcome - 1:+.1%}"
                self._on_step(f"{commits[at].id[:10]} {commits[at].subject}: {said}")
        found.commit, found.subject = commits[high]
        found.skipped = [skipped[at] for at in sorted(skipped)]
        found.suspects = [commits[at].id for at in range(low + 1, high)]
        found.ratio, step_run = self._step_between(commits[low], commits[high])
        return step_run

    def _probe(self, commits: Sequence[git.Commit]) -> list[str]:
        """Time those of the commits whose jobs are new, and return each commit's key in `_known`."""
        keys, running = [], dict[str, Run]()
        for commit in commits:
            with contextlib.ExitStack() as held:
                try:
                    side, job = self._job_at(commit, held)
                except UsageError as error:
                    self._known[commit.id] = Status.INVALID, str(error)
                    keys.append(commit.id)
                    continue
                keys.append(key := self._key(job))
                if key not in self._known and key not in running:
                    paired = self._pair(self._good, self._followed.job, side, job, held, self._threshold - 1)
                    running[key] = self._submit(self._good, side, [self._placed(paired)])
        self._known |= {key: _ratio_of(run) for key, run in running.items()}
        self._run_of |= {key: run.id for key, run in running.items()}
        return keys

    def _step_between(self, before: git.Commit, after: git.Commit) -> tuple[float | None, str]:
        with contextlib.ExitStack() as held:
            (old, a), (new, b) = (self._job_at(commit, held) for commit in (before, after))
            if self._key(a) == self._key(self._followed.job):
                outcome, run_id = self._known[self._key(b)], self._run_of[self._key(b)]
            else:
                run = self._submit(old, new, [self._placed(self._pair(old, a, new, b, held))])
                outcome, run_id = _ratio_of(run), run.id
        return None if isinstance(outcome, tuple) else outcome, run_id

    def _read(self, commit: git.Commit, held: contextlib.ExitStack) -> ResolvedSide:
        named = AtRevision(self._path, commit.id[:12])
        return ResolvedSide(select(named, held, todays_manifest=self._comparer.todays_manifest))

    def _job_at(self, commit: git.Commit, held: contextlib.ExitStack) -> tuple[ResolvedSide, Job]:
        (side := self._read(commit, held)).plan(self._sweep, self._seed)
        pairs = pairing.match([self._followed], pairing.variants_of(side.jobs), whatever_the_names=False).pairs
        jobs = [each.job for _, each in pairs if self._model.backend in each.job.backends]
        if not jobs:
            raise UsageError(f"it has no job '{self._followed.job.title}' for {self._model.backend}.")
        return side, jobs[0]

    def _pair(
        self,
        old: ResolvedSide,
        a: Job,
        new: ResolvedSide,
        b: Job,
        held: contextlib.ExitStack,
        margin: float | None = None,
    ) -> Job:
        """History is as it is, so a check that was loosened on the way is no reason to pass over a commit."""
        comparer = self._comparer
        keeper = Gatekeeper(RecipeJudge(comparer.connection, old.blobs | new.blobs, held), comparer.accept)
        gate = dataclasses.replace(keeper.gate(a, b), weakenings=(), most_slowdown=None)
        if margin is None:
            return pairing.paired_job(a, b, comparer.rules, gate=gate)
        rules = dataclasses.replace(comparer.rules, margin=margin)
        return pairing.paired_job(dataclasses.replace(a, margin_s=None), b, rules, gate=gate)

    def _placed(self, job: Job) -> Job:
        return dataclasses.replace(self._comparer.overrides.apply([job])[0], placement=self._placement)

    def _key(self, job: Job) -> str:
        return repr(dataclasses.replace(job, programs=(job.program_for(self._model.backend),)).work)

    def _submit(self, old: ResolvedSide, new: ResolvedSide, jobs: Sequence[Job]) -> Run:
        comparer = self._comparer
        context = context_of("bisect", new.revision, comparer.labels)
        context = dataclasses.replace(
            context, a=old.title, b=new.title, a_commit=old.revision.commit, study=self._study
        )
        self._runs.append(comparer.submitter.start(jobs, old.blobs | new.blobs, context, comparer.overrides.priority))
        return self._runs[-1]


def _ratio_of(run: Run) -> float | tuple[str, str]:
    (result,) = run.wait()
    if result.status in (Status.NO_DEVICE, Status.CANCELLED, Status.LOST):
        raise FarmError(f"the bisection can't go on: {result.status}: {result.message}")
    if result.versus and result.versus.a_failure:
        raise FarmError(f"the bisection can't go on, since a commit that had worked ended as {result.versus.a_failure}")
    return (result.versus and result.ok and result.versus.ratio) or (result.status, result.message)
