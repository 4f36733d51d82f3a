"""What a kernel takes of a compute unit. See Resources in proto/kernelfarm/v1/result.proto."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum, auto


class OccupancyLimit(StrEnum):
    REGISTERS = auto()
    SHARED_MEMORY = auto()
    BLOCK_SIZE = auto()
    GRID = auto()
    THREADS = auto()


@dataclass(frozen=True, slots=True)
class Resources:
    shared_bytes: int | None = None
    registers: int | None = None
    spilled_bytes: int | None = None
    occupancy: float | None = None
    occupancy_limit: OccupancyLimit | None = None

    @staticmethod
    def worst(uses: Iterable["Resources"]) -> "Resources":
        """Return the most of each that any launch uses, and the lowest occupancy."""
        every = list(uses)

        def most(name: str) -> int | None:
            return max((amount for each in every if (amount := getattr(each, name)) is not None), default=None)

        known = (each for each in every if each.occupancy is not None)
        lowest = min(known, key=lambda each: each.occupancy or 0, default=Resources())
        amounts = most("shared_bytes"), most("registers"), most("spilled_bytes")
        return Resources(*amounts, lowest.occupancy, lowest.occupancy_limit)
