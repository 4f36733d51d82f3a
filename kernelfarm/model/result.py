"""What became of a job. See proto/kernelfarm/v1/result.proto."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Any

from kernelfarm.model.causes import Cause, Code, ComparedSide, Phase, name_side
from kernelfarm.model.command import CommandEnd
from kernelfarm.model.device import Device
from kernelfarm.model.job import (
    CacheMode,
    DefineValue,
    File,
    Model,
    Probe,
    Provenance,
    Sighting,
    Solution,
    Waiver,
    describe_place,
    describe_point,
)
from kernelfarm.model.profile import Energy, Profile
from kernelfarm.model.resources import Resources
from kernelfarm.model.sequential_test import Verdict


class Status(StrEnum):
    OK = auto()
    INVALID = auto()
    COMPILE_ERROR = auto()
    WRONG_ANSWER = auto()
    MEMORY_ERROR = auto()
    CRASHED = auto()
    TIMEOUT = auto()
    NO_DEVICE = auto()
    CANCELLED = auto()
    LOST = auto()


@dataclass(frozen=True, slots=True)
class Accuracy:
    max_abs_error: float = 0.0
    max_rel_error: float = 0.0


class TaskFailedError(Exception):
    """Ends a build or a job with a status. It never leaves the service that raised it."""

    def __init__(
        self,
        status: Status,
        message: str,
        code: Code | None = None,
        phase: Phase | None = None,
        accuracy: Accuracy | None = None,
    ) -> None:
        super().__init__(message)
        self.status, self.message, self.code, self.phase, self.accuracy = status, message, code, phase, accuracy
        self.side: ComparedSide | None = None

    @property
    def cause(self) -> Cause:
        return Cause(self.code, self.side, self.phase)

    @property
    def told(self) -> str:
        return name_side(self.side, self.message)


class Timer(StrEnum):
    DEVICE = auto()
    HOST = auto()
    CUPTI = auto()


class StopReason(StrEnum):
    CONVERGED = auto()
    BUDGET = auto()
    FIXED = auto()


@dataclass(frozen=True, slots=True)
class Build:
    cached: bool
    target: str
    compiler: str | None = None
    artifacts: tuple[File, ...] = ()
    resources: Resources = Resources()
    log: str = ""
    files: tuple[str, ...] = ()
    defines: dict[str, DefineValue] = field(default_factory=dict)
    host_files: tuple[File, ...] = ()


@dataclass(frozen=True, slots=True)
class Sketch:
    output: str
    question: int
    sums: tuple[float, ...]
    slack: tuple[float, ...]
    unwritten: tuple[int, ...]
    elements: int

    @property
    def is_blank(self) -> bool:
        return sum(self.unwritten) == self.elements


@dataclass(frozen=True, slots=True)
class LaunchTiming:
    entry: str
    median_s: float
    layer: str | None = None
    flops: float | None = None


@dataclass(frozen=True, slots=True)
class Timing:
    median_s: float
    ci_s: tuple[float, ...]
    samples_s: tuple[float, ...] = field(repr=False)
    timer: Timer
    cache: CacheMode
    stop: StopReason
    calls_per_sample: int = 1
    launches: tuple[LaunchTiming, ...] = ()
    conditions: dict[str, int] = field(default_factory=dict)
    host_median_s: float = 0.0
    input_sets: int | None = None
    outside_median_s: float | None = None


@dataclass(frozen=True, slots=True)
class Lease:
    start: float
    end: float


@dataclass(frozen=True, slots=True)
class Side:
    name: str
    defines: dict[str, DefineValue]
    build: Build | None = None
    timing: Timing | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Versus:
    verdict: Verdict = Verdict.INCONCLUSIVE
    ratio: float | None = None
    ci: tuple[float, ...] = ()
    ratios: tuple[float, ...] = ()
    margin: float
    alpha: float
    family: int
    baseline: Side
    unchanged: bool = False
    stored: Sighting | None = None
    waiver: Waiver | None = None
    most_slowdown: float | None = None
    remedy: str = ""
    skipped: bool = False
    a_failure: str | None = None

    @property
    def is_paired(self) -> bool:
        """Whether A runs too."""
        return not self.skipped and self.a_failure is None


@dataclass(frozen=True, slots=True)
class Roofline:
    """The least time that the device's ceilings allow, over the median; and which ceiling that is."""

    share: float
    bound: Probe


@dataclass(frozen=True, slots=True)
class Origin:
    file: str
    entry: str

    def __str__(self) -> str:
        return f"{self.entry} in {self.file}" if self.file else self.entry


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
    job: str
    name: str
    case: str | None = None
    sizes: dict[str, int] = field(default_factory=dict)
    defines: dict[str, DefineValue] = field(default_factory=dict)
    flops: float | None = None
    bytes: float | None = None
    status: Status
    message: str = ""
    cause: Cause | None = None
    checked: bool = False
    check: Accuracy | None = None
    warnings: tuple[str, ...] = ()
    warning_causes: tuple[Cause, ...] = ()
    attempts: int = 1
    device: Device | None = None
    build: Build | None = None
    timing: Timing | None = None
    lease: Lease | None = None
    arrays: str | None = None
    versus: Versus | None = field(default=None, repr=False)
    absent: Model | None = None
    provenance: Provenance | None = field(default=None, repr=False)
    varied: tuple[str, ...] = field(default=(), repr=False)
    pool: str = ""
    host_files: tuple[File, ...] = field(default=(), repr=False)
    sketches: tuple[Sketch, ...] = field(default=(), repr=False)
    profile: Profile | None = field(default=None, repr=False)
    artifacts: tuple[File, ...] = field(default=(), repr=False)
    energy: Energy | None = None
    command: CommandEnd | None = None
    solution: Solution | None = None
    origins: tuple[Origin, ...] = field(default=(), repr=False)

    @property
    def ok(self) -> bool:
        return self.status == Status.OK

    @property
    def has_failed(self) -> bool:
        """A job that was cancelled has neither passed nor failed."""
        return self.status not in (Status.OK, Status.CANCELLED)

    @property
    def is_commands_own_failure(self) -> bool:
        """Whether it is a command that chose to exit with an error. A status above 128 means a signal."""
        return self.status == Status.CRASHED and bool(self.command and 0 < (self.command.exit_status or 0) <= 128)

    @property
    def is_only_built(self) -> bool:
        """A job that is interpreted or sanitized has no timing either, but it has had a lease."""
        return self.ok and not (self.timing or self.lease)

    def warning_for(self, code: Code) -> str | None:
        """Return the first with that code."""
        pairs = zip(self.warnings, self.warning_causes, strict=False)
        return next((text for text, cause in pairs if cause.code == code), None)

    @property
    def model(self) -> Model | None:
        """The model of device that it ran on, or was to."""
        return Model(self.device.backend, self.device.name) if self.device else self.absent

    @property
    def gflop_per_s(self) -> float | None:
        return self._billions_per_s(self.flops)

    @property
    def gb_per_s(self) -> float | None:
        return self._billions_per_s(self.bytes)

    @property
    def roofline(self) -> Roofline | None:
        """None until both probes have run on this model of device, and for a job that states no work."""
        device = self.device
        if not (device and device.peak_gflop_per_s and device.peak_gb_per_s and (self.gflop_per_s or self.gb_per_s)):
            return None
        arithmetic = Roofline((self.gflop_per_s or 0) / device.peak_gflop_per_s, Probe.ARITHMETIC)
        bandwidth = Roofline((self.gb_per_s or 0) / device.peak_gb_per_s, Probe.BANDWIDTH)
        return max(arithmetic, bandwidth, key=lambda each: each.share)

    def to_json(self) -> dict[str, Any]:
        """Return what `--json` prints for this result."""
        roofline = self.roofline and dataclasses.asdict(self.roofline)
        own = dataclasses.asdict(dataclasses.replace(self, versus=None, sketches=()))
        del own["versus"], own["sketches"]  # one is printed as a comparison, and the other is only for a search
        return {
            **own,
            "gflop_per_s": self.gflop_per_s,
            "gb_per_s": self.gb_per_s,
            "roofline": roofline,
        }

    def _billions_per_s(self, amount: float | None) -> float | None:
        return None if amount is None or self.timing is None else amount / self.timing.median_s / 1e9


def with_latest_peak_rates(results: Sequence[Result]) -> Iterator[Result]:
    """Give each of a run's results the latest ceilings of its device, since its probes may not have ended first."""
    by_end = sorted(results, key=lambda result: result.lease.end if result.lease else 0)
    latest = {result.device.model: result.device for result in by_end if result.device}
    for result in results:
        if (own := result.device) and ((last := latest[own.model]).peak_gflop_per_s or last.peak_gb_per_s):
            own = dataclasses.replace(own, peak_gflop_per_s=last.peak_gflop_per_s, peak_gb_per_s=last.peak_gb_per_s)
        yield result if own is result.device else dataclasses.replace(result, device=own)


def result_place(result: Result) -> str:
    """Name the model of device and the pool that it was for, or else the target. It is empty if there was neither."""
    if result.model:
        return describe_place(result.model, result.pool)
    return result.build.target if result.build else ""


def titles_of(results: Sequence[Result], *, every_define: bool = False) -> dict[str, str]:
    """Name each job by its sizes, by the defines that differ within its benchmark, and by its path if need be.

    One run of a search needs `every_define`, since a define that is searched may have one value in that run.
    """
    seen: dict[tuple[str, str], set[DefineValue]] = {}
    paths: dict[str, set[str]] = {}
    for result in results:
        if result.provenance:
            paths.setdefault(result.name, set()).add(result.provenance.path)
        for name, value in result.defines.items():
            seen.setdefault((result.name, name), set()).add(value)
    titles = {}
    for result in results:
        varying = {name: it for name, it in result.defines.items() if every_define or len(seen[result.name, name]) > 1}
        path = f"({result.provenance.path})" if result.provenance and len(paths[result.name]) > 1 else ""
        parts = result.name, result.case, describe_point(result.sizes | varying), path
        titles[result.job] = " ".join(filter(None, parts))
    return titles


def run_of_job(job_id: str) -> str:
    return job_id.rpartition("-")[0]


def job_position(job_id: str) -> tuple[int, ...]:
    """Return a key that sorts a run's jobs into the order they were submitted in."""
    return tuple(int(number) for number in job_id.rpartition("-")[2].split("."))
