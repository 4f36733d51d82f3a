"""Turns a program of generated kernels, once a builder has written them, into an ordinary one."""

import dataclasses
from collections.abc import Sequence

from kernelfarm.model.expressions import evaluate_count
from kernelfarm.model.job import Job, Launch, Program, Source
from kernelfarm.model.languages import WRITTEN_IN
from kernelfarm.model.result import Status, TaskFailedError
from kernelfarm.model.tasks import Geometry, Product

_MOST_TASKS = 2**31 - 1


def fill_in(job: Job, program: Program, written: Sequence[Product]) -> Program:
    """`written` has what the builder made of each of the program's sources."""
    integers = {
        each.name: each.dtype.unpack(each.value) for each in job.arguments if each.value and each.dtype.is_integer
    }

    def place(launch: Launch, geometry: Geometry | None) -> Launch:
        if geometry is None or len(geometry.parameters) != len(launch.args):
            raise TaskFailedError(Status.INVALID, f"the launch of '{launch.entry}' doesn't fit the builder's kernel.")
        values = {
            own: integers[name] for own, name in zip(geometry.parameters, launch.args, strict=True) if name in integers
        }
        grid = tuple(evaluate_count(formula, values) for formula in geometry.grid)
        if program.backend == "cpu":  # like an empty grid, no tasks means one
            return dataclasses.replace(launch, parallel=min(max(grid[0], 1), _MOST_TASKS))
        return dataclasses.replace(launch, grid=grid, block=(*geometry.block, 1, 1)[: len(grid)])

    return Program(
        program.backend,
        tuple(Source(WRITTEN_IN[program.backend], product.artifacts[:1]) for product in written),
        tuple(place(launch, written[launch.source].geometry) for launch in program.launches),
    )
