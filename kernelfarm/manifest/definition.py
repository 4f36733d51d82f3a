"""What a benchmark is to the planner, whether it comes from a manifest or is built in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from kernelfarm.manifest.sweep import Grid, Point
from kernelfarm.model.expressions import Expression
from kernelfarm.model.job import DefineValue, Job


@dataclass
class Plan:
    jobs: list[Job] = field(default_factory=list)
    blobs: dict[str, Path | bytes] = field(default_factory=dict)


class Planner(Protocol):
    """It reads each file once, so all its jobs have the same sources."""

    # The files of the jobs so far.
    blobs: dict[str, Path | bytes]

    def job(self, point: Point, swept: set[str], *, one_of_many: bool = True) -> Job: ...


class Definition(Protocol):
    name: str
    # What to call it in an error.
    origin: str
    # The folder whose git checkout it belongs to.
    root: Path
    size_names: list[str]
    define_names: list[str]
    where: Sequence[Expression]

    def grids(self, sizes: Mapping[str, tuple[int, ...]], defines: Mapping[str, tuple[DefineValue, ...]]) -> list[Grid]:
        """Overrides of names that it doesn't have are passed over."""

    def planner(self, seed: int) -> Planner: ...
