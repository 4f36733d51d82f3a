"""Carries out a build task: fetch the sources, compile them in a child, and upload what comes out."""

import asyncio
import dataclasses
import shutil
import tempfile
from pathlib import Path

from kernelfarm.model.job import File
from kernelfarm.model.result import Status, TaskFailedError
from kernelfarm.model.tasks import BuildRequest, BuildTask, Outcome, Product
from kernelfarm.worker.children import ChildError, ChildPool
from kernelfarm.worker.compiling import Compilation
from kernelfarm.worker.link import SetPhase
from kernelfarm.worker.workshop import Workshop


async def build(workshop: Workshop, compilers: ChildPool, task: BuildTask, set_phase: SetPhase) -> Outcome:
    """The children in `compilers` host an object with the method compile(Compilation) -> Product."""
    await workshop.blobs.fetch(file.digest for file in task.request.source.files)
    with tempfile.TemporaryDirectory(dir=workshop.scratch, ignore_cleanup_errors=True) as temporary:
        compilation = _lay_out(workshop, task.request, Path(temporary))
        async with workshop.share_cores(set_phase):
            set_phase("compiling")
            product = await _compile(compilers, compilation, task.timeout_s)
        names = [Path(artifact.path).name for artifact in product.artifacts]
        digests = await workshop.blobs.publish(compilation.output / name for name in names)
    return Outcome(product=dataclasses.replace(product, artifacts=tuple(map(File, names, digests))))


def _lay_out(workshop: Workshop, request: BuildRequest, temporary: Path) -> Compilation:
    source = request.source
    # The manifest's folder sits deep enough that paths with ../ stay inside the temporary one.
    paths = (*(file.path for file in source.files), *source.include_dirs)
    depth = max((path.split("/").count("..") for path in paths), default=0)
    compilation = Compilation(request, temporary.joinpath("in", *["_"] * depth), temporary / "out")
    compilation.folder.mkdir(parents=True)
    compilation.output.mkdir()
    for file in source.files:
        (compilation.folder / file.path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(workshop.blobs.path(file.digest), compilation.folder / file.path)
    return compilation


async def _compile(compilers: ChildPool, compilation: Compilation, timeout_s: float) -> Product:
    async with compilers.borrow() as compiler:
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
