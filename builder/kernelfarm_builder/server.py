"""The builder's main process. It never runs a compiler itself."""

import asyncio
import dataclasses
from collections.abc import Sequence
from pathlib import Path

from kernelfarm.model.result import Status, TaskFailedError
from kernelfarm.model.tasks import BUILDER, BuildTask, Outcome, WorkerInfo
from kernelfarm.transport.address import Address
from kernelfarm.worker import builds
from kernelfarm.worker.child_pool import ChildPool
from kernelfarm.worker.context import open_context
from kernelfarm.worker.lifecycle import Lifecycle, start_lifecycle
from kernelfarm.worker.link import SetPhase
from kernelfarm.worker.settings import WorkerSettings
from kernelfarm_builder import compilers
from kernelfarm_builder.health import BuilderHealth


async def serve(settings: WorkerSettings, draining: asyncio.Event, slots: int | None = None) -> None:
    """Build until drained or cancelled."""
    async with start_lifecycle(settings, draining) as lifecycle:
        await _serve(settings, lifecycle, slots)


async def _serve(settings: WorkerSettings, lifecycle: Lifecycle, slots: int | None) -> None:
    with open_context(settings, compilers.PRELOADED, {}) as context:
        pool = ChildPool(context.forks, f"{compilers.__name__}:Compilers")
        slots = slots or len(settings.cpus)
        health, compiling = BuilderHealth(context, pool), asyncio.Semaphore(slots)
        await asyncio.gather(health.survey(), context.environments.survey())

        def describe() -> WorkerInfo:
            taken = builds.TAKEN_PER_SLOT * slots
            info = WorkerInfo(role=BUILDER, toolchains=health.toolchains, build_slots=taken, problems=health.problems)
            return dataclasses.replace(info, environments=context.environments.offered)

        async def build(task: BuildTask, set_phase: SetPhase) -> Outcome:
            try:
                outcome = await builds.build(context, pool, compiling, task, set_phase)
            except (TaskFailedError, OSError):
                set_phase("trying its compiler's canary")
                if fault := await health.find_fault(task.request):
                    return Outcome(status=Status.LOST, message=fault)
                raise
            if (
                outcome.product
                and not task.request.job
                and all(each.compiler != outcome.product.compiler for each in health.installed)
            ):
                await health.survey()  # a compiler has been upgraded
            return outcome

        link = lifecycle.link(describe(), build)
        health.on_change = context.environments.on_change = lambda: link.update(describe())
        watching = asyncio.gather(health.watch(), context.environments.watch())
        try:
            await link.serve(lifecycle.draining)
        finally:
            watching.cancel()
            await asyncio.gather(watching, return_exceptions=True)


async def serve_private(
    address: Address, folder: Path, name: str | None = "local", secrets: Sequence[Path] = ()
) -> None:
    await serve(WorkerSettings.beside_tracker(address, folder, name, secrets), asyncio.Event())
