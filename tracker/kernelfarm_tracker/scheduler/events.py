"""What can happen to the scheduler."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from kernelfarm.model.job import Job
from kernelfarm.model.tasks import Outcome, Product, WorkerInfo
from kernelfarm_tracker.scheduler.records import Ceiling, JobRecord, Owner


@dataclass(frozen=True, slots=True)
class Restored:
    """The unfinished jobs of the tracker's last life, in queue order, and each run's job count."""

    records: Sequence[JobRecord]
    totals: Mapping[str, int]
    ceilings: Sequence[Ceiling] = ()


@dataclass(frozen=True, slots=True)
class Submitted:
    run: str
    jobs: Sequence[Job]
    owner: Owner = Owner()


@dataclass(frozen=True, slots=True)
class QuotasSet:
    """How many devices a user may hold at once."""

    usual: int | None
    by_user: Mapping[str, int]


@dataclass(frozen=True, slots=True)
class DrainsSet:
    """The names of the workers that are to get nothing new."""

    names: frozenset[str]


@dataclass(frozen=True, slots=True)
class Cancelled:
    run: str
    message: str


@dataclass(frozen=True, slots=True)
class CacheAnswered:
    """The reply to LookUp: what each compiler has made of that key."""

    key: str
    products: Sequence[Product]


@dataclass(frozen=True, slots=True)
class WorkerJoined:
    info: WorkerInfo
    held: frozenset[int] = frozenset()


@dataclass(frozen=True, slots=True)
class WorkerChanged:
    """A device's state has changed, or it has begun to drain."""

    info: WorkerInfo


@dataclass(frozen=True, slots=True)
class WorkerReported:
    worker: str
    outcomes: Sequence[Outcome] = ()
    phases: Mapping[int, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class WorkerDisconnected:
    """Its stream broke. It may come back."""

    worker: str


@dataclass(frozen=True, slots=True)
class WorkerLeft:
    """It said goodbye, or its token has ended."""

    worker: str


@dataclass(frozen=True, slots=True)
class Tick:
    """Time has passed."""


Event: TypeAlias = (
    Restored
    | Submitted
    | QuotasSet
    | DrainsSet
    | Cancelled
    | CacheAnswered
    | WorkerJoined
    | WorkerChanged
    | WorkerReported
    | WorkerDisconnected
    | WorkerLeft
    | Tick
)
