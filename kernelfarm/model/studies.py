"""What a search or a bisection has found. See Conclusion in proto/kernelfarm/v1/records.proto."""

import math
from dataclasses import dataclass

from kernelfarm.model.result import Result

# By the kind of its runs: what a study is called.
STUDY_NOUNS = {"tune": "search", "bisect": "bisection"}
LONGEST_HEADLINE = 200


@dataclass(frozen=True, slots=True)
class SearchRecord:
    title: str
    searched: tuple[str, ...]
    trials: tuple[str, ...]
    struck: tuple[Result, ...] = ()
    best: str = ""
    options: str = ""
    has_winner: bool = False
    confirmed: bool = False
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class TriedCommit:
    commit: str
    subject: str
    position: int
    ratio: float | None = None
    is_slow: bool = False
    failure: str = ""
    run: str = ""


@dataclass(frozen=True, slots=True)
class BisectionRecord:
    tried: tuple[TriedCommit, ...]
    commits: int
    commit: str
    ratio: float | None
    run: str
    suspects: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Conclusion:
    headline: str = ""
    searches: tuple[SearchRecord, ...] = ()
    bisection: BisectionRecord | None = None


def cost_of(trial: Result) -> float:
    """Every trial of a search for the least energy has its energy, and no trial of another search has."""
    if not trial.timing:
        return math.inf
    return trial.energy.joules if trial.energy else trial.timing.median_s
