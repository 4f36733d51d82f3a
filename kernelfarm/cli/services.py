"""What the services' commands share."""

import functools
import inspect
import logging
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option, Typer

from kernelfarm.cli import options as opt
from kernelfarm.cli.exit_status import exit_status_for
from kernelfarm.cli.misspelt import misspelt_variables
from kernelfarm.cli.variables import CommandWithVariables
from kernelfarm.logs import LogFormat, LogLevel, start_logging
from kernelfarm.model.access import TokenRole
from kernelfarm.model.errors import FarmError, UsageError

log = logging.getLogger(__name__)


def _option(kind: Any, metavar: str, meaning: str, **settings: Any) -> Any:
    return Annotated[kind | None, Option(metavar=metavar, help=meaning, **settings)]


_LOG_OPTIONS = {
    "log_format": _option(LogFormat, "text|json", "Default: text."),
    "log_level": _option(LogLevel, "LEVEL", "debug, info, warning or error. Default: info.", case_sensitive=False),
}
_WORKER_OPTIONS = {
    "tracker": _option(str, "URL", "Default: that of this role's login."),
    "ca": opt.Ca,
    "name": _option(str, "N", "Default: the host's name."),
    "cpus": _option(str, "0,1", "The cores to use. Default: all that are allowed."),
    "work_dir": _option(Path, "DIR", "For scratch files. Default: the temporary folder."),
    "cache_size": _option(str, "BYTES", "For copies of blobs, in --work-dir. Default: 8GiB."),
    "lock_dir": _option(Path, "DIR", "The same for every worker on this host. Default: /tmp/kernelfarm-locks."),
    "lock_timeout": _option(float, "SECONDS", "The longest wait for a lock whose holder is stuck. Default: 600."),
    "drain_timeout": _option(float, "SECONDS", "After SIGTERM, how long tasks have to end. Default: 120.", min=0),
    "exit_when_idle": _option(float, "SECONDS", "Drain and exit after this long with no task. Default: 0, for never."),
    "probes": _option(str, "HOST:PORT", "Answer /livez and /readyz there, over plain HTTP."),
    "slurm": Annotated[
        bool | None, Option("--slurm", help="Keep to the cores, memory and GPUs that Slurm has granted this job.")
    ],
    "python": _option(list[str], "NAME=PATH", "Offer this interpreter to Python kernels. Repeatable, best first."),
    "sandbox": _option(
        str, "auto|required|partial|off", "Default: auto: required if the tracker has tokens, or else partial."
    ),
    "allow_read": _option(list[str], "PATH", "Let users' code read this too. Repeatable."),
    "allow_write": _option(list[str], "PATH", "Let all users' code write here. Repeatable."),
    "allow_env": _option(list[str], "NAME", "Pass this variable on to users' code too. Repeatable."),
    "memory_limit": _option(str, "BYTES", "For one kernel, compiler or reference. Default: 80% of what it has."),
    "process_limit": _option(str, "N", "Its processes and threads. Default: 512, or 8 for each core."),
    "output_limit": _option(str, "BYTES", "What it may print. Default: 256MiB."),
}


def add_service(app: Typer, name: str, command: Callable[..., None]) -> None:
    """Add a service's command, with the logging options and an environment variable for each option."""

    @functools.wraps(command)
    def logged(log_format: LogFormat | None, log_level: LogLevel | None, **given: Any) -> None:
        start_logging(log_format or LogFormat.TEXT, log_level or LogLevel.INFO)
        for warning in misspelt_variables():
            log.warning("%s", warning)
        try:
            command(**given)
        except (UsageError, FarmError) as error:
            if log_format != LogFormat.JSON:
                raise
            log.critical("%s", error)  # a collector of JSON would drop the line that matters most
            raise Exit(exit_status_for(error)) from None

    _declare(logged, inspect.signature(command).parameters.values(), _LOG_OPTIONS)
    app.command(name, cls=CommandWithVariables)(logged)


def worker_command(role: TokenRole) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command the options of every worker. Its first parameter gets them, as WorkerSettings."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def with_settings(**given: Any) -> None:
            require_linux()
            from kernelfarm.worker.settings import WorkerSettings, find_tracker

            common = {name: given.pop(name) for name in _WORKER_OPTIONS}
            settings = WorkerSettings.of(find_tracker(common.pop("tracker"), common.pop("ca"), role), **common)
            if settings.allocation:
                os.sched_setaffinity(0, settings.allocation.cpus)  # before gRPC starts, so its threads inherit it
            command(settings, **given)

        _, *own = inspect.signature(command).parameters.values()
        return _declare(with_settings, own, _WORKER_OPTIONS)

    return decorate


def _declare(
    command: Callable[..., None], own: Iterable[inspect.Parameter], added: dict[str, Any]
) -> Callable[..., None]:
    return opt.declare(command, [*own, *(opt.keyword(name, annotation) for name, annotation in added.items())])


def require_linux() -> None:
    if sys.platform != "linux":
        raise UsageError("the tracker and its workers run only on Linux.")
