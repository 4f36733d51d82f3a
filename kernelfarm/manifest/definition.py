"""What a benchmark is to the planner, whether it comes from a manifest or is built in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from kernelfarm.model.job import DefineValue, Job


@dataclass
class Plan:
    jobs: list[Job] = field(default_factory=list)
    blobs: dict[str, Path | bytes] = field(default_factory=dict)


class Definition(Protocol):
    name: str
    # What to call it in an error.
    origin: str
    # The folder whose git checkout it belongs to.
    root: Path
    size_names: list[str]
    define_names: list[str]

    def plan(
        self, sizes: Mapping[str, tuple[int, ...]], defines: Mapping[str, tuple[DefineValue, ...]], seed: int
    ) -> Plan:
        """Return one job for each point. Overrides of names that it doesn't have are passed over."""
