"""Printing for people. Users' names and compilers' words stay text: no markup, and no escape codes."""

import re
import sys
import time
from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from kernelfarm.model.overview import Pending

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_TIME_UNITS = ((1.0, "s"), (1e-3, "ms"), (1e-6, "us"), (1e-9, "ns"))
# A file or a pipe has no right margin to wrap at.
_UNBOUNDED_WIDTH = 10_000


def console() -> Console:
    reconfigure = getattr(sys.stdout, "reconfigure", None)
    if reconfigure:
        reconfigure(errors="backslashreplace")
    return Console(width=None if sys.stdout.isatty() else _UNBOUNDED_WIDTH, markup=False, highlight=False, emoji=False)


def text(words: object, style: str = "") -> Text:
    return Text(_CONTROL.sub("?", str(words)), style)


def table(*headings: str, numeric: Iterable[str] = ()) -> Table:
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    right = set(numeric)
    for heading in headings:
        made.add_column(
            heading, justify="right" if heading in right else "left", no_wrap=heading in right, overflow="fold"
        )
    return made


def pending_table(jobs: Iterable[Pending]) -> Table:
    made = table("job", "user", "benchmark", "stage", "place", "now", numeric=["place"])
    for job in jobs:
        made.add_row(text(job.job), text(job.user), text(job.title), job.stage, str(job.place or ""), text(job.reason))
    return made


def three_digits(value: float) -> str:
    rounded = float(f"{value:.3g}")
    return f"{value:.0f}" if rounded >= 100 else f"{value:#.3g}"


def duration(*seconds: float) -> str:
    """Format one time, or a range, in the unit that suits the first."""
    scale, unit = next((each for each in _TIME_UNITS if seconds[0] >= each[0] * 0.9995), _TIME_UNITS[-1])
    return f"{' - '.join(three_digits(each / scale) for each in seconds)} {unit}"


def moment(unix_s: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(unix_s))


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
