"""Who may use a tracker, and how much. See proto/kernelfarm/v1/access.proto."""

from dataclasses import dataclass
from enum import StrEnum, auto

LOWEST_PRIORITY, HIGHEST_PRIORITY = -10, 10


class TokenRole(StrEnum):
    USER = auto()
    DEVICE = auto()
    BUILDER = auto()
    ADMIN = auto()


@dataclass(frozen=True, slots=True)
class Token:
    """All that is known of a token but its secret."""

    id: str
    role: TokenRole
    name: str
    created: float = 0.0
    expires: float | None = None
    revoked: bool = False

    def is_live(self, now: float) -> bool:
        return not self.revoked and (self.expires is None or now < self.expires)


@dataclass(frozen=True, slots=True)
class Quota:
    """None means the farm's own limit."""

    user: str
    devices: int | None = None
    jobs: int | None = None
    priority: int | None = None
