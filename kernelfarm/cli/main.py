"""The entry point, and the exit statuses."""

import os
import sys
from typing import Annotated

import typer

from kernelfarm.cli import (
    access,
    baselines,
    catalog,
    comparing,
    doctor,
    draining,
    history,
    inspecting,
    report,
    running,
    starter,
    tune,
)
from kernelfarm.model.errors import FarmError, UsageError
from kernelfarm.version import __version__

EXIT_USAGE, EXIT_FARM = 2, 3
COMMANDS = (
    running.run,
    running.build,
    running.show,
    running.rerun,
    running.cancel,
    comparing.compare,
    comparing.regress,
    history.history,
    report.report,
    tune.tune,
    catalog.ops,
    inspecting.devices,
    inspecting.status,
    inspecting.target,
    doctor.doctor,
    starter.init,
    access.login,
    access.logout,
    access.quota,
    access.limits,
    draining.drain,
    draining.undrain,
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"kfarm {__version__}")
        raise typer.Exit


def _kfarm(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Build, check and time kernels on devices that they have to themselves.

    Exit status: 0 all is well, 1 a job failed or is slower, 2 bad usage or manifest, 3 the farm can't be reached
    or refuses.
    """


def make_app(first_argument: str = "") -> typer.Typer:
    app = typer.Typer(
        name="kfarm",
        callback=_kfarm,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    for command in COMMANDS:
        app.command()(command)
    app.add_typer(baselines.baseline, name="baseline")
    app.add_typer(access.token, name="token")
    if first_argument not in (command.__name__ for command in COMMANDS):
        from importlib.metadata import entry_points

        from kernelfarm.cli.services import add_command

        for entry in entry_points(group="kernelfarm.commands"):
            add_command(app, entry.name, entry.load())
    return app


def main() -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its errors reach the user in kfarm's own words
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    try:
        make_app(*sys.argv[1:2])(prog_name="kfarm")
    except (UsageError, FarmError) as error:
        print(f"kfarm: {error}", file=sys.stderr)
        sys.exit(EXIT_USAGE if isinstance(error, UsageError) else EXIT_FARM)
