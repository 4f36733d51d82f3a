"""The workers, their devices and their compilers."""

import dataclasses
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from kernelfarm.model.device import DeviceState
from kernelfarm.model.selector import Selector, preference
from kernelfarm.model.tasks import Offer, WorkerInfo


@dataclass(slots=True, eq=False)
class Worker:
    info: WorkerInfo
    heard: float
    # The name that it first asked for, and when.
    wanted_name: str
    joined: float
    connected: bool = True
    # What each task that it holds is doing, by fence.
    phases: dict[int, str] = field(default_factory=dict)
    builds: int = 0
    # By an admin.
    drained: bool = False

    @property
    def instance(self) -> str:
        return self.info.instance

    @property
    def draining(self) -> bool:
        return self.drained or self.info.draining

    @property
    def accepts(self) -> bool:
        return self.connected and not self.draining


class Slot(NamedTuple):
    worker: Worker
    offer: Offer


class Registry:
    """A worker stays here for a while after its stream breaks."""

    def __init__(self) -> None:
        self.workers: dict[str, Worker] = {}
        # Whether workers that were already running have had time to register.
        self.settled = False
        self.changes = 0
        self.drained = frozenset[str]()
        self._matches: dict[tuple[str, tuple[str, ...]], list[Slot]] = {}
        self._compilers: dict[tuple[str, str], dict[Worker, set[str]]] = {}

    def namesake(self, info: WorkerInfo) -> Worker | None:
        return next(
            (
                worker
                for worker in self.workers.values()
                if (worker.info.name, worker.info.role) == (info.name, info.role) and worker.instance != info.instance
            ),
            None,
        )

    def register(self, info: WorkerInfo, now: float) -> Worker:
        """Add a worker under a name of its own, or update it."""
        names = itertools.chain([info.name], (f"{info.name}-{number}" for number in itertools.count(2)))
        name = next(name for name in names if not self.namesake(dataclasses.replace(info, name=name)))
        offers = [
            dataclasses.replace(
                offer,
                device=dataclasses.replace(
                    offer.device, id=f"{name}/{offer.device.local_id}", server=name, sandbox=info.sandbox
                ),
            )
            for offer in info.offers
        ]
        worker = self.workers.setdefault(info.instance, Worker(info, now, info.name, now))
        worker.info = dataclasses.replace(info, name=name, offers=tuple(offers))
        worker.heard, worker.connected, worker.drained = now, True, name in self.drained
        self._forget_answers()
        return worker

    def set_drained(self, names: frozenset[str]) -> None:
        self.drained = names
        for worker in self.workers.values():
            worker.drained = worker.info.name in names

    def remove(self, worker: Worker) -> None:
        del self.workers[worker.instance]
        self._forget_answers()

    def heir_of(self, gone: Worker) -> Worker | None:
        """Return the process that replaced this one while its dead stream still seemed to be open."""
        heirs = (each for each in self.workers.values() if each.connected and each.joined >= gone.heard)
        return next(
            (each for each in heirs if (each.wanted_name, each.info.role) == (gone.info.name, gone.info.role)), None
        )

    def slots(self) -> Iterator[Slot]:
        return (Slot(worker, offer) for worker in self.workers.values() for offer in worker.info.offers)

    def matching(self, selector_text: str, backends: tuple[str, ...]) -> list[Slot]:
        """Return the usable devices that a job could run on, best first."""
        key = selector_text, backends
        if key not in self._matches:
            if len(self._matches) > 4096:  # selectors are users' text, and there is no end to them
                self._matches.clear()
            selector = Selector.parse(selector_text)
            usable = [slot for slot in self.slots() if slot.offer.device.state != DeviceState.WITHDRAWN]
            found = [slot for slot in usable if slot.offer.device.backend in backends]
            self._matches[key] = sorted(
                (slot for slot in found if selector.matches(slot.offer.device)),
                key=lambda slot: preference(slot.offer.device),
            )
        return self._matches[key]

    def compilers(self, language: str, machine: str) -> dict[Worker, set[str]]:
        """Return the workers that can make such a build, and the compilers that they would use."""
        key = language, machine
        if key not in self._compilers:
            self._compilers[key] = {
                worker: compilers
                for worker in self.workers.values()
                if (compilers := {each.compiler for each in worker.info.toolchains if each.builds(*key)})
            }
        return self._compilers[key]

    def _forget_answers(self) -> None:
        self.changes += 1
        self._matches.clear()
        self._compilers.clear()
