"""Finds this host's devices."""

import asyncio
import dataclasses
import os
from typing import Any

from kernelfarm.model.result import TaskFailedError
from kernelfarm.model.tasks import Offer, WorkerInfo
from kernelfarm.worker.children import ChildError
from kernelfarm.worker.context import WorkerContext
from kernelfarm.worker.host import core_units, format_cpus, host_id
from kernelfarm_device_server.backends import REMEDIES
from kernelfarm_device_server.backends.identity import physical_id
from kernelfarm_device_server.tools.installed import with_tools
from kernelfarm_device_server.visibility import Gpus, keep_own, witnesses

DRIVER_HOSTS = "kernelfarm_device_server.driver_hosts"
# A cold driver compiles its own libraries first.
DRIVER_TIMEOUT_S = 60.0
# Whose cache canaries use. No token can have this name.
_CANARIES = "the canaries"


class DriverError(Exception):
    pass


class Discovery:
    """Finds the devices that this server may use. No other is ever locked, or given a canary."""

    def __init__(self, context: WorkerContext, labels: dict[str, str], gpus: Gpus) -> None:
        self._context, self._labels, self._gpus = context, labels, gpus
        self._surveys: dict[str, asyncio.Task[WorkerInfo]] = {}

    async def find(self, backend: str) -> WorkerInfo:
        found = await self._survey(backend)
        if self._gpus == Gpus.ALL:
            return found
        visible = await asyncio.gather(*map(self._survey, witnesses(self._gpus, os.environ)))
        return keep_own(backend, found, {unit for each in visible for offer in each.offers for unit in offer.units})

    def _survey(self, backend: str) -> asyncio.Task[WorkerInfo]:
        if backend not in self._surveys:
            self._surveys[backend] = asyncio.create_task(discover(self._context, backend, self._labels))
        return self._surveys[backend]


async def discover(context: WorkerContext, backend: str, labels: dict[str, str]) -> WorkerInfo:
    """Return a back end's devices and toolchains, or else why it has none."""
    try:
        found: WorkerInfo = await ask(context, backend, "survey", returns=WorkerInfo)
    except DriverError as error:
        return WorkerInfo(problems={backend: f"{error}. {REMEDIES[backend]}"})
    if not found.offers:
        return WorkerInfo(problems={backend: f"no device was found. {REMEDIES[backend]}"})
    return dataclasses.replace(found, offers=tuple(_complete(context, each, labels) for each in found.offers))


def _complete(context: WorkerContext, offer: Offer, labels: dict[str, str]) -> Offer:
    physical = physical_id(offer.units) or f"cpu-{host_id()}-{format_cpus(context.cpus)}"
    device = dataclasses.replace(with_tools(offer.device), physical=physical, labels=labels)
    return dataclasses.replace(offer, device=device, units=offer.units or core_units(context.cpus))


async def ask(context: WorkerContext, backend: str, method: str, *arguments: object, returns: Any = Any) -> Any:
    """A survey has no sandbox, since a driver's first use may load a module. A canary has the one that jobs do."""
    child = context.forks.spawn(f"{DRIVER_HOSTS}:Surveyor", backend, has_devices=backend != "cpu")
    try:
        child.assign(_CANARIES, keeps_cache=True, trusted=method == "survey")
        async with asyncio.timeout(DRIVER_TIMEOUT_S):
            return await child.call(method, *arguments, returns=returns)
    except TimeoutError:
        raise DriverError(f"the driver gave no answer in {DRIVER_TIMEOUT_S:g} s") from None
    except ChildError as error:
        last_words = error.output.rpartition("\n")[2]
        raise DriverError(f"the driver {error}" + f" ({last_words})" * (last_words not in str(error))) from None
    except TaskFailedError as failure:
        raise DriverError(failure.message.rstrip(".")) from None
    finally:
        await child.kill()
