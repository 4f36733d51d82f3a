"""The workers, their devices and their compilers."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from kernelfarm.model.device import DeviceState
from kernelfarm.model.environments import Wish, choose
from kernelfarm.model.selector import Selector
from kernelfarm.model.tasks import BUILDER, Offer, WorkerInfo
from kernelfarm_tracker.scheduler.saved_state import Binding


@dataclass(slots=True, eq=False)
class Worker:
    info: WorkerInfo
    heard: float
    # The name that the worker asked for, before any suffix, and when it joined.
    wanted_name: str
    joined: float
    connected: bool = True
    # What each of the worker's tasks is doing, by fence.
    phases: dict[int, str] = field(default_factory=dict)
    builds: int = 0
    # Whether an admin has drained the worker. info.draining is the worker's own wish.
    drained: bool = False
    # By device, the time of its quickest twin, as last sent on the worker's stream.
    told_of_twins: dict[str, float | None] = field(default_factory=dict)

    @property
    def instance(self) -> str:
        return self.info.instance

    @property
    def draining(self) -> bool:
        return self.drained or self.info.draining

    @property
    def withdrawn(self) -> str | None:
        """Why some of its devices or compilers get no work."""
        reasons = self.info.problems.values() if self.info.role == BUILDER else ()
        return next(filter(None, (*reasons, *(offer.device.problem for offer in self.info.offers))), None)

    def serves_as(self, server: str) -> bool:
        return self.info.name == server and self.info.role != BUILDER and not self.draining

    def grants(self, wishes: Iterable[Wish]) -> bool:
        return all(choose(self.info.environments, wish) for wish in wishes)

    @property
    def accepts(self) -> bool:
        return self.connected and not self.draining


# What a job asks of an environment, on each back end where it asks anything.
Wishes: TypeAlias = tuple[tuple[str, Wish], ...]


class Needs(NamedTuple):
    """What a worker must have in order to make a build."""

    language: str
    machine: str
    group: str
    # For Python: an environment in place of a toolchain, and perhaps on one device server.
    wish: Wish | None = None
    server: str = ""


class Slot(NamedTuple):
    worker: Worker
    offer: Offer
    # For a job that holds several of one server's devices at once: the rest of them.
    others: tuple[Offer, ...] = ()

    @property
    def units(self) -> tuple[str, ...]:
        return self.offer.units + tuple(unit for each in self.others for unit in each.units)


class Registry:
    """A worker stays registered for a while after its stream breaks, since it may reconnect."""

    def __init__(self) -> None:
        self.workers: dict[str, Worker] = {}
        # Whether workers that were already running have had time to register.
        self.settled = False
        self.changes = 0
        self.drained = frozenset[str]()
        self._by_name: dict[tuple[str, str, str], Worker] = {}
        # These answers are cached until the registry changes. Users can write any number of selectors, hence a bound.
        cached = functools.lru_cache(4096)
        self.matching, self.by_model = cached(self._matching), cached(self._by_model)
        self.compilers, self.compiler_names = cached(self._compilers), cached(self._compiler_names)

    def namesake(self, info: WorkerInfo, name: str | None = None) -> Worker | None:
        found = self._by_name.get((name or info.name, info.role, info.group))
        return found if found and found.instance != info.instance else None

    def register(self, info: WorkerInfo, now: float) -> Worker:
        """Add or update a worker. If another has its name, it gets a numbered suffix."""
        names = itertools.chain([info.name], (f"{info.name}-{number}" for number in itertools.count(2)))
        name = next(name for name in names if not self.namesake(info, name))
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
        self._unname(worker)
        worker.info = dataclasses.replace(info, name=name, offers=tuple(offers))
        self._by_name[name, info.role, info.group] = worker
        worker.heard, worker.connected, worker.drained = now, True, name in self.drained
        self._forget_answers()
        return worker

    def set_drained(self, names: frozenset[str]) -> None:
        self.drained = names
        for worker in self.workers.values():
            worker.drained = worker.info.name in names
        self._forget_answers()

    def remove(self, worker: Worker) -> None:
        del self.workers[worker.instance]
        self._unname(worker)
        self._forget_answers()

    def restarted_as(self, gone: Worker) -> Worker | None:
        """Return the restarted process of `gone`, which got a suffix because the dead stream still seemed open."""
        successors = (each for each in self.workers.values() if each.connected and each.joined >= gone.heard)
        wanted = gone.info.name, gone.info.role, gone.info.group
        return next((it for it in successors if (it.wanted_name, it.info.role, it.info.group) == wanted), None)

    def slots(self) -> Iterator[Slot]:
        return (Slot(worker, offer) for worker in self.workers.values() for offer in worker.info.offers)

    def _matching(
        self, selector_text: str, backends: tuple[str, ...], group: str, wishes: Wishes, devices: int = 1
    ) -> list[Slot]:
        """Return the usable devices that a job could run on, best first. It needs that many alike on one server."""
        selector = Selector.parse(selector_text)
        own = (slot for slot in self.slots() if slot.worker.info.group == group)
        usable = (slot for slot in own if slot.offer.device.state != DeviceState.WITHDRAWN)
        found = (it for it in usable if it.offer.device.backend in backends and selector.matches(it.offer.device))
        if wishes:
            found = (it for it in found if it.worker.grants(own for on, own in wishes if on == it.offer.device.backend))
        ranked = sorted(found, key=lambda slot: selector.preference(slot.offer.device))
        return ranked if devices == 1 else [slot for own in _gangs_in(ranked) if len(own) >= devices for slot in own]

    def _by_model(
        self, selector_text: str, backends: tuple[str, ...], group: str, wishes: Wishes, devices: int = 1
    ) -> dict[Binding, list[Slot]]:
        """Return the devices of matching() by model, with the best device's model first."""
        models: dict[Binding, list[Slot]] = {}
        for slot in self.matching(selector_text, backends, group, wishes, devices):
            models.setdefault(Binding(slot.offer.device.backend, slot.offer.device.name), []).append(slot)
        return models

    def _compilers(self, needs: Needs) -> dict[Worker, set[str]]:
        """Return the workers that can make such a build, and the compilers that they would use."""
        workers = [worker for worker in self.workers.values() if worker.info.group == needs.group]
        if needs.wish:
            there = (it for it in workers if not needs.server or (it.serves_as(needs.server)))
            return {worker: set() for worker in there if worker.info.build_slots and worker.grants([needs.wish])}
        return {
            worker: compilers
            for worker in workers
            if (compilers := {it.compiler for it in worker.info.toolchains if it.builds(needs.language, needs.machine)})
        }

    def _compiler_names(self, needs: Needs) -> set[str]:
        return set().union(*self.compilers(needs).values())

    def _unname(self, worker: Worker) -> None:
        if self._by_name.get(key := (worker.info.name, worker.info.role, worker.info.group)) is worker:
            del self._by_name[key]

    def _forget_answers(self) -> None:
        self.changes += 1
        for cache in (self.matching, self.by_model, self.compilers, self.compiler_names):
            cache.cache_clear()


def _gangs_in(slots: Iterable[Slot]) -> Iterable[list[Slot]]:
    """Group the devices that one job could hold together: whole cards, of one server and one model."""
    gangs: dict[object, dict[str, Slot]] = {}
    for slot in (each for each in slots if len(each.offer.units) == 1):
        device = slot.offer.device
        gangs.setdefault((slot.worker, device.model, device.target), {}).setdefault(slot.offer.units[0], slot)
    return (list(each.values()) for each in gangs.values())
