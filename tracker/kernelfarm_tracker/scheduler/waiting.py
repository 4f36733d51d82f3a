"""Jobs that wait for a device to exist."""

import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field

from kernelfarm_tracker.scheduler.jobs import JobState


@dataclass(slots=True)
class _Group:
    jobs: dict[str, JobState] = field(default_factory=dict)
    # The earliest time at which a job stops waiting, and the earliest that was still ahead when its job was added.
    earliest: float = math.inf
    deadline: float = math.inf


class WaitingRoom:
    """Jobs with the same placement are grouped, so that a server's arrival costs one check for each group."""

    def __init__(self) -> None:
        self._groups: dict[Hashable, _Group] = {}

    def add(self, state: JobState, now: float) -> None:
        group = self._groups.setdefault(_group_key(state), _Group())
        group.jobs[state.id] = state
        group.earliest = min(group.earliest, state.wait_deadline)
        if now < state.wait_deadline:
            group.deadline = min(group.deadline, state.wait_deadline)

    def remove(self, state: JobState) -> None:
        if self._groups and (group := self._groups.get(_group_key(state))):
            group.jobs.pop(state.id, None)

    def release(self, now: float, has_news: Callable[[JobState, bool], bool]) -> Iterator[JobState]:
        """Remove and return the jobs to place again. `has_news` gets a job of each group, and whether any timed out."""
        released: list[JobState] = []
        for wish, group in list(self._groups.items()):
            first = next(iter(group.jobs.values()), None)
            if first is None or now >= group.deadline or has_news(first, now >= group.earliest):
                released += self._groups.pop(wish).jobs.values()
        return iter(sorted(released, key=lambda state: state.order))


def _group_key(state: JobState) -> Hashable:
    return state.job.placement.required, state.binding, *state.wanted
