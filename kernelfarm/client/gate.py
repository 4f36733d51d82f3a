"""What each of a comparison's pairs has to get past, and how a user can accept a failure."""

import fnmatch
import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelfarm.client.recipe_changes import RecipeJudge
from kernelfarm.client.weakenings import CheckComparison
from kernelfarm.manifest.benchmark import is_python
from kernelfarm.model.errors import UsageError
from kernelfarm.model.job import Gate, Job, Waiver
from kernelfarm.model.overview import Missing
from kernelfarm.model.sequential_test import MOST_SLOWDOWN


def read_patterns(option: str, given: object) -> tuple[str, ...]:
    patterns = [given] if isinstance(given, str) else given or ()
    if not (isinstance(patterns, list | tuple | set) and all(isinstance(each, str) for each in patterns)):
        raise UsageError(f"{option} takes the names of benchmarks, or patterns such as 'conv*', not {given!r}.")
    return tuple(patterns)


def is_named(job: Job, patterns: Sequence[str]) -> bool:
    """Only a pattern that looks like a path or a job's title is held against those, or k* would fit all kernels/."""
    for pattern in patterns:
        names = [job.name, *([job.title] if " " in pattern else [])]
        if job.provenance and ("/" in pattern or pattern.lower().endswith((".toml", ".py"))):
            names.append(job.provenance.path)
        if any(name == pattern or fnmatch.fnmatchcase(name, pattern) for name in names):
            return True
    return False


@dataclass(frozen=True)
class Gatekeeper:
    recipes: RecipeJudge
    accept: Sequence[str] = ()
    # In a regression run: the baseline's name, and the words after it in a `baseline update` of the same jobs.
    baseline: str | None = None
    updating: Sequence[str] = ()
    # Whether B lacks the baseline's commit, so that an update from it would undo others' changes.
    is_behind: bool = False

    def gate(self, a: Job, b: Job) -> Gate:
        checks = CheckComparison(a, b, self.recipes, is_strict=self.baseline is not None)
        waiver = Waiver.ACCEPTED if self.accepts(a) or self.accepts(b) else Waiver.UNGATED if a.ungated else None
        return Gate(
            waiver,
            checks.weakenings(),
            # A kernel has nothing to learn from itself.
            () if a.work == b.work else checks.cross_checked(),
            None if waiver or a.work == b.work else MOST_SLOWDOWN,
            skips_unchanged=self.baseline is not None,
            remedy=self._remedy(b.name),
        )

    def accepts(self, job: Job) -> bool:
        return is_named(job, self.accept)

    def missing(self, job: Job, *, is_gone: bool, where: str = "", file: Path | None = None) -> Missing:
        """`is_gone` says that B has no benchmark of the job's, so that an update would keep it.

        `file` is whatever is at the stored benchmark's path today.
        """
        dropping = f"--drop={job.provenance.path if job.provenance else job.name}"
        remedy = self._remedy(job.name, *([dropping] if is_gone else []))
        if is_gone and file and is_python(file):
            remedy = f"A folder doesn't stand for its Python files, so name {os.path.relpath(file)} too. {remedy}"
        return Missing(job.name, f"{job.title}{where}", self.accepts(job), remedy)

    def _remedy(self, name: str, *options: str) -> str:
        accept = f"If that is meant, pass `--accept {shlex.quote(name)}`"
        if self.baseline is None:
            return f"{accept}."
        update = shlex.join(["kfarm", "baseline", "update", self.baseline, *self.updating, *options])
        return f"{accept}, {'and once it is merged' if self.is_behind else 'or'} run `{update}`."
