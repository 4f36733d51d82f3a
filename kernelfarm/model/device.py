"""A device, as one back end of one server sees it. See proto/kernelfarm/v1/result.proto."""

from dataclasses import dataclass, field
from enum import StrEnum, auto


class DeviceKind(StrEnum):
    CPU = auto()
    GPU = auto()
    SIMULATOR = auto()


class DeviceState(StrEnum):
    IDLE = auto()
    BUSY = auto()
    WITHDRAWN = auto()
    DRAINING = auto()


@dataclass(frozen=True, slots=True, kw_only=True)
class Device:
    id: str
    server: str = ""
    backend: str
    name: str
    driver: str
    target: str
    kind: DeviceKind
    physical: str = ""
    labels: dict[str, str] = field(default_factory=dict)
    compute_units: int = 1
    memory_bytes: int = 0
    max_buffer_bytes: int = 0
    state: DeviceState = DeviceState.IDLE
    problem: str | None = None
    peak_gflop_per_s: float | None = None
    peak_gb_per_s: float | None = None
    sandbox: str = ""
    sanitizer: str = ""
    profiler: str = ""

    @property
    def model(self) -> tuple[str, str, str]:
        """Devices of one back end, name and driver share their peak rates."""
        return self.backend, self.name, self.driver

    @property
    def local_id(self) -> str:
        """The id without the server's name."""
        return self.id.rpartition("/")[2]

    @property
    def index(self) -> int:
        """The device's position in its back end's list."""
        return int(self.id.rpartition(":")[2])
