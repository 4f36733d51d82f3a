"""Baselines, past timings and excerpts of blobs. See proto/kernelfarm/v1/records.proto."""

import hashlib
import re
from dataclasses import dataclass, field
from enum import StrEnum, auto

from kernelfarm.model.errors import UsageError
from kernelfarm.model.file_lists import FileList, FileLists
from kernelfarm.model.job import CacheMode, DefineValue, Job, Model, Provenance, Sighting, macro_text
from kernelfarm.model.overview import CommitOrder, RunSummary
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
    dropped: tuple[str, ...] = ()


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
    order: CommitOrder | None = None


@dataclass(frozen=True, slots=True)
class Baseline:
    summary: BaselineSummary
    jobs: tuple[KeptJob, ...]
    file_lists: tuple[FileList, ...] = ()

    def packed(self) -> "Baseline":
        """Return it as it is stored and sent."""
        lists = FileLists()
        jobs = tuple(KeptJob(lists.pack(each.job), each.stored) for each in self.jobs)
        return Baseline(self.summary, jobs, tuple(lists))

    def unpacked(self) -> "Baseline":
        lists = FileLists(self.file_lists)
        return Baseline(self.summary, tuple(KeptJob(lists.unpack(each.job), each.stored) for each in self.jobs))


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
    order: CommitOrder | None = None
    user: str = ""
    provenance: Provenance | None = None
    varied: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Excerpt:
    size_bytes: int | None = None
    head: bytes = b""
    tail: bytes = b""

    @property
    def left_out(self) -> int:
        """How many bytes lie between the head and the tail."""
        return (self.size_bytes or 0) - len(self.head) - len(self.tail)


def key_of(job: Job) -> str:
    """Name a job's place in a baseline."""
    swept = sorted((name, macro_text(job.defines[name])) for name in job.swept)
    parts = job.name, job.provenance, job.case, sorted(job.sizes.items()), swept, job.placement.selector
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def validate_baseline_name(name: str) -> None:
    if not re.fullmatch(r"[\w./+@-]{1,100}", name):
        raise UsageError(f"a baseline's name is 1 to 100 letters, digits and any of . - _ / + @, not '{name[:120]}'.")


def sighting_of(result: Result, run: RunSummary) -> Sighting:
    device, timing = result.device, result.timing
    assert device
    assert timing
    compiler = (result.build and result.build.compiler) or ""
    setting = Model(device.backend, device.name), device.driver, compiler, device.target
    host = device.server, result.pool, (*(result.build.host_files if result.build else ()), *result.host_files)
    return Sighting(run.run, run.submitted, run.context.commit, *setting, timing.median_s, *host)
