"""A program that is run under a lease. See Command in proto/kernelfarm/v1/job.proto."""

import fnmatch
from dataclasses import dataclass, field

STDOUT, STDERR = 1, 2
# The result's artifact for each stream.
OUTPUT_FILES = {STDOUT: "stdout.txt", STDERR: "stderr.txt"}
# The tracker keeps this much of a running command's output for its watchers. The rest comes with the result.
STREAMED_BYTES = 16 << 20
DEFAULT_COMMAND_TIMEOUT_S = 600.0


@dataclass(frozen=True, slots=True)
class TreeFile:
    path: str
    digest: str = ""
    executable: bool = False
    link: str = ""
    modified_ns: int = 0


@dataclass(frozen=True, slots=True)
class Command:
    argv: tuple[str, ...]
    files: tuple[TreeFile, ...] = field(default=(), repr=False)
    fetch: tuple[str, ...] = ()
    devices: int = 1
    variables: tuple[str, ...] = ()

    def fetches(self, path: str) -> bool:
        return any(matches(pattern, path) for pattern in self.fetch)


@dataclass(frozen=True, slots=True)
class CommandEnd:
    exit_status: int | None = None
    files: tuple[TreeFile, ...] = ()
    devices: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Printed:
    stream: int
    offset: int
    data: bytes

    def after(self, offset: int) -> bytes:
        """Return what continues a stream of that length: nothing if this is a repeat, or would leave a gap."""
        return self.data[offset - self.offset :] if self.offset <= offset else b""


def matches(pattern: str, path: str) -> bool:
    """A * crosses folders, so **/ adds only the case of no folder at all. A name matches itself, brackets and all."""
    names = path, *folders_above(path), "."
    spellings = {pattern, pattern.replace("**/", "")}
    return pattern in names or any(fnmatch.fnmatchcase(name, each) for name in names for each in spellings)


def folders_above(path: str) -> list[str]:
    return [path[:at] for at, letter in enumerate(path) if letter == "/"]


def is_inside(path: str) -> bool:
    """Whether it is a normalised path of something below a folder."""
    return "\0" not in path and all(part not in ("", ".", "..") for part in path.split("/"))
