"""The scheduler's state, as people ask about it."""

import dataclasses
import itertools

from kernelfarm.model.device import Device, DeviceState
from kernelfarm.model.overview import Pending, Stage, WorkerStatus
from kernelfarm.model.selector import preference
from kernelfarm_tracker.scheduler.core import Scheduler
from kernelfarm_tracker.scheduler.jobs import JobState
from kernelfarm_tracker.scheduler.registry import Worker


def devices(scheduler: Scheduler) -> list[Device]:
    found = []
    for worker, offer in scheduler.registry.slots():
        if worker.connected:
            busy = offer.device.state == DeviceState.IDLE and not scheduler.leases.holders.keys().isdisjoint(
                offer.units
            )
            device = scheduler.ceilings.of(offer.device)
            found.append(dataclasses.replace(device, state=DeviceState.BUSY) if busy else device)
    return sorted(found, key=lambda device: (device.server, preference(device)))


def workers(scheduler: Scheduler) -> list[WorkerStatus]:
    return [
        WorkerStatus(
            worker.info.name,
            worker.info.role,
            worker.connected,
            len(worker.phases),
            tuple(dict.fromkeys(toolchain.compiler for toolchain in worker.info.toolchains)),
            worker.info.problems,
        )
        for worker in sorted(scheduler.registry.workers.values(), key=lambda each: (each.info.role, each.info.name))
    ]


def pending(scheduler: Scheduler, limit: int, run: str | None = None) -> list[Pending]:
    """Describe the first unfinished jobs of one run, or of all."""
    runs = [state for name, state in scheduler.jobs.runs.items() if run in (None, name)]
    leased = (lease.state for lease in scheduler.leases.leases.values())
    running = (state for state in leased if state.stage and run in (None, state.run))
    waiting = (state for each in runs for state in each.unfinished.values() if state.stage != Stage.RUNNING)
    chosen = itertools.islice(itertools.chain(running, waiting), limit)
    return [
        Pending(state.id, state.job.title, state.stage, _reason(scheduler, state)) for state in chosen if state.stage
    ]


def _reason(scheduler: Scheduler, state: JobState) -> str:
    if state.lease:
        assert state.lease.draft.device
        worker = scheduler.leases.leases[state.lease.fence].worker
        return _phase(worker, state.lease.fence, state.lease.draft.device.id)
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
    build = next(scheduler.builds.in_flight[key] for key, product in state.products.items() if product is None)
    path = build.request.source.path
    if build.fence is not None:
        worker = scheduler.builds.leases[build.fence][0]
        return _phase(worker, build.fence, f"{path} on {worker.info.name}")
    if any(worker.connected for worker in scheduler.registry.compilers(*build.needs)):
        return f"waiting for a builder to be free for {path}"
    return f"waiting for a builder that compiles {path}" + ": start `kfarm builder`" * scheduler.registry.settled


def _why_queued(scheduler: Scheduler, state: JobState) -> str:
    slots = [slot for slot in scheduler.leases.slots_for(state) if slot.worker.connected]
    if not slots:
        return "waiting for its device's server to reconnect"
    offer, holders = slots[0].offer, scheduler.leases.holders
    wanted = offer.device.id if len(slots) == 1 else f"one of {len(slots)} {offer.device.name}"
    holder = next((holders[unit].state for unit in offer.units if unit in holders), None)
    return f"waiting for {wanted}" + (f", busy with run {holder.run}" if holder and holder.run != state.run else "")
