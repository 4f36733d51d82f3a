"""Why a job takes as long as it does. See Profile in proto/kernelfarm/v1/result.proto."""

from dataclasses import dataclass, field
from enum import StrEnum, auto

from kernelfarm.model.resources import OccupancyLimit, Resources

MOST_ADVICE, MOST_LINES = 3, 5
# At this share of a ceiling, that ceiling is what bounds a kernel. Nsight Compute draws the line in the same place.
NEAR_CEILING = 0.6


class Bound(StrEnum):
    BANDWIDTH = auto()
    ARITHMETIC = auto()
    LATENCY = auto()
    UNKNOWN = auto()


@dataclass(frozen=True, slots=True)
class Advice:
    topic: str
    text: str
    place: str | None = None
    gain: float = 0.0


@dataclass(frozen=True, slots=True)
class LaunchProfile:
    entry: str
    share: float | None = None
    blocks: int | None = None
    resources: Resources = Resources()


@dataclass(frozen=True, slots=True)
class HotLine:
    place: str
    share: float


@dataclass(frozen=True, slots=True)
class Remark:
    place: str
    vectorised: bool
    text: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Profile:
    bound: Bound = Bound.UNKNOWN
    reason: str = ""
    tool: str = ""
    advice: tuple[Advice, ...] = ()
    launches: tuple[LaunchProfile, ...] = ()
    lines: tuple[HotLine, ...] = ()
    metrics: dict[str, float] = field(default_factory=dict)
    occupancy: float | None = None
    occupancy_limit: OccupancyLimit | None = None
    remarks: tuple[Remark, ...] = ()
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Energy:
    joules: float
    watts: float
    meter: str
