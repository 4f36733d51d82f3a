"""Baselines and past timings. See proto/kernelfarm/v1/records.proto."""

import re
from dataclasses import dataclass, field
from enum import StrEnum, auto

from kernelfarm.model.errors import UsageError
from kernelfarm.model.job import CacheMode, DefineValue, Job, Model, Sighting
from kernelfarm.model.overview import RunSummary
from kernelfarm.model.result import Result


class BaselineChange(StrEnum):
    NEW = auto()
    MERGE = auto()
    REPLACE = auto()


@dataclass(frozen=True, slots=True)
class SaveBaselineRequest:
    name: str
    run: str
    change: BaselineChange


@dataclass(frozen=True, slots=True)
class KeptJob:
    job: Job
    stored: tuple[Sighting, ...]


@dataclass(frozen=True, slots=True)
class BaselineSummary:
    name: str
    user: str
    run: str
    saved: float
    commit: str | None
    branch: str | None
    benchmarks: tuple[str, ...]
    jobs: int
    devices: tuple[Model, ...]


@dataclass(frozen=True, slots=True)
class Baseline:
    summary: BaselineSummary
    jobs: tuple[KeptJob, ...]


@dataclass(frozen=True, slots=True)
class PastTiming:
    case: str | None
    sizes: dict[str, int]
    defines: dict[str, DefineValue]
    cache: CacheMode
    sighting: Sighting
    branch: str | None = None
    dirty: bool = False
    labels: dict[str, str] = field(default_factory=dict)


def validate_baseline_name(name: str) -> None:
    if not re.fullmatch(r"[\w./+@-]{1,100}", name):
        raise UsageError(f"a baseline's name is 1 to 100 letters, digits and any of . - _ / + @, not '{name[:120]}'.")


def sighting_of(result: Result, run: RunSummary) -> Sighting:
    device, timing = result.device, result.timing
    assert device
    assert timing
    compiler = (result.build and result.build.compiler) or ""
    setting = Model(device.backend, device.name), device.driver, compiler, device.target
    return Sighting(run.run, run.submitted, run.context.commit, *setting, timing.median_s)
