"""The options that several commands share, and how their text is read."""

import contextlib
import inspect
import math
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from kernelfarm.model.errors import UsageError

Benches = Annotated[
    list[str], Argument(metavar="BENCH...", help="A manifest, a folder of them, op:NAME or suite:NAME.")
]
RunId = Annotated[str, Argument(metavar="RUN", help="A run's id, or 'last'.")]
Tracker = Annotated[
    str | None,
    Option(
        metavar="URL", help="grpcs://HOST:PORT or grpc://HOST:PORT. Default: $KFARM_TRACKER, your login, or 'private'."
    ),
]
Ca = Annotated[
    str | None,
    Option(metavar="FILE", help="The CA that the tracker's certificate is from. Default: $KFARM_CA, or your login's."),
]
Priority = Annotated[int, Option(metavar="N", help="From -10 to 10: higher goes first. Above 0 needs a quota.")]
Json = Annotated[bool, Option("--json", help="Print JSON alone on standard output.")]
On = Annotated[
    list[str] | None,
    Option(
        metavar="SELECTOR",
        help="A back end, device id, part of a name, label=value or 'all'; commas mean \"and\". Repeatable.",
    ),
]
Sizes = Annotated[list[str] | None, Option("-s", "--size", metavar="n=1,2", help="Override a size. Repeatable.")]
Defines = Annotated[
    list[str] | None, Option("-D", "--define", metavar="BLOCK=32,64", help="Override a define. Repeatable.")
]
Samples = Annotated[int | None, Option(metavar="N", help="Take this many samples, in place of the adaptive rule.")]
Warmup = Annotated[int | None, Option(metavar="N", help="Warm up with this many launches.")]
Cache = Annotated[str | None, Option(metavar="cold|warm", help="Default: cold on GPUs, and warm on CPU-class devices.")]
Timeout = Annotated[
    float | None, Option(metavar="SECONDS", help="One job's time on the device. Default: the manifest's, or 60.")
]
BuildTimeout = Annotated[float | None, Option(metavar="SECONDS", help="One compiler run. Default: 120.")]
WaitForDevice = Annotated[
    float | None, Option(metavar="SECONDS", help="Wait this long for a matching device to register.")
]
Save = Annotated[Path | None, Option(metavar="DIR", help="Write each job's inputs and outputs to DIR/JOB.npz.")]
Layers = Annotated[bool, Option("--layers", help="Show the time of every layer or launch, however many there are.")]
Seed = Annotated[int | None, Option(metavar="N", help="For random inputs. Default: 0.")]
Labels = Annotated[list[str] | None, Option("--label", metavar="K=V", help="Record this with the run. Repeatable.")]
Detach = Annotated[bool, Option("--detach", help="Return once the run is stored.")]


def pass_on_options(shared: Callable[..., None], *commands: Callable[..., None]) -> None:
    """Give each command, in place of its **options, the keyword-only ones of the function that it calls."""
    common = [each for each in inspect.signature(shared).parameters.values() if each.kind == each.KEYWORD_ONLY]
    for command in commands:
        parameters = [*list(inspect.signature(command).parameters.values())[:-1], *common]
        # Typer reads a command's options from these two.
        vars(command)["__signature__"] = inspect.Signature(parameters)
        command.__annotations__ = {each.name: each.annotation for each in parameters}


def read_sweep(sizes: list[str] | None, defines: list[str] | None) -> dict[str, Any]:
    return {"sizes": read_lists("-s", sizes, "n=1,2"), "defines": read_lists("-D", defines, "BLOCK=32,64")}


def read_labels(labels: list[str] | None) -> dict[str, str]:
    return dict(split_assignment("--label", text, "nightly=yes") for text in labels or ())


def read_choices(sizes: list[str] | None, defines: list[str] | None, labels: list[str] | None) -> dict[str, Any]:
    return {**read_sweep(sizes, defines), "labels": read_labels(labels)}


def split_assignment(option: str, text: str, example: str) -> tuple[str, str]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not (name and equals and value):
        raise UsageError(f"{option} takes a name and a value, as in {option} {example}, not '{text}'.")
    return name, value


def read_lists(option: str, assignments: list[str] | None, example: str) -> dict[str, list[object]]:
    """Read NAME=VALUE,VALUE. A name that is given twice gets the values of both."""
    lists: dict[str, list[object]] = {}
    for assignment in assignments or ():
        name, text = split_assignment(option, assignment, example)
        values = _split_outside_brackets(text)
        if not all(values):
            raise UsageError(f"{option} {assignment} has an empty value. Write it like {option} {example}.")
        lists.setdefault(name, []).extend(map(_number_or_text, values))
    return lists


def _split_outside_brackets(text: str) -> list[str]:
    """A macro such as max(a,b) is one value."""
    values, depth = [""], 0
    for character in text:
        depth += (character in "([{") - (character in ")]}")
        if character == "," and depth == 0:
            values.append("")
        else:
            values[-1] += character
    return [value.strip() for value in values]


def _number_or_text(text: str) -> object:
    if text in ("true", "false"):
        return text == "true"
    with contextlib.suppress(ValueError):
        return int(text, 0)
    with contextlib.suppress(ValueError):
        # 010 stays text: C would read it as octal.
        if not text.lstrip("+-").isdecimal() and math.isfinite(number := float(text)):
            return number
    return text
