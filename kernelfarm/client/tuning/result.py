"""What a search found."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from kernelfarm.client.result_lists import Results
from kernelfarm.client.tuning import t4
from kernelfarm.model.autotuners import Autotuner
from kernelfarm.model.causes import Cause, Code
from kernelfarm.model.comparison import Comparison
from kernelfarm.model.device import Device
from kernelfarm.model.job import DefineValue, describe_point
from kernelfarm.model.result import Result, Status
from kernelfarm.model.sequential_test import DEFAULT_MARGIN, Verdict
from kernelfarm.model.studies import cost_of


def by_cost(trials: Iterable[Result]) -> list[Result]:
    return sorted((each for each in trials if each.timing), key=cost_of)


@dataclass(kw_only=True)
class Tuning:
    """One search: a benchmark at one set of sizes, on one model of device."""

    name: str
    sizes: dict[str, int]
    device: Device | None = field(repr=False)
    pool: str = ""
    strategy: str
    # "time" or "energy".
    minimize: str = "time"
    # The defines with more than one value, and how many configurations they make before `where`.
    searched: list[str]
    space: int
    # In the order that they ended. The first `resumed` trials come from an earlier search.
    trials: Results = field(default_factory=Results, repr=False)
    resumed: int = 0
    # "exhausted", "trials", "budget", or "failed" if `problem` ended it.
    stop: str = "budget"
    problem: str | None = None
    # With no expect: why the configurations' outputs can't be trusted.
    doubt: str | None = None
    best: Result | None = field(default=None, repr=False)
    runner_up: Result | None = field(default=None, repr=False)
    # Compares those two. B is the one that led before they met, and is `best` unless it proved slower.
    comparison: Comparison | None = field(default=None, repr=False)
    # In place of that, for energy: the best's joules over the runner-up's, in each round that they were measured in.
    energy_ratios: list[float] = field(default_factory=list, repr=False)
    margin: float = field(default=DEFAULT_MARGIN, repr=False)
    # Triton's and Helion's, whose configurations are among the defines that were searched.
    autotuners: list[Autotuner] = field(default_factory=list, repr=False)
    # What --write and --export wrote, for all the searches together.
    files: list[str] = field(default_factory=list, repr=False)
    # The id under which `kfarm report` and the dashboard show all the searches of one command.
    study: str = ""
    _struck: set[str] = field(default_factory=set, init=False, repr=False)

    @property
    def title(self) -> str:
        return f"{self.name} {describe_point(self.sizes)}".strip()

    @property
    def confirmed(self) -> bool:
        """Whether the best beat the runner-up by more than the margin, when they were timed in turn."""
        if self.energy_ratios:
            return max(self.energy_ratios) < 1 / (1 + self.margin) and not self.doubt
        return bool(self.comparison and self.comparison.verdict in (Verdict.FASTER, Verdict.SLOWER) and not self.doubt)

    @property
    def has_winner(self) -> bool:
        """Whether the best is fit to be kept."""
        return bool(self.best and not (self.doubt or self.problem))

    @property
    def winning_configs(self) -> dict[str, dict[str, Any]]:
        """By kernel: the keywords of the best's triton.Config or helion.Config."""
        defines = self.best.defines if self.best and self.has_winner else {}
        chosen = ((each, str(defines.get(each.define))) for each in self.autotuners)
        return {each.kernel: each.configs[text] for each, text in chosen if text in each.configs}

    def strike(self, at: int, status: Status, message: str, cause: Cause | None) -> None:
        """Fail a trial that the farm had passed."""
        self.trials[at] = dataclasses.replace(self.trials[at], status=status, message=message, cause=cause, timing=None)
        self._struck.add(self.trials[at].job)

    def is_clients_verdict(self, trial: Result) -> bool:
        """Whether the tracker lacks that trial's outcome, since it was struck out or was never a job."""
        return not trial.job or trial.job in self._struck

    def configuration(self, trial: Result) -> dict[str, DefineValue]:
        return {name: value for name, value in trial.defines.items() if name in self.searched}

    def to_json(self) -> dict[str, Any]:
        plain = (
            "name",
            "sizes",
            "pool",
            "strategy",
            "minimize",
            "energy_ratios",
            "searched",
            "space",
            "resumed",
            "stop",
            "problem",
            "doubt",
            "confirmed",
            "winning_configs",
            "files",
            "study",
        )
        return {
            **{name: getattr(self, name) for name in plain},
            "device": self.device and dataclasses.asdict(self.device),
            "best": self.best and self.best.to_json(),
            "runner_up": self.runner_up and self.runner_up.to_json(),
            "comparison": self.comparison and self.comparison.to_json(),
            "trials": [
                {
                    **{name: getattr(each, name) for name in ("job", "defines", "status", "message", "checked")},
                    "median_s": each.timing and each.timing.median_s,
                    "joules": each.energy and each.energy.joules,
                }
                for each in self.trials
            ],
        }

    def to_t4(self) -> dict[str, Any]:
        """Return the trials in Kernel Tuner's T4 format."""
        trials = ((self.configuration(trial), trial) for trial in self.trials)
        return t4.document(self.name, self.sizes, self.device, trials, self.minimize)


def lack_of_energy(tuning: Tuning, trial: Result) -> str | None:
    """Say why a trial that has passed can't be ranked, if it can't."""
    if tuning.minimize != "energy" or not trial.ok or trial.energy:
        return None
    return trial.warning_for(Code.NO_ENERGY) or "its energy is unknown"
