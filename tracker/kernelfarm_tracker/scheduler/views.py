"""Read-only views of the scheduler's state, for `kfarm status` and the dashboard."""

import dataclasses
import itertools
import math
from typing import NamedTuple

from kernelfarm.model.device import Device, DeviceState
from kernelfarm.model.environments import summary_of
from kernelfarm.model.overview import Pending, Stage, WorkerStatus
from kernelfarm.model.selector import preference
from kernelfarm_tracker.scheduler.core import Scheduler
from kernelfarm_tracker.scheduler.jobs import JobState
from kernelfarm_tracker.scheduler.ready_queues import Pool
from kernelfarm_tracker.scheduler.registry import Worker
from kernelfarm_tracker.scheduler.round_robin import round_robin

# Queue positions are counted only this far. More would hold the tracker up, and tell nobody much.
FURTHEST_PLACE = 20_000


class QueuePositions:
    """Each queued job's position. A queue's order is computed when it is first asked for, and then cached."""

    def __init__(self, scheduler: Scheduler, furthest: int) -> None:
        self._scheduler, self._furthest = scheduler, furthest
        self._by_pool: dict[Pool, dict[str, int]] = {}

    def of(self, state: JobState) -> int | None:
        """A prefetched job's position is within its device's batch, ahead of every job that is still queued."""
        leases, dispatcher = self._scheduler.leases, self._scheduler.dispatcher
        if state.lease:
            return list(leases.leases[state.lease.fence].batch.leases).index(state.lease.fence) or None
        if state.stage != Stage.QUEUED:
            return None
        if (pool := Pool.wanted_by(state)) not in self._by_pool:
            line = itertools.islice(dispatcher.in_start_order(pool), self._furthest)
            first = dispatcher.prefetcher.count(pool) + 1
            self._by_pool[pool] = {each.id: place for place, each in enumerate(line, first)}
        return self._by_pool[pool].get(state.id)


def devices(scheduler: Scheduler, group: str = "") -> list[Device]:
    found = []
    for worker, offer, _ in scheduler.registry.slots():
        if worker.connected and worker.info.group == group:
            device = scheduler.peak_rates.of(offer.device)
            if device.state == DeviceState.IDLE and worker.draining:
                device = dataclasses.replace(device, state=DeviceState.DRAINING)
            elif device.state == DeviceState.IDLE and not scheduler.leases.holders.keys().isdisjoint(offer.units):
                device = dataclasses.replace(device, state=DeviceState.BUSY)
            found.append(device)
    return sorted(found, key=lambda device: (device.server, preference(device)))


class DeviceUse(NamedTuple):
    run: str
    title: str
    user: str
    # The device that the job has leased. It may be another view of the same hardware.
    device: str


def device_uses(scheduler: Scheduler) -> dict[str, DeviceUse]:
    """Return the job that is running on each busy device's hardware, by the device's id."""
    holders, uses = scheduler.leases.holders, {}
    for _, offer, _ in scheduler.registry.slots():
        if batch := next((holders[unit] for unit in offer.units if unit in holders), None):
            state = batch.first.state
            leased = state.lease.partial_result.device if state.lease else state.offer and state.offer.device
            uses[offer.device.id] = DeviceUse(state.run, state.job.title, state.owner.user, (leased or offer.device).id)
    return uses


def shared_hardware(scheduler: Scheduler) -> dict[str, list[str]]:
    """Return, by each device's id, the other devices that take turns with it."""
    offers, by_unit = [each.offer for each in scheduler.registry.slots()], dict[str, list[str]]()
    for offer in offers:
        for unit in offer.units:
            by_unit.setdefault(unit, []).append(offer.device.id)
    return {
        it.device.id: sorted({each for unit in it.units for each in by_unit[unit]} - {it.device.id}) for it in offers
    }


def workers(scheduler: Scheduler, group: str = "") -> list[WorkerStatus]:
    return [
        WorkerStatus(
            worker.info.name,
            worker.info.role,
            worker.connected,
            len(worker.phases),
            tuple(dict.fromkeys(toolchain.compiler for toolchain in worker.info.toolchains)),
            worker.info.problems,
            worker.info.version,
            worker.info.sandbox,
            worker.draining,
            worker.withdrawn,
            tuple(map(summary_of, worker.info.environments)),
        )
        for worker in sorted(scheduler.registry.workers.values(), key=lambda each: (each.info.role, each.info.name))
        if worker.info.group == group
    ]


def pending(
    scheduler: Scheduler, limit: int, run: str | None = None, places: QueuePositions | None = None
) -> list[Pending]:
    """Describe some unfinished jobs of one run, or of all: those that are running, and the first of each run."""
    every = scheduler.jobs.runs
    runs = every.values() if run is None else [every[run]] if run in every else []
    leased = (lease.state for lease in scheduler.leases.leases.values())
    # On a large farm, the running jobs must not crowd all the waiting ones out of the list.
    running = [state for state in leased if state.stage and run in (None, state.run)]
    running = running[: max(limit - (sum(len(each.unfinished) for each in runs) - len(running)), (limit + 1) // 2)]
    unstarted = ((state for state in each.unfinished.values() if state.stage != Stage.RUNNING) for each in runs)
    waiting = list(itertools.islice(round_robin(unstarted), limit - len(running)))
    place_of = (places or QueuePositions(scheduler, FURTHEST_PLACE)).of
    waiting.sort(key=lambda state: place_of(state) or math.inf)

    def stage_of(state: JobState) -> Stage:
        """To its user, a prefetched job is still queued."""
        assert state.stage
        return Stage.QUEUED if state.lease and scheduler.leases.leases[state.lease.fence].is_prefetched else state.stage

    return [
        Pending(
            state.id, state.job.title, stage_of(state), _reason(scheduler, state), place_of(state), state.owner.user
        )
        for state in (*running, *waiting)
    ]


def _reason(scheduler: Scheduler, state: JobState) -> str:
    if state.lease:
        assert state.lease.partial_result.device
        worker = scheduler.leases.leases[state.lease.fence].worker
        return _phase(worker, state.lease.fence, state.lease.partial_result.device.id)
    if state.stage == Stage.BUILDING:
        return _why_unbuilt(scheduler, state)
    if state.stage == Stage.QUEUED:
        return _why_queued(scheduler, state)
    if state.binding:
        return f"waiting for a server with {state.binding.model} to come back"
    if not scheduler.registry.settled:
        return "waiting for the farm's workers to start"
    selector = state.job.placement.selector
    return f"waiting for a device that matches '{selector}'" if selector else "waiting for a device that can run it"


def _phase(worker: Worker, fence: int, place: str) -> str:
    return f"{place}: {worker.phases[fence]}" if worker.connected else f"waiting for {worker.info.name} to reconnect"


def _why_unbuilt(scheduler: Scheduler, state: JobState) -> str:
    key = next(key for key, product in state.products.items() if product is None)
    build = scheduler.builds.in_flight[key, state.owner.group]
    path = build.request.source.path
    if build.fence is not None:
        worker = scheduler.builds.leases[build.fence][0]
        return _phase(worker, build.fence, f"{path} on {worker.info.name}")
    able = scheduler.registry.compilers(build.needs)
    if any(worker.accepts for worker in able):
        return f"waiting for a builder to be free for {path}"
    if drained := next((worker.info.name for worker in able if worker.drained), None):
        return f"waiting for {drained} to compile {path}, but it is drained: `kfarm undrain {drained}` puts it back"
    if away := next((worker.info.name for worker in able if not worker.connected), None):
        return f"waiting for {away} to reconnect, and compile {path}"
    remedy = ": start `kfarm builder`" if scheduler.registry.settled else ""
    return f"waiting for a builder that compiles {path}{remedy}"


def _why_queued(scheduler: Scheduler, state: JobState) -> str:
    leases, every = scheduler.leases, scheduler.dispatcher.queues.slots_for(state)
    if (quota := leases.full_quota(state.owner.user, state.job.devices)) is not None:
        return f"waiting because {state.owner.user} may hold {quota} of the devices at once"
    if not (slots := [slot for slot in every if slot.worker.accepts]):
        if drained := next((slot.worker.info.name for slot in every if slot.worker.drained), None):
            return f"waiting for {drained}, but it is drained: `kfarm undrain {drained}` puts it back"
        draining = any(slot.worker.draining for slot in every)
        return (
            "waiting for another server, since its device's is draining"
            if draining
            else "waiting for its device's server to reconnect"
        )
    offer = slots[0].offer
    wanted = offer.device.id if len(slots) == 1 else f"one of {len(slots)} {offer.device.name}"
    if state.job.devices > 1:
        return f"waiting for {state.job.devices} {offer.device.name} of one server to be free at once"
    holder = next((leases.holders[unit].first.state for unit in offer.units if unit in leases.holders), None)
    if holder is None or holder.run == state.run:
        return f"waiting for {wanted}"
    outranked = f", of priority {holder.owner.priority}" if holder.owner.priority > state.owner.priority else ""
    return f"waiting for {wanted}, busy with run {holder.run}{outranked}"
