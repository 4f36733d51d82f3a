"""`kfarm builder`."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from kernelfarm.cli.services import worker_command
from kernelfarm.model.access import TokenRole

if TYPE_CHECKING:
    from kernelfarm.worker.settings import WorkerSettings


@worker_command(TokenRole.BUILDER)
def builder(
    settings: "WorkerSettings",
    slots: Annotated[int | None, Option(min=1, help="Builds at once. Default: one for each core.")] = None,
) -> None:
    """Compile kernels for a tracker."""
    from kernelfarm.service import run_until_drained
    from kernelfarm_builder.server import serve

    run_until_drained(lambda draining: serve(settings, draining, slots))
