"""Carries out a build task: fetch the sources, compile them in a child, and upload what comes out."""

import asyncio
import contextlib
import dataclasses
from pathlib import Path

from kernelfarm.model.job import File
from kernelfarm.model.result import Status, TaskFailedError
from kernelfarm.model.tasks import BuildTask, Outcome, Product
from kernelfarm.worker.child_folders import remove_tree
from kernelfarm.worker.child_pool import ChildPool
from kernelfarm.worker.children import Child, ChildError
from kernelfarm.worker.compiling import Compilation
from kernelfarm.worker.link import SetPhase
from kernelfarm.worker.workshop import Workshop

# A worker takes this many builds for each that it compiles at once. The others are being fetched or uploaded.
TAKEN_PER_SLOT = 3


async def build(
    workshop: Workshop, compilers: ChildPool, slots: asyncio.Semaphore, task: BuildTask, set_phase: SetPhase
) -> Outcome:
    """The children in `compilers` host an object with the method compile(Compilation) -> Product."""
    blobs, source = workshop.blobs, task.request.source
    digests = [file.digest for file in source.files]
    with contextlib.ExitStack() as held:
        set_phase("waiting for a slot there")
        async with (
            blobs.holding(digests),
            slots,
            workshop.share_cores(set_phase),
            compilers.borrow(task.user) as compiler,
        ):
            set_phase("compiling")
            place = compiler.folders.home / str(task.fence)
            held.callback(remove_tree, place)
            with compiler.folders.giving(map(blobs.path, digests)) as given:
                compilation = Compilation.inside(place, task.request, given)
                product = await _compile(compiler, compilation, task.timeout_s)
            names = [Path(artifact.path).name for artifact in product.artifacts]
            made = [compiler.folders.take(compilation.output / name, held) for name in names]
        artifacts = tuple(map(File, names, await blobs.publish(made)))
    return Outcome(product=dataclasses.replace(product, artifacts=artifacts))


async def _compile(compiler: Child, compilation: Compilation, timeout_s: float) -> Product:
    try:
        async with asyncio.timeout(timeout_s):
            product: Product = await compiler.call("compile", compilation, returns=Product)
    except TimeoutError:
        message = f"compiling {compilation.path} took over {timeout_s:g} s. Raise --build-timeout."
        raise TaskFailedError(Status.TIMEOUT, message) from None
    except ChildError as error:
        if error.orphaned:
            raise TaskFailedError(Status.LOST, f"the compiler {error}") from None
        raise compilation.error(f"{compilation.path}: the compiler {error}.\n{error.output}") from None
    return product
