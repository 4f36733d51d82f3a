"""`kfarm exec`."""

import codecs
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from kernelfarm.cli import options as opt
from kernelfarm.cli.exit_status import EXIT_INTERRUPTED
from kernelfarm.cli.following import open_farm, print_json
from kernelfarm.cli.streams import styled, without_controls
from kernelfarm.model.command import STDERR, STDOUT
from kernelfarm.model.result import Result, Status

# As timeout(1) and docker have them, so that they are seldom mistaken for the command's own.
_EXIT_TIMED_OUT, _EXIT_NOT_RUN = 124, 125


def exec(
    command: Annotated[
        list[str], Argument(metavar="-- COMMAND...", help="A program and its arguments. No shell reads it.")
    ],
    on: opt.On = None,
    send: Annotated[
        list[Path] | None,
        Option(metavar="PATH", help="Send only this file or folder. Repeatable. Default: this folder."),
    ] = None,
    fetch: Annotated[
        list[str] | None, Option(metavar="PATTERN", help="Bring back the files that match. Repeatable.")
    ] = None,
    devices: Annotated[int, Option(metavar="N", help="Hold this many GPUs of one server at once.")] = 1,
    env: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="Set a variable for it. Repeatable.")] = None,
    python: Annotated[
        str | None, Option(metavar="NAME", help="The server's environment that `python` is from. Default: its first.")
    ] = None,
    timeout: Annotated[float | None, Option(metavar="SECONDS", help="Its time on the device. Default: 600.")] = None,
    wait_for_device: opt.WaitForDevice = None,
    priority: opt.Priority = 0,
    labels: opt.Labels = None,
    tracker: opt.Tracker = None,
    ca: opt.Ca = None,
    as_json: Annotated[
        bool, Option("--json", help="Print its result as JSON, and its output on standard error.")
    ] = False,
) -> None:
    """Run a command on a leased device, in a copy of this folder. It exits with the command's status."""
    from kernelfarm.cli.progress import follow_command

    options: dict[str, Any] = opt.read(on=on, python=python, timeout=timeout, priority=priority, labels=labels)
    options |= {"wait_for_device": wait_for_device, "send": send, "fetch": fetch or (), "devices": devices}
    with open_farm(tracker, ca) as farm:
        try:
            started = farm.submit_exec(command, env=dict(map(_read_variable, env or ())), **options)
            result = started.finish(Echo(all_to_stderr=as_json), follow_command)
        except KeyboardInterrupt as interrupt:
            for note in getattr(interrupt, "__notes__", ["the command was cancelled, and nothing was fetched."]):
                print(f"kfarm: {note}", file=sys.stderr)
            raise typer.Exit(EXIT_INTERRUPTED) from None
        if as_json:
            print_json(started.run.to_json() | {"results": [result.to_json()]})
    tell_of_end(result)
    raise typer.Exit(_exit_status_of(result))


class Echo:
    """Writes a command's output. A file or a pipe gets its bytes as they are, and a terminal only their text."""

    def __init__(self, *, all_to_stderr: bool = False) -> None:
        self._streams = {STDOUT: sys.stderr if all_to_stderr else sys.stdout, STDERR: sys.stderr}
        self._decoders = {number: codecs.getincrementaldecoder("utf-8")("replace") for number in self._streams}

    def __call__(self, number: int, data: bytes) -> None:
        stream = self._streams[number]
        if stream.isatty():  # a progress bar goes back to the start of its line
            styled(stream).write("\r".join(map(without_controls, self._decoders[number].decode(data).split("\r"))))
        else:
            stream.buffer.write(data)
        stream.flush()


def tell_of_end(result: Result) -> None:
    """A command that has chosen its own exit status has said what it had to."""
    for warning in result.warnings:
        print(f"kfarm: warning: {warning}", file=sys.stderr)
    if not result.ok and not result.is_commands_own_failure:
        print(f"kfarm: {result.status}: {result.message}", file=sys.stderr)


def _exit_status_of(result: Result) -> int:
    own = result.command.exit_status if result.command else None
    if own is not None and (own or result.ok):
        return own
    return {Status.TIMEOUT: _EXIT_TIMED_OUT, Status.CANCELLED: EXIT_INTERRUPTED}.get(result.status, _EXIT_NOT_RUN)


def _read_variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    return (name, value) if equals else opt.split_assignment("--env", text, "OMP_NUM_THREADS=4")
