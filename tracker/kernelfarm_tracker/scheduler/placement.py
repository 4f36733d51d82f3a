"""Which back end and model a job binds to."""

import itertools
from collections.abc import Iterable, Sequence

from kernelfarm.model.backends import REGISTRY
from kernelfarm.model.device import Device
from kernelfarm.model.environments import Wish, explain_lack
from kernelfarm.model.environments import choose as choose_environment
from kernelfarm.model.job import Job, Model
from kernelfarm.model.selector import SANITIZER, Selector
from kernelfarm.model.tasks import Offer
from kernelfarm_tracker.scheduler.jobs import JobState
from kernelfarm_tracker.scheduler.registry import Registry, Slot, Worker
from kernelfarm_tracker.scheduler.saved_state import Binding

_MOST_LISTED, _MOST_EXPLAINED = 12, 200


def candidates(registry: Registry, state: JobState) -> list[Slot]:
    wanted = state.wanted
    return registry.by_model(*wanted).get(state.binding, []) if state.binding else registry.matching(*wanted)


def best_offer(registry: Registry, state: JobState) -> Offer | None:
    """A server that is draining may never take the job, so it counts only if there is no other."""
    slots = candidates(registry, state)
    ranked = itertools.chain((it for it in slots if it.worker.accepts), (it for it in slots if it.worker.connected))
    return next((slot.offer for slot in ranked), None)


def choose(registry: Registry, state: JobState) -> list[Binding]:
    """Return each model that an unbound job is to run on, or an empty list if that can't be decided yet."""
    required = [Binding(model.backend, model.name) for model in state.job.placement.required]
    if not Selector.parse(state.job.placement.selector).every_model:
        best = None if required else best_offer(registry, state)
        return [Binding(best.device.backend, best.device.name)] if best else list(dict.fromkeys(required))
    models = registry.by_model(*state.wanted)
    # Wait while a model's servers are all reconnecting, or "all" would silently leave that model out.
    complete = registry.settled and all(any(slot.worker.connected for slot in slots) for slots in models.values())
    return list(dict.fromkeys([*models, *required])) if complete else []


def can_go_on(registry: Registry, state: JobState) -> bool:
    return bool(best_offer(registry, state) if state.binding else choose(registry, state))


def is_hopeless(registry: Registry, state: JobState) -> bool:
    return registry.settled and not candidates(registry, state)


def explain_no_device(registry: Registry, state: JobState) -> str:
    selector = state.job.placement.selector
    unfit = registry.matching(selector, state.job.backends, state.owner.group, (), state.job.devices)
    unfit = unfit if state.wishes else []
    if unfit := [it for it in unfit if state.binding in (None, (it.offer.device.backend, it.offer.device.name))]:
        asked = ((it.worker, wish) for it in unfit for on, wish in state.wishes if on == it.offer.device.backend)
        return explain_no_environment(asked)
    devices = [slot.offer.device for slot in registry.slots() if slot.worker.info.group == state.owner.group]
    matching = [device for device in devices if Selector.parse(selector).matches(device)]
    if state.binding and Model(*state.binding) in state.job.placement.required:
        lack = "is absent" if state.binding.backend in state.job.backends else "has no source in this job"
        problem = f"the required device, {Model(*state.binding)}, {lack}. To do without it, name others with --on"
    elif state.binding:
        problem = f"the last {state.binding.backend} device of the model '{state.binding.model}' left the farm"
    elif lack := _lack_of_sanitizer(state.job, devices):
        problem = lack
    elif selector and not matching:
        problem = f"no device matches '{selector}'"
    elif state.job.devices > 1:
        problem = f"no server has {state.job.devices} GPUs of one model" + (
            f" that match '{selector}'" if selector else ""
        )
    else:
        subject = f"no device that matches '{selector}'" if selector else "no device"
        problem = f"{subject} can run this job, which has sources for {', '.join(state.job.backends)}"
    if not devices:
        return f"{problem}. The farm has no devices: start `kfarm device-server`, or pass --wait-for-device."
    return f"{problem}. The farm has: {_list(devices)}."


def _lack_of_sanitizer(job: Job, devices: Sequence[Device]) -> str:
    """Say so if there are devices for the job, and only a sanitizer is missing."""
    asked = Selector.parse(job.placement.selector)
    rest = Selector(tuple(term for term in asked.terms if term != SANITIZER), asked.every_model)
    backends = {each.backend for each in devices if rest.matches(each)}.union(rest.terms).intersection(job.backends)
    if rest == asked or not backends or any(each.backend in backends and asked.matches(each) for each in devices):
        return ""
    remedies = ((name, REGISTRY[name].sanitizer_remedy) for name in sorted(backends))
    needs = (
        f"on {name} needs {remedy}, on its device server" if remedy else f"isn't offered on {name}"
        for name, remedy in remedies
    )
    return f"nothing was checked, since --sanitize {', and '.join(needs)}"


def explain_no_environment(asked: Iterable[tuple[Worker, Wish]]) -> str:
    """Workers that lack the same are named once."""
    lacks: dict[str, str] = {}
    for worker, wish in itertools.islice(asked, _MOST_EXPLAINED):
        if not choose_environment(worker.info.environments, wish):
            lacks.setdefault(explain_lack(worker.info.environments, wish), worker.info.name)
    found = "".join(f" The worker '{name}' has {lack}." for lack, name in list(lacks.items())[:_MOST_LISTED])
    remedy = "Install that there, or offer another interpreter with a worker's --python NAME=PATH or KFARM_PYTHON."
    own = "A module of your own travels only if it is in the folder of the benchmark's file."
    return f"no Python environment has what this job needs.{found} {remedy} {own}"


def _list(devices: Sequence[Device]) -> str:
    models = {(device.backend, device.name, device.problem): device for device in reversed(devices)}
    entries = [
        f"{device.id} ({device.name}{f'; withdrawn, as {device.problem}' if device.problem else ''})"
        for device in reversed(models.values())
    ]
    more = len(devices) - len(entries[:_MOST_LISTED])
    return ", ".join(entries[:_MOST_LISTED]) + (f", and {more} more" if more else "")
