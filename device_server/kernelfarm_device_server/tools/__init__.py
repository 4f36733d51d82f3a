"""Sanitizers and profilers that start a runner themselves. Each module says how to start one, and reads its report.

A report is the word of a process that has run a user's code, so it is only ever read as text.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from kernelfarm.model.causes import Code
from kernelfarm.model.result import Status, TaskFailedError
from kernelfarm.worker.supervisor import Supervised

MOST_FINDINGS = 5


@dataclass(frozen=True)
class Pass:
    """One run of a job under a tool."""

    tool: str
    program: Supervised
    # For each report: its name among the result's artifacts, and a pattern for its file in the runner's folder.
    reports: Mapping[str, str]
    # To put in that folder first, by path.
    files: Mapping[str, bytes] = field(default_factory=dict, kw_only=True)


@dataclass(frozen=True)
class SanitizerPass(Pass):
    # From the reports' text and the job's paths to its findings. It raises if the tool hasn't done its work.
    read: Callable[[str, Sequence[str]], list[str]]


def tool_failure(tool: str, problem: str) -> TaskFailedError:
    return TaskFailedError(Status.INVALID, f"nothing was checked, since {tool} failed: {problem}", Code.TOOL_FAILED)
