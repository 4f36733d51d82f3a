"""Runs the searches of one `kfarm tune` concurrently: one for each set of sizes and model of device."""

import dataclasses
import functools
import math
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path

from kernelfarm.client.connection import Connection
from kernelfarm.client.downloads import Downloads
from kernelfarm.client.options import Overrides
from kernelfarm.client.pairing import ComparisonRules
from kernelfarm.client.run import Run
from kernelfarm.client.selection import Selection
from kernelfarm.client.submission import Submitter, finish_or_cancel
from kernelfarm.client.tuning import listing, search_runs
from kernelfarm.client.tuning.agreement import doubt_lone_winner, strike_out_dissenters
from kernelfarm.client.tuning.confirmation import confirm, confirm_energy
from kernelfarm.client.tuning.exports import export
from kernelfarm.client.tuning.result import Tuning, lack_of_energy
from kernelfarm.client.tuning.search import UNINFORMATIVE, Search
from kernelfarm.client.tuning.strategies import Strategy, shuffled
from kernelfarm.client.winners import read_winners, write_winners
from kernelfarm.manifest.benchmark import winners_file
from kernelfarm.manifest.definition import Plan
from kernelfarm.manifest.plan import read_sweep
from kernelfarm.manifest.space import Space, key_of, nothing_to_search, spaces_of
from kernelfarm.manifest.sweep import Point
from kernelfarm.model.autotuners import Autotuner
from kernelfarm.model.device import Device
from kernelfarm.model.errors import UsageError, suggest
from kernelfarm.model.job import Job, Model, Placement
from kernelfarm.model.limits import own_limits
from kernelfarm.model.overview import Context
from kernelfarm.model.result import Result, job_position, result_place
from kernelfarm.model.selector import Selector
from kernelfarm.version import __version__

Labels = Mapping[str, object] | None
OnTrial = Callable[[Tuning], None]
STRATEGIES = ("exhaustive", "random", "optuna")
DEFAULT_TRIALS = 100
# If this many configurations all fail to be planned, the manifest itself is wrong.
_FIRST_TRIES = 50
# Long enough for a device's server to restart.
_RESTART_WAIT_S = 60.0


@dataclass(frozen=True)
class SearchLimits:
    strategy: str | None = None
    trials: int | None = None
    budget: float | None = None
    resume: bool | None = None
    minimize: str = "time"

    def __post_init__(self) -> None:
        if self.minimize not in ("time", "energy"):
            raise UsageError(f"--minimize is time or energy, not '{self.minimize}'.")
        if not (self.trials is None or (isinstance(self.trials, int) and self.trials > 0)):
            raise UsageError(f"--trials must be a whole number above 0, not {self.trials!r}.")
        if not (
            self.budget is None or (isinstance(self.budget, int | float) and 0 < self.budget < threading.TIMEOUT_MAX)
        ):
            raise UsageError(f"--budget must be a number of seconds above 0, not {self.budget!r}.")

    @property
    def chosen_strategy(self) -> str:
        """With a limit, the default is random, since an exhaustive search that is cut short tries only one corner."""
        return self.strategy or ("random" if self.trials or self.budget else "exhaustive")

    @property
    def most_trials(self) -> float:
        return self.trials or (math.inf if self.budget or self.chosen_strategy == "exhaustive" else DEFAULT_TRIALS)


class Tuner:
    def __init__(
        self,
        connection: Connection,
        submitter: Submitter,
        selection: Selection,
        sizes: Mapping[str, object],
        defines: Mapping[str, object],
        limits: SearchLimits,
        overrides: Overrides,
    ) -> None:
        self._connection, self._submitter, self._limits = connection, submitter, limits
        self._overrides = dataclasses.replace(overrides, energy=limits.minimize == "energy")
        if len(found := selection.benchmarks) > 1:
            raise UsageError(f"a search is of one benchmark, and that is {len(found)}. Name one manifest.")
        self._definition, self._seed = found[0]._definition, overrides.seed or 0
        self._given = list(defines)
        self._spaces = spaces_of(self._definition, read_sweep(found, sizes, defines))
        if limits.most_trials == math.inf and not limits.budget:
            remedy = "Give the search --trials or a --budget."
            own_limits().require("sweep_points", max(each.size for each in self._spaces), "the sweep has", remedy)
        self._selection, self._planning = selection, threading.Lock()
        with selection.explaining(selection.chosen[0]):
            selection.prepare(selection.chosen[0], set())
            self._planner = self._definition.planner(self._seed)

    def run(
        self, devices: Callable[[], Sequence[Device]], rules: ComparisonRules, labels: Labels, on_trial: OnTrial
    ) -> list[Tuning]:
        make_strategy(self._limits.chosen_strategy, self._spaces[0], self._seed)  # fails early on a bad name
        samples = {id(space): job for space in self._spaces if (job := self._sample_job(space))}
        if not samples:
            raise UsageError(f"{self._definition.origin}: where: no point of the sweep meets the conditions.")
        spaces, revision = [each for each in self._spaces if id(each) in samples], self._selection.revision
        if past := self._selection.chosen[0].past:
            past.vet(Plan(list(samples.values()), self._planner.blobs), self._selection.title)
        has_autotuner = listing.may_have_autotuner(samples[id(spaces[0])])
        if not (has_autotuner or any(each.searched for each in spaces)):
            raise nothing_to_search(self._definition)
        identity = __version__, list(samples.values()), [each.blocks for each in spaces], self._definition.where
        runs = search_runs.SearchRuns(self._connection, identity, self._limits.resume, revision, labels)
        probed = list(samples.values()) if has_autotuner else [samples[id(spaces[0])]]
        located = self._locate(probed, has_autotuner, runs.context(search_runs.LOCATING))

        present, tunings, searches = devices(), [], []
        for at, own in enumerate(spaces):
            for selector, found in located[at if has_autotuner else 0]:
                autotuners = listing.autotuners_in(found, Downloads(self._connection))
                space = own.with_axes({each.define: tuple(each.configs) for each in autotuners})
                tunings.append(tuning := self._begin(space, found, autotuners))
                if found.device and not tuning.problem:
                    equals = sum(each.model == found.device.model for each in present)
                    searches.append(
                        self._search(tuning, space, selector, equals, runs.context(search_runs.TRYING), on_trial)
                    )
        if not any(each.searched or each.problem for each in tunings):
            raise nothing_to_search(self._definition)
        _adopt(searches, list(runs.earlier_results()))
        _run_all(searches, self._limits.budget)
        for search in searches:
            strike_out_dissenters(search.tuning)
        choose = confirm_energy if self._limits.minimize == "energy" else confirm
        choose(searches, rules, lambda jobs: finish_or_cancel(self._submit(runs.context(search_runs.CONFIRMING), jobs)))
        for tuning in tunings:
            doubt_lone_winner(tuning)
        runs.conclude(tunings)
        return tunings

    def require_writable(self) -> None:
        """Refuse now what would otherwise be found only after the search."""
        if self._selection.chosen[0].past or not (path := winners_file(self._definition)):
            raise UsageError(
                f"--write keeps winners beside a benchmark's file, and {self._selection.title} has none here."
            )
        read_winners(path)

    def keep(self, tunings: Sequence[Tuning], *, write: bool, folder: Path | None) -> None:
        """A define that was given one value with -D is part of the winner too."""
        winners = [(each.best, [*each.searched, *self._given]) for each in tunings if each.best and each.has_winner]
        written = [write_winners(self._definition, winners)] if write and winners else []
        written += export(tunings, folder) if folder else []
        for tuning in tunings:
            tuning.files = [str(each) for each in written]

    def _sample_job(self, space: Space) -> Job | None:
        """Return the job of some allowed configuration, always the same one."""
        strategy, errors = make_strategy("random", space, 0), list[UsageError]()
        while len(errors) < _FIRST_TRIES and (point := strategy.propose()):
            try:
                return self._job(space, Placement(), point)
            except UsageError as error:
                errors.append(error)
        if errors:
            raise errors[0]
        return None

    def _locate(self, samples: Sequence[Job], lists: bool, context: Context) -> list[list[tuple[str, Result]]]:
        """For each job, find the models that the selectors match, by building it or by listing its autotuners."""
        overrides = self._overrides if lists else dataclasses.replace(self._overrides, build_only=True)
        placed = [(at, job) for at, sample in enumerate(samples) for job in overrides.apply([sample])]
        jobs = [listing.as_listing(job, self._limits.trials or DEFAULT_TRIALS) if lists else job for _, job in placed]
        found: list[dict[object, tuple[str, Result]]] = [{} for _ in samples]
        for result in finish_or_cancel(self._submit(context, jobs)).results:
            at, job = placed[job_position(result.job)[0] - 1]
            terms = ",".join(Selector.parse(job.placement.selector).terms)
            found[at].setdefault(result_place(result) if result.device else result.job, (terms, result))
        return [list(each.values()) for each in found]

    def _begin(self, space: Space, found: Result, autotuners: list[Autotuner]) -> Tuning:
        tuning = Tuning(
            name=self._definition.name,
            sizes=space.sizes,
            device=found.device,
            pool=found.pool,
            strategy=self._limits.chosen_strategy,
            minimize=self._limits.minimize,
            searched=space.searched,
            space=space.size,
            autotuners=autotuners,
        )
        if not found.device or not (found.ok or space.searched):
            tuning.stop, tuning.problem = "failed", f"{found.status}: {found.message}"
        return tuning

    def _search(
        self, tuning: Tuning, space: Space, selector: str, devices: int, context: Context, on_trial: OnTrial
    ) -> Search:
        assert tuning.device
        wait_s = max(self._overrides.wait_for_device or 0, _RESTART_WAIT_S)
        placement = Placement(selector, wait_s, required=(Model(tuning.device.backend, tuning.device.name),))
        return Search(
            tuning,
            make_strategy(tuning.strategy, space, self._seed),
            functools.partial(self._job, space, placement),
            functools.partial(self._submit, context),
            placement,
            self._limits.most_trials,
            devices,
            on_trial,
        )

    def _job(self, space: Space, placement: Placement, point: Point) -> Job:
        with self._planning:
            job = self._planner.job(point, set(space.searched))
        (job, *_) = self._overrides.apply([job])
        policy = dataclasses.replace(job.policy, sketch=bool(job.outputs_without_expect))
        return dataclasses.replace(job, placement=placement, policy=policy)

    def _submit(self, context: Context, jobs: Sequence[Job]) -> Run:
        with self._planning:
            blobs = dict(self._planner.blobs)
        return self._submitter.start(jobs, blobs, context, self._overrides.priority)


def make_strategy(name: str, space: Space, seed: int) -> Strategy:
    if name not in STRATEGIES:
        raise UsageError(f"there is no strategy '{name}'. {suggest(name, STRATEGIES)}")
    if name != "optuna":
        return Strategy(space, range(space.size) if name == "exhaustive" else shuffled(space.size, seed))
    try:
        from kernelfarm.client.tuning.optuna_strategy import OptunaStrategy
    except ImportError:
        raise UsageError("--strategy optuna needs Optuna. Install kernelfarm's 'tune' extra.") from None
    return OptunaStrategy(space, seed)


def _adopt(searches: Sequence[Search], earlier: Sequence[Result]) -> None:
    """Give each search its earlier results from the same driver. Those of another can't be ranked with new ones."""
    for search in searches:
        device, sizes = search.tuning.device, search.tuning.sizes
        usable = {
            key_of(each.defines): each
            for each in earlier
            if each.status not in UNINFORMATIVE and each.sizes == sizes and not lack_of_energy(search.tuning, each)
            if each.device and device and each.device.model == device.model and each.pool == search.tuning.pool
        }
        # If every earlier trial failed, the farm may have been at fault, so try them all again.
        for result in usable.values() if any(each.ok for each in usable.values()) else ():
            search.adopt(result)


def _run_all(searches: Sequence[Search], budget_s: float | None) -> None:
    with ThreadPoolExecutor(max(len(searches), 1)) as threads:
        try:
            running = [threads.submit(search.run) for search in searches]
            wait(running, budget_s, FIRST_EXCEPTION)
        finally:  # on Ctrl-C too
            for search in searches:
                search.stop()
    for each in running:
        each.result()
