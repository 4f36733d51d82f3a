"""What a sanitizer or a profiler needs of a program's build."""

import dataclasses
import posixpath
from collections.abc import Iterable

from kernelfarm.model.job import Instrument, Program
from kernelfarm.model.result import Status, TaskFailedError

_C_FAMILY = ("c", "c++")
# Their builders add a sanitizer's checks, lines or remarks. Other languages share the ordinary build.
_BUILT_DIFFERENTLY = (*_C_FAMILY, "cuda")


def instrumented(program: Program, instrument: Instrument | None) -> Program:
    if instrument is None:
        return program
    others = [source for source in program.sources if source.language not in _C_FAMILY]
    if instrument == Instrument.SANITIZER and program.backend == "cpu" and others:
        problem = f"on the CPU, --sanitize can add its checks only to C and C++, unlike {others[0].path}."
        remedy = " For Triton's kernels, use --interpret." if program.is_python else ""
        raise TaskFailedError(Status.INVALID, f"nothing was checked: {problem}{remedy}")
    sources = (
        dataclasses.replace(each, instrument=instrument) if each.language in _BUILT_DIFFERENTLY else each
        for each in program.sources
    )
    return dataclasses.replace(program, sources=tuple(sources))


def users_path(reported: str, paths: Iterable[str]) -> str | None:
    """Return the one of a job's paths that a tool means. A tool knows a file by where its builder had it."""
    reported = f"/{posixpath.normpath(reported)}"
    fitting = (path for path in paths if reported.endswith("/" + path.rpartition("../")[2]))
    return max(fitting, key=len, default=None)
