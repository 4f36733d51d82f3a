"""A check, and how the results of its jobs decide it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto

from kernelfarm.model.job import describe_point
from kernelfarm.model.result import Result, Status


class Group(StrEnum):
    """In the order that they run. Faults are last, so that a device that they wedge has shown what else it can do."""

    EXAMPLES = auto()
    OPERATORS = auto()
    TIMER = auto()
    LAUNCHERS = auto()
    PYTHON = auto()
    COMPARISON = auto()
    TOOLS = auto()
    FAULTS = auto()


class CheckState(StrEnum):
    PASSED = auto()
    FAILED = auto()
    SKIPPED = auto()


@dataclass(frozen=True)
class Check:
    group: Group
    name: str
    state: CheckState
    # What was seen, or why the check doesn't apply.
    message: str
    figures: Mapping[str, float] = field(default_factory=dict)
    jobs: Sequence[Result] = field(default=(), repr=False)


def lacks_compiler(result: Result) -> bool:
    """A compile error with no build behind it is the tracker's finding that no worker has the compiler."""
    return result.status == Status.COMPILE_ERROR and result.build is None


def is_right(result: Result) -> bool:
    return result.ok and result.checked


def describe(result: Result) -> str:
    return f"{result.status}: {result.message}" if result.message else result.status


def all_right(group: Group, name: str, results: Sequence[Result]) -> Check:
    """Judge jobs that must each pass their `expect`."""
    wrong = [each for each in results if not is_right(each)]
    if not wrong:
        return Check(group, name, CheckState.PASSED, "", jobs=results)
    if all(map(lacks_compiler, wrong)):
        return Check(group, name, CheckState.SKIPPED, wrong[0].message, jobs=results)
    first = next(each for each in wrong if not lacks_compiler(each))
    problem = "nothing was checked" if first.ok else describe(first)
    share = f"{len(wrong)} of {len(results)} jobs failed. " if len(results) > 1 else ""
    return Check(group, name, CheckState.FAILED, f"{share}At {describe_point(first.sizes)}, {problem}", jobs=results)
