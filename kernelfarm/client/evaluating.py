"""Submits an evaluation, or what an interrupted one has left to do."""

import contextlib
import dataclasses
import hashlib
import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kernelfarm.client import git
from kernelfarm.client.connection import Connection
from kernelfarm.client.options import Overrides
from kernelfarm.client.pairing import ComparisonRules
from kernelfarm.client.records_client import RecordsClient
from kernelfarm.client.run import Run, inheritance_from, stored_run
from kernelfarm.client.submission import Submitter, context_of
from kernelfarm.evaluation.finding import Pairs, find_problems, pair_up
from kernelfarm.evaluation.planning import Planner, Terms
from kernelfarm.evaluation.problem_file import ProblemFile, Scaling
from kernelfarm.manifest.definition import Plan
from kernelfarm.manifest.plan import read_sizes
from kernelfarm.model.errors import UsageError
from kernelfarm.model.job import Job
from kernelfarm.model.overview import Context
from kernelfarm.model.wording import count
from kernelfarm.version import __version__

KIND, _IDENTITY = "eval", "eval.jobs"
# Each side is timed in one process, and two processes of the same code can differ by a few percent.
DEFAULT_MARGIN = 0.05
_PRECISIONS = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}


@dataclass(frozen=True)
class Request:
    """A bad value is refused here, before any file is read."""

    sizes: Mapping[str, object] = field(default_factory=dict)
    max_size: int | None = None
    precision: str = "fp32"
    rtol: float | None = None
    atol: float | None = None
    rules: ComparisonRules = field(default_factory=ComparisonRules)

    def __post_init__(self) -> None:
        if not (self.max_size is None or (isinstance(self.max_size, numbers.Integral) and self.max_size > 0)):
            raise UsageError(f"--max-size must be a whole number above 0, not {self.max_size!r}.")
        if self.precision not in (*_PRECISIONS, *_PRECISIONS.values()):
            raise UsageError(f"--precision is fp32, fp16 or bf16, not {self.precision!r}.")
        for name, value in (("rtol", self.rtol), ("atol", self.atol)):
            if not (value is None or (isinstance(value, int | float) and 0 <= value < math.inf)):
                raise UsageError(f"--{name} must be a number of 0 or more, not {value!r}.")

    def terms(self, *, is_timed: bool) -> Terms:
        rtol, atol = (None if each is None else repr(float(each)) for each in (self.rtol, self.atol))
        margin = DEFAULT_MARGIN if self.rules.margin is None else self.rules.margin
        scaling = Scaling(read_sizes(self.sizes), self.max_size)
        return Terms(scaling, margin, self.rules.alpha, self.rules.budget, rtol, atol, is_timed)


class Evaluator:
    def __init__(self, connection: Connection, submitter: Submitter) -> None:
        self._connection, self._submitter, self._records = connection, submitter, RecordsClient(connection)

    def start(
        self,
        problem: Any,
        solutions: Any,
        request: Request,
        overrides: Overrides,
        labels: Mapping[str, object] | None,
        resume: bool,
    ) -> Run:
        terms = request.terms(is_timed=not overrides.interpret)
        problems = find_problems(problem, _PRECISIONS.get(request.precision, request.precision))
        pairs = pair_up(problems, solutions)
        plan = Planner(pairs, terms, is_one_problem=len(problems) == 1).plan()
        jobs = [each for job in plan.jobs for each in _placed(job, overrides)]
        identity = {_IDENTITY: hashlib.sha256(repr((__version__, jobs)).encode()).hexdigest()[:16]}
        context = _context_of(problems, pairs, labels, identity)
        run = self._resumed(Plan(jobs, plan.blobs), context, identity, overrides.priority) if resume else None
        return run or self._submitter.start(jobs, plan.blobs, context, overrides.priority)

    def _resumed(self, plan: Plan, context: Context, identity: dict[str, str], priority: int) -> Run | None:
        """Return None unless the latest evaluation of the same jobs was interrupted."""
        for latest in self._records.runs(1, own=True, kind=KIND, labels=identity):
            with contextlib.suppress(UsageError):  # retention has deleted one of its runs
                # One that this very client has begun, and that is still going, wasn't interrupted.
                if latest.finished < latest.total and latest.run not in self._submitter.begun:
                    inherited = inheritance_from(self._connection, latest.context.resumes)
                    return stored_run(self._connection, latest.run, inherited=inherited)
                earlier = (*latest.context.resumes, latest.run)
                if latest.finished == latest.total and (latest.failed or latest.cancelled):
                    if not (inherited := inheritance_from(self._connection, earlier)).left:
                        return None
                    jobs, context = (
                        [plan.jobs[at - 1] for at in inherited.left],
                        dataclasses.replace(context, resumes=earlier),
                    )
                    return self._submitter.start(jobs, plan.blobs, context, priority, inherited=inherited)
        return None


def _placed(job: Job, overrides: Overrides) -> list[Job]:
    """A refused solution needs no device, so it fails once however many are named."""
    return overrides.apply([job]) if job.programs else [job]


def _context_of(
    problems: Sequence[ProblemFile], pairs: Pairs, labels: Mapping[str, object] | None, identity: dict[str, str]
) -> Context:
    solved, first = {each for _, each in pairs.found}, pairs.found[0][0]
    context = context_of(KIND, git.revision_of(first.folder) if first.path else git.Revision(), labels)
    notes = [f"{count(pairs.of_others, 'solution')} to other problems: not judged."] if pairs.of_others else []
    return dataclasses.replace(
        context,
        labels=context.labels | identity,
        a=problems[0].name if len(problems) == 1 else count(len(problems), "problem"),
        b=first.name if len(pairs.found) == 1 else count(len(pairs.found), "solution"),
        removed=tuple(each.name for each in problems if each not in solved),
        notes=tuple(notes),
    )
