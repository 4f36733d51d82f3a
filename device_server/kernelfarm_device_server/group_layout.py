"""Where a group of short jobs is in the exchange, and how far the runner has got with it."""

import itertools
import mmap
import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from kernelfarm.model.dtypes import round_up
from kernelfarm.model.job import Job
from kernelfarm_device_server.exchange import FAULT_BYTES, GuardedSpan, Layout
from kernelfarm_device_server.phases import Phase

# Neither child begins another job after this long, so that results, builds and cancellations don't wait.
GROUP_S = 0.05
MOST_BUFFERS = 16
_PHASES = tuple(Phase)
_PLACE, _SPAN = struct.Struct("<II"), struct.Struct("<4Q")


@dataclass(frozen=True, slots=True)
class Berth:
    """A job's three sets of images: for its first launch, for after its samples, and for its fresh inputs."""

    FIRST: ClassVar[int] = 0
    SAMPLED: ClassVar[int] = 1
    FRESH: ClassVar[int] = 2

    start: int
    layout: Layout

    @property
    def end(self) -> int:
        return round_up(self.start + 3 * self.layout.size_bytes, mmap.PAGESIZE)

    def part(self, number: int) -> slice:
        return slice(self.start + number * self.layout.size_bytes, self.start + (number + 1) * self.layout.size_bytes)


def berths_of(jobs: Iterable[Job]) -> Iterator[Berth]:
    start = mmap.PAGESIZE
    for job in jobs:
        yield (berth := Berth(start, Layout(job.buffers, 0)))
        start = berth.end


class Whereabouts(NamedTuple):
    """What the server reads after the runner has died. A kernel may have written anything there."""

    job: int
    phase: Phase
    spans: list[GuardedSpan]

    @staticmethod
    def read(page: bytes, jobs: int) -> "Whereabouts":
        job, phase = _PLACE.unpack_from(page, FAULT_BYTES)
        spans = _SPAN.iter_unpack(page[FAULT_BYTES + _PLACE.size :][: MOST_BUFFERS * _SPAN.size])
        return Whereabouts(
            min(job, jobs - 1), _PHASES[min(phase, len(_PHASES) - 1)], list(itertools.starmap(GuardedSpan, spans))
        )


def note_place(page: mmap.mmap, job: int, phase: Phase) -> None:
    _PLACE.pack_into(page, FAULT_BYTES, job, _PHASES.index(phase))


def note_spans(page: mmap.mmap, spans: Sequence[GuardedSpan | None]) -> None:
    for number, span in enumerate(spans):
        _SPAN.pack_into(page, FAULT_BYTES + _PLACE.size + number * _SPAN.size, *(span or (0, 0, 0, 0)))
