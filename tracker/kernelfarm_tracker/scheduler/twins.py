"""Tells each device how quick its twins' canaries are. Its server decides whether it is too slow to be used."""

import math
from collections.abc import Iterator

from kernelfarm.model.device import DeviceKind
from kernelfarm_tracker.scheduler.instructions import TellOfTwins
from kernelfarm_tracker.scheduler.registry import Registry, Slot

# A change of less than this ratio isn't worth a message to each of a thousand servers.
_NEWS = 1.25


def news_of_twins(registry: Registry) -> Iterator[TellOfTwins]:
    families: dict[object, list[Slot]] = {}
    for slot in registry.slots():
        if (device := slot.offer.device).kind != DeviceKind.SIMULATOR:
            # An operator may have put slower cards of a model in a pool of their own.
            family = device.model, device.target, device.labels.get("pool"), slot.worker.info.group
            families.setdefault(family, []).append(slot)
    for slots in families.values():
        working = sorted(
            (each for each in slots if each.worker.accepts and not each.offer.device.problem), key=_time_of
        )
        for worker, offer, _ in (each for each in slots if each.worker.connected):
            twins = (each for each in working if set(each.offer.units).isdisjoint(offer.units))
            quickest_s, name = next(map(_time_of, twins), None), offer.device.local_id
            if _is_news(worker.told_of_twins.get(name), quickest_s):
                worker.told_of_twins[name] = quickest_s
                yield TellOfTwins(worker.instance, name, quickest_s)


def _time_of(slot: Slot) -> float:
    return slot.offer.canary_s if slot.offer.canary_s and slot.offer.canary_s > 0 else math.inf


def _is_news(told: float | None, now: float | None) -> bool:
    return told != now and not (told and now and 1 / _NEWS < now / told < _NEWS)
