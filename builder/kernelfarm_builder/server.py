"""The builder's main process. It never runs a compiler itself."""

import asyncio
import functools
import logging
from collections.abc import Sequence
from pathlib import Path

from kernelfarm.model.tasks import BUILDER, WorkerInfo
from kernelfarm.transport.address import Address
from kernelfarm.worker import builds
from kernelfarm.worker.child_pool import ChildPool
from kernelfarm.worker.settings import WorkerSettings
from kernelfarm.worker.shift import Shift, start_shift
from kernelfarm.worker.workshop import open_workshop
from kernelfarm_builder import compilers

log = logging.getLogger(__name__)


async def serve(settings: WorkerSettings, draining: asyncio.Event, slots: int | None = None) -> None:
    """Build until drained or cancelled."""
    async with start_shift(settings, draining) as shift:
        await _serve(settings, shift, slots)


async def _serve(settings: WorkerSettings, shift: Shift, slots: int | None) -> None:
    with open_workshop(settings, compilers.PRELOADED, {}) as workshop:
        pool = ChildPool(workshop.forks, f"{compilers.__name__}:Compilers")
        async with pool.borrow(None) as child:
            toolchains = (await child.call("survey", returns=WorkerInfo)).toolchains
        for language, compiler in dict.fromkeys((each.language, each.compiler) for each in toolchains):
            log.info("builds %s with %s", language, compiler)
        slots = slots or len(settings.cpus)
        info = WorkerInfo(role=BUILDER, toolchains=toolchains, build_slots=builds.TAKEN_PER_SLOT * slots)
        build = functools.partial(builds.build, workshop, pool, asyncio.Semaphore(slots))
        await shift.link(info, build).serve(shift.draining)


async def serve_private(
    address: Address, folder: Path, name: str | None = "local", secrets: Sequence[Path] = ()
) -> None:
    await serve(WorkerSettings.beside_tracker(address, folder, name, secrets), asyncio.Event())
