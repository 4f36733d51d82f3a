"""A command as its report shows it: what was run, how it ended, and the two ends of its output."""

import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kernelfarm.model.command import OUTPUT_FILES, STDERR, STDOUT, Printed
from kernelfarm.model.job import Job
from kernelfarm.model.records import Excerpt
from kernelfarm.model.result import Result
from kernelfarm.model.text import from_bytes

HEAD_BYTES, TAIL_BYTES = 32 << 10, 96 << 10
_NAMES = {STDOUT: "Standard output", STDERR: "Standard error"}
_CONTROL_SEQUENCE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class Stream(NamedTuple):
    name: str
    text: str


@dataclass(frozen=True, slots=True)
class CommandView:
    line: str
    # Only the names of its variables, since a report is passed around more freely than a farm's token.
    variables: list[str]
    streams: list[Stream]
    result: Result | None


def command_view(
    job: Job, result: Result | None, printed: Sequence[Printed], read: Callable[[str, int, int], Excerpt]
) -> CommandView:
    """A command that has ended has its output among its artifacts. `printed` is that of one that is running."""
    assert job.command
    digests, streams = {each.path: each.digest for each in (result.artifacts if result else ())}, []
    for stream, path in OUTPUT_FILES.items():
        if path in digests:
            found = read(digests[path], HEAD_BYTES, TAIL_BYTES)
        else:
            data = b"".join(each.data for each in printed if each.stream == stream)
            found = Excerpt(len(data), data[:HEAD_BYTES], data[HEAD_BYTES:][-TAIL_BYTES:])
        if found.size_bytes != 0:
            streams.append(Stream(_NAMES[stream], _text_of(found)))
    names = [each.partition("=")[0] for each in job.command.variables]
    return CommandView(shlex.join(job.command.argv), names, streams, result)


def _text_of(found: Excerpt) -> str:
    """A progress bar goes back to the start of its line, so only a line's last state is kept."""
    if found.size_bytes is None:
        return "[the tracker has evicted this output]"
    gap = f"\n[{found.left_out:,} bytes left out]\n".encode() if found.left_out else b""
    lines = _CONTROL_SEQUENCE.sub("", from_bytes(found.head + gap + found.tail)).split("\n")
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines).rstrip("\n")
