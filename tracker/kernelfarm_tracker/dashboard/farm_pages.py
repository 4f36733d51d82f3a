"""The pages that show the farm as it is now. None of them visits every queued job."""

import itertools
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from aiohttp import web

from kernelfarm.model.device import Device, DeviceState
from kernelfarm.model.overview import Pending, Stage, WorkerStatus
from kernelfarm_tracker.dashboard.health import Health, health_of
from kernelfarm_tracker.dashboard.layout import respond, slice_of
from kernelfarm_tracker.dashboard.run_lists import RunLists
from kernelfarm_tracker.dashboard.snapshot_cache import SnapshotCache
from kernelfarm_tracker.engine import Engine
from kernelfarm_tracker.run_filter import RunFilter
from kernelfarm_tracker.scheduler import views

_MOST_PENDING, _FURTHEST_PLACE, _MOST_LISTED = 100, 500, 12
_LATEST_RUNS = 6


class ModelSummary(NamedTuple):
    backend: str
    name: str
    states: dict[str, int]


class Progress(NamedTuple):
    run: str
    # That of one of its unfinished jobs.
    title: str
    user: str
    total: int
    left: int


@dataclass(frozen=True, slots=True)
class Fleet:
    # Withdrawn devices and disconnected workers come first.
    devices: list[Device]
    workers: list[WorkerStatus]
    models: list[ModelSummary]
    states: dict[str, int]
    drained: frozenset[str]
    health: Health
    # By a device's id: the job that holds its hardware, and the other devices that have that hardware too.
    uses: dict[str, views.DeviceUse]
    sharing: dict[str, list[str]]


@dataclass(frozen=True, slots=True)
class Queue:
    unfinished: int
    leased: int
    pending: list[Pending]
    by_user: list[tuple[str, int]]
    open_runs: int
    oldest_runs: list[Progress]


class FarmPages:
    def __init__(self, engine: Engine, lists: RunLists) -> None:
        self._engine = engine
        self._fleet, self._queue = SnapshotCache(self._snapshot_fleet), SnapshotCache(self._snapshot_queue)
        self._latest = SnapshotCache(lambda: lists.latest(_LATEST_RUNS, RunFilter()))
        self.routes = [
            web.get("/", self._overview),
            web.get("/devices", self._devices),
            web.get("/workers", self._workers),
            web.get("/queue", self._queue_page),
        ]

    async def _overview(self, request: web.Request) -> web.Response:
        seen = {"fleet": await self._fleet.get(), "queue": await self._queue.get(), "runs": await self._latest.get()}
        return respond(request, "overview.html", seen)

    async def _devices(self, request: web.Request) -> web.Response:
        fleet, state = await self._fleet.get(), request.query.get("state")
        devices = [each for each in fleet.devices if each.state == state] if state else fleet.devices
        if words := request.query.get("q", "").casefold().split():
            devices = [each for each in devices if _mentions(each, words)]
        values = {"page": slice_of(devices, request.query), "states": list(DeviceState), "fleet": fleet}
        return respond(request, "devices.html", values)

    async def _workers(self, request: web.Request) -> web.Response:
        fleet = await self._fleet.get()
        return respond(request, "workers.html", {"page": slice_of(fleet.workers, request.query), "fleet": fleet})

    async def _queue_page(self, request: web.Request) -> web.Response:
        return respond(request, "queue.html", {"queue": await self._queue.get()})

    async def _snapshot_fleet(self) -> Fleet:
        scheduler = self._engine.scheduler
        devices = sorted(views.devices(scheduler), key=lambda each: each.state != DeviceState.WITHDRAWN)
        workers = sorted(views.workers(scheduler), key=lambda each: (each.connected, not each.draining))
        by_model: dict[tuple[str, str], list[Device]] = {}
        for device in devices:
            by_model.setdefault((device.backend, device.name), []).append(device)
        models = [ModelSummary(*model, _states_of(own)) for model, own in sorted(by_model.items())]
        drained, hardware = scheduler.registry.drained, (views.device_uses(scheduler), views.shared_hardware(scheduler))
        return Fleet(
            devices, workers, models, _states_of(devices), drained, health_of(devices, workers, drained), *hardware
        )

    async def _snapshot_queue(self) -> Queue:
        scheduler = self._engine.scheduler
        by_user, runs = +scheduler.jobs.unfinished_by_user, scheduler.jobs.runs
        oldest = [
            Progress(run, first.job.title, first.owner.user, state.total, len(state.unfinished))
            for run, state in itertools.islice(runs.items(), _MOST_LISTED)
            for first in itertools.islice(state.unfinished.values(), 1)
        ]
        leased = len(scheduler.leases.leases)
        # Running jobs are listed first, so cap them at half, or on a large farm no waiting job would show.
        found = views.pending(
            scheduler, leased + _MOST_PENDING, places=views.QueuePositions(scheduler, _FURTHEST_PLACE)
        )
        running = [each for each in found if each.stage == Stage.RUNNING][: _MOST_PENDING // 2]
        pending = [*running, *(each for each in found if each.stage != Stage.RUNNING)][:_MOST_PENDING]
        return Queue(by_user.total(), leased, pending, by_user.most_common(_MOST_LISTED), len(runs), oldest)


def _states_of(devices: Iterable[Device]) -> dict[str, int]:
    counts = Counter(device.state for device in devices)
    return {state.value: counts[state] for state in DeviceState if counts[state]}


def _mentions(device: Device, words: Iterable[str]) -> bool:
    labels = (f"{name}={value}" for name, value in device.labels.items())
    described = " ".join((device.id, device.name, device.driver, *labels)).casefold()
    return all(word in described for word in words)
