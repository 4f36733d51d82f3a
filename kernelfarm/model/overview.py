"""What the farm is doing now. See proto/kernelfarm/v1/farm.proto."""

from dataclasses import dataclass, field
from enum import StrEnum, auto

from kernelfarm.model.access import Quota


class Stage(StrEnum):
    PLACING = auto()
    BUILDING = auto()
    QUEUED = auto()
    RUNNING = auto()


@dataclass(frozen=True, slots=True)
class Pending:
    job: str
    title: str
    stage: Stage
    reason: str
    place: int | None = None
    user: str = ""


@dataclass(frozen=True, slots=True)
class EnvironmentSummary:
    name: str
    python: str
    packages: dict[str, str]

    def __str__(self) -> str:
        return ", ".join([f"Python {self.python}", *(f"{name} {version}" for name, version in self.packages.items())])


@dataclass(frozen=True, slots=True)
class WorkerStatus:
    name: str
    role: str
    connected: bool
    tasks: int
    compilers: tuple[str, ...]
    problems: dict[str, str]
    version: str = ""
    sandbox: str = ""
    draining: bool = False
    withdrawn: str | None = None
    environments: tuple[EnvironmentSummary, ...] = ()


@dataclass(frozen=True, slots=True)
class Missing:
    name: str
    title: str
    accepted: bool = False
    remedy: str = ""


@dataclass(frozen=True, slots=True, order=True)
class CommitOrder:
    time: int
    depth: int


@dataclass(frozen=True, slots=True)
class Context:
    kind: str = "run"
    commit: str | None = None
    branch: str | None = None
    dirty: bool = False
    labels: dict[str, str] = field(default_factory=dict)
    a: str | None = None
    b: str | None = None
    added: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    missing: tuple[Missing, ...] = ()
    a_commit: str | None = None
    order: CommitOrder | None = None
    notes: tuple[str, ...] = ()
    a_jobs: int = 0
    resumes: tuple[str, ...] = ()
    study: str = ""

    @property
    def users_labels(self) -> dict[str, str]:
        """The labels, less those by which a search or an evaluation finds its earlier runs."""
        return {name: value for name, value in self.labels.items() if not name.startswith(("tune.", "eval."))}

    @property
    def not_missing(self) -> list[str]:
        """The titles of the jobs that only A has, and that don't fail the run."""
        refused = {each.title for each in self.unaccepted}
        titles = dict.fromkeys((*self.removed, *(each.title for each in self.missing)))
        return [title for title in titles if title not in refused]

    @property
    def unaccepted(self) -> list[Missing]:
        return [each for each in self.missing if not each.accepted]


@dataclass(frozen=True, slots=True)
class RunSummary:
    run: str
    title: str
    submitted: float
    total: int
    finished: int
    failed: int
    user: str = ""
    priority: int = 0
    context: Context = Context()
    url: str | None = None
    cancelled: int = 0

    @property
    def id(self) -> str:
        """The run's id, under the name that the client's Run gives it."""
        return self.run


@dataclass(frozen=True, slots=True)
class FarmStatus:
    version: str
    workers: tuple[WorkerStatus, ...]
    unfinished: int
    pending: tuple[Pending, ...]
    runs: tuple[RunSummary, ...]
    limits: dict[str, int] = field(default_factory=dict)
    quotas: tuple[Quota, ...] = ()
    drained: tuple[str, ...] = ()
