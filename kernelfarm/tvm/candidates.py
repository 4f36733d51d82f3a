"""Built candidates, as a benchmark."""

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from kernelfarm.manifest.benchmark import Benchmark
from kernelfarm.manifest.definition import Plan
from kernelfarm.manifest.plan import make_plan
from kernelfarm.manifest.sweep import Grid, Point
from kernelfarm.model import tvm_archive
from kernelfarm.model.expressions import Expression
from kernelfarm.model.job import File, Job
from kernelfarm.model.languages import BACKEND_OF_LANGUAGE
from kernelfarm.tvm.arguments import Tables

_NAME, _PATH = "tvm", "candidate.tar"


def plan_template(args: Tables) -> Plan:
    """Plan a job with no code, as a template, so that the arrays are encoded and hashed once for all candidates."""
    launch = {"source": _PATH, "entry": "main", "args": list(args)}
    return make_plan([Benchmark(_NAME, files={_PATH: b""}, args=args, launch=launch)], {}, {})


def as_benchmark(template: Plan, artifacts: Sequence[bytes]) -> Benchmark:
    return Benchmark._of(_Candidates(template, artifacts))


class _Candidates:
    """A definition with a case for each artifact, and its own planner."""

    name, origin = _NAME, "FarmRunner"

    def __init__(self, template: Plan, artifacts: Sequence[bytes]) -> None:
        self.root = Path.cwd()
        self.path: Path | None = None
        self.prepare: Sequence[str] = ()
        self.size_names: list[str] = []
        self.define_names: list[str] = []
        self.where: Sequence[Expression] = ()
        self._job = template.jobs[0]
        self._digests = [hashlib.sha256(artifact).hexdigest() for artifact in artifacts]
        self._languages = list(map(tvm_archive.language_of, artifacts))
        self.blobs = template.blobs | dict(zip(self._digests, artifacts, strict=True))

    def grids(self, sizes: Mapping[str, object], defines: Mapping[str, object]) -> list[Grid]:
        return [(str(position), {}, {}) for position in range(len(self._digests))]

    def planner(self, seed: int) -> "_Candidates":
        return self

    def job(self, point: Point, swept: set[str], *, one_of_many: bool = True) -> Job:
        position, (program,) = int(point.case or 0), self._job.programs
        digest, language = self._digests[position], self._languages[position]
        source = dataclasses.replace(program.sources[0], language=language, files=(File(_PATH, digest),))
        program = dataclasses.replace(program, backend=BACKEND_OF_LANGUAGE[language], sources=(source,))
        # The case is the code's digest, so that history doesn't take two candidates for one kernel.
        policy = dataclasses.replace(self._job.policy, sketch=not self._job.is_checked)
        return dataclasses.replace(self._job, case=digest[:12], programs=(program,), policy=policy)
