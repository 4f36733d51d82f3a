"""connect() and Farm, the entry points of the Python API."""

import contextlib
import copy
import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, TypeAlias, cast

from kernelfarm.client.admin import Access
from kernelfarm.client.baselines import Baselines
from kernelfarm.client.connection import Connection
from kernelfarm.client.downloads import Downloads
from kernelfarm.client.git import Revision
from kernelfarm.client.options import Overrides, Selectors
from kernelfarm.client.records_client import RecordsClient
from kernelfarm.client.result_lists import Comparisons, Evaluation, Results
from kernelfarm.client.run import Run, inheritance_from, stored_run
from kernelfarm.client.submission import Submitter, context_of, finish_or_cancel
from kernelfarm.model.device import Device
from kernelfarm.model.errors import UsageError
from kernelfarm.model.overview import FarmStatus, RunSummary
from kernelfarm.model.result import Result
from kernelfarm.model.sequential_test import DEFAULT_ALPHA
from kernelfarm.transport import wire
from kernelfarm.transport.address import Address
from kernelfarm.transport.logins import CLIENTS, find_tracker
from kernelfarm.v1 import farm_pb2

if TYPE_CHECKING:
    from kernelfarm.client.backfill import Backfill
    from kernelfarm.client.bisection import Bisection
    from kernelfarm.client.commands import OnOutput, StartedCommand
    from kernelfarm.client.comparer import Comparer
    from kernelfarm.client.tuning.result import Tuning
    from kernelfarm.history.series import Series
    from kernelfarm.manifest.benchmark import Benchmark

PathLike: TypeAlias = str | os.PathLike[str]
Benchmarks: TypeAlias = "Benchmark | PathLike | Iterable[Benchmark | PathLike]"
Side: TypeAlias = "Benchmarks | Run"
Targets: TypeAlias = str | Sequence[str] | None
Documents: TypeAlias = PathLike | Mapping[str, str] | Iterable[PathLike | Mapping[str, str]]
Labels: TypeAlias = Mapping[str, object] | None


def connect(url: str | None = None, *, token: str | None = None, ca: PathLike | None = None) -> "Farm":
    """Connect to the tracker at `url`, or $KFARM_TRACKER, or that of the latest login; or else start a private farm.

    `token` and `ca`, a file, default to $KFARM_TOKEN and $KFARM_CA, and then to those of a login to that tracker.
    """
    return Farm(find_tracker(url, CLIENTS, token, ca))


class Farm:
    """Get one from connect(). Close it, or use it in a with statement. Threads may share one."""

    def __init__(self, address: Address | None = None) -> None:
        self._connection = Connection(address)
        self.address = self._connection.address
        self.access = Access(self._connection)
        self._submitter, self._records = Submitter(self._connection), RecordsClient(self._connection)
        self.baselines = Baselines(self._connection, self._submitter)

    @property
    def is_private(self) -> bool:
        return self._connection.is_private

    def run(self, benchmarks: Benchmarks, **options: Any) -> Results:
        """Build, check and time, and return the results in order. The options are those of submit()."""
        return finish_or_cancel(self.submit(benchmarks, **options)).results

    def submit(
        self,
        benchmarks: Benchmarks,
        *,
        on: Selectors | None = None,
        sizes: Mapping[str, object] | None = None,
        defines: Mapping[str, object] | None = None,
        samples: int | None = None,
        warmup: int | None = None,
        rotate: int | None = None,
        cache: str | None = None,
        timeout: float | None = None,
        build_timeout: float | None = None,
        wait_for_device: float | None = None,
        seed: int | None = None,
        sanitize: bool = False,
        interpret: bool = False,
        energy: bool = False,
        python: str | None = None,
        priority: int = 0,
        save: PathLike | None = None,
        labels: Labels = None,
        todays_manifest: bool = False,
        untuned: bool = False,
    ) -> Run:
        """Return as soon as the run is stored. The options mean what those of `kfarm run` do."""
        overrides = Overrides(
            on=on,
            samples=samples,
            warmup=warmup,
            rotate=rotate,
            cache=cache,
            timeout=timeout,
            build_timeout=build_timeout,
            wait_for_device=wait_for_device,
            seed=seed,
            sanitize=sanitize,
            interpret=interpret,
            energy=energy,
            python=python,
            priority=priority,
            save=save is not None,
        )
        is_tuned = not (untuned or sanitize or interpret)  # those two choose their own device
        return self._plan_and_start(
            benchmarks, sizes, defines, labels, overrides, todays_manifest, arrays=save, is_tuned=is_tuned
        )

    def profile(self, benchmarks: Benchmarks, other: "Benchmarks | None" = None, **options: Any) -> Results:
        """Check and time, and give each result a `profile`. The options are those of submit_profile()."""
        return finish_or_cancel(self.submit_profile(benchmarks, other, **options)).results

    def submit_profile(
        self,
        /,
        benchmarks: Benchmarks,
        other: "Benchmarks | None" = None,
        *,
        sizes: Mapping[str, object] | None = None,
        defines: Mapping[str, object] | None = None,
        labels: Labels = None,
        output: PathLike | None = None,
        todays_manifest: bool = False,
        on_probe: Callable[[Device], object] | None = None,
        **options: Any,
    ) -> Run:
        """With `other`, the run's `profile_differences` say how its profiles differ. Raw reports go to `output`.

        This first waits for the roofline's probes where a device lacks them, and calls `on_probe` with that device.
        """
        from kernelfarm.client.profiling import Profiler

        overrides = dataclasses.replace(Overrides.of(options), profile=True)
        profiler = Profiler(self._submitter, overrides, self.devices, on_probe or (lambda _: None))
        downloads = Downloads(self._connection, reports=_path(output))
        sides = [benchmarks] if other is None else [benchmarks, other]
        return profiler.start(sides, sizes or {}, defines or {}, labels, todays_manifest, downloads)

    def exec(self, /, command: Sequence[str], *, on_output: "OnOutput | None" = None, **options: Any) -> Result:
        """Run a command under a lease, and bring back its files. The options are those of submit_exec().

        `on_output` is called with 1 or 2, for standard output or standard error, and that stream's next bytes.
        """
        return self.submit_exec(command, **options).finish(on_output or (lambda *_: None))

    def submit_exec(
        self,
        command: Sequence[str],
        *,
        folder: PathLike = ".",
        send: Sequence[PathLike] | None = None,
        fetch: Sequence[str] = (),
        devices: int = 1,
        env: Mapping[str, str] | None = None,
        on: Selectors | None = None,
        python: str | None = None,
        timeout: float | None = None,
        wait_for_device: float | None = None,
        priority: int = 0,
        labels: Labels = None,
    ) -> "StartedCommand":
        """Return as soon as the command is stored. The options mean what those of `kfarm exec` do."""
        from kernelfarm.client.commands import start_command

        overrides = Overrides(on=on, python=python, timeout=timeout, wait_for_device=wait_for_device, priority=priority)
        asked = command, Path(folder), send, fetch, devices, env or {}, labels
        return start_command(self._submitter, *asked, overrides)

    def backfill(
        self,
        /,
        benchmarks: str | Sequence[str],
        *,
        wait: bool = True,
        on_run: Callable[[Run], object] | None = None,
        **options: Any,
    ) -> "Backfill":
        """Time each commit of a range such as "kernels@v1.0..main", in a run of its own. Options are submit()'s."""
        from kernelfarm.client.backfill import backfill

        submit: Any = functools.partial(self.submit, **options)
        return backfill(benchmarks, submit, (on_run or (lambda _: None)) if wait else None)

    def bisect(
        self,
        /,
        benchmark: PathLike,
        good: str,
        bad: str,
        *,
        on_step: Callable[[str], object] | None = None,
        **options: Any,
    ) -> "Bisection":
        """Find the commit after `good`, up to `bad`, that made it slower. The options are those of submit_compare()."""
        from kernelfarm.client.bisection import Bisector

        return Bisector(self._comparer(**options), Path(benchmark), on_step or (lambda _: None)).bisect(good, bad)

    def build(self, benchmarks: Benchmarks, target: Targets = None, **options: Any) -> Results:
        """Compile and verify only. The options are those of submit_build()."""
        return finish_or_cancel(self.submit_build(benchmarks, target, **options)).results

    def submit_build(
        self,
        benchmarks: Benchmarks,
        target: Targets = None,
        *,
        on: Selectors | None = None,
        sizes: Mapping[str, object] | None = None,
        defines: Mapping[str, object] | None = None,
        build_timeout: float | None = None,
        output: PathLike | None = None,
        python: str | None = None,
        todays_manifest: bool = False,
    ) -> Run:
        """Build for each target, or else for the device that `on` selects. Binaries are written to `output`."""
        overrides = Overrides(on=on, python=python, target=target, build_timeout=build_timeout, build_only=True)
        return self._plan_and_start(benchmarks, sizes, defines, None, overrides, todays_manifest, binaries=output)

    def compare(self, a: Side, b: Side, **options: Any) -> Comparisons:
        """Say whether B is slower than A. The options are those of submit_compare()."""
        return finish_or_cancel(self.submit_compare(a, b, **options)).comparisons

    def submit_compare(self, /, a: Side, b: Side, **options: Any) -> Run:
        """A side is benchmarks, a Run, or text as `kfarm compare` takes it.

        The options are margin, alpha, budget and accept, and those of submit() except for sanitize, interpret,
        energy and save.
        """
        return self._comparer(**options).compare(a, b)

    def regress(self, benchmarks: Side, baseline: str, **options: Any) -> Comparisons:
        """Run a baseline's jobs again beside these. The options are those of submit_compare()."""
        return finish_or_cancel(self.submit_regress(benchmarks, baseline, **options)).comparisons

    def submit_regress(self, /, benchmarks: Side, baseline: str, **options: Any) -> Run:
        return self._comparer(**options).regress(benchmarks, baseline)

    def eval(self, problem: Documents, solutions: Documents, **options: Any) -> Evaluation:
        """Judge each solution against its problem's reference. The options are those of submit_eval()."""
        return cast(Evaluation, finish_or_cancel(self.submit_eval(problem, solutions, **options)).comparisons)

    def submit_eval(
        self,
        /,
        problem: Documents,
        solutions: Documents,
        *,
        sizes: Mapping[str, object] | None = None,
        max_size: int | None = None,
        precision: str = "fp32",
        rtol: float | None = None,
        atol: float | None = None,
        margin: float | None = None,
        alpha: float = DEFAULT_ALPHA,
        budget: float | None = None,
        interpret: bool = False,
        resume: bool = True,
        labels: Labels = None,
        **options: Any,
    ) -> Run:
        """Each side is paths, or a dict from names to source text. The options are those of `kfarm eval`."""
        from kernelfarm.client.evaluating import Evaluator, Request
        from kernelfarm.client.pairing import ComparisonRules

        request = Request(sizes or {}, max_size, precision, rtol, atol, ComparisonRules(margin, alpha, budget))
        overrides = dataclasses.replace(Overrides.of(options, without=("seed", "rotate")), interpret=interpret)
        return Evaluator(self._connection, self._submitter).start(
            problem, solutions, request, overrides, labels, resume
        )

    def tune(
        self,
        /,
        benchmark: "Benchmark | PathLike",
        *,
        strategy: str | None = None,
        trials: int | None = None,
        budget: float | None = None,
        resume: bool | None = None,
        margin: float | None = None,
        minimize: str = "time",
        sizes: Mapping[str, object] | None = None,
        defines: Mapping[str, object] | None = None,
        labels: Labels = None,
        on_trial: Callable[["Tuning"], None] | None = None,
        todays_manifest: bool = False,
        write: bool = False,
        export: PathLike | None = None,
        **options: Any,
    ) -> list["Tuning"]:
        """Search the defines, once for each set of sizes and each device. The options are those of `kfarm tune`.

        `on_trial` is called after each trial, in that search's thread.
        """
        from kernelfarm.client.pairing import ComparisonRules
        from kernelfarm.client.selection import select
        from kernelfarm.client.tuning.tuner import SearchLimits, Tuner

        effort, rules, overrides = (
            SearchLimits(strategy, trials, budget, resume, minimize),
            ComparisonRules(margin),
            Overrides.of(options),
        )
        with contextlib.ExitStack() as held:
            chosen = select(benchmark, held, todays_manifest=todays_manifest)
            tuner = Tuner(self._connection, self._submitter, chosen, sizes or {}, defines or {}, effort, overrides)
            if write:
                tuner.require_writable()
            tunings = tuner.run(self.devices, rules, labels, on_trial or (lambda _: None))
            tuner.keep(tunings, write=write, folder=_path(export))
            return tunings

    def history(
        self, name: str, *, runs: int = 200, branch: str | None = None, labels: Labels = None, until: str | None = None
    ) -> list["Series"]:
        """Return a benchmark's series and their steps, from that many of its latest runs, up to the run `until`."""
        from kernelfarm.history.series import series_of

        return series_of(name, self._records.past_timings(name, runs, branch, labels, until))

    def runs(
        self, limit: int = 50, *, own: bool = False, kind: str | None = None, labels: Labels = None
    ) -> list[RunSummary]:
        """List the latest runs, newest first."""
        return self._records.runs(limit, own=own, kind=kind, labels=labels)

    def get(self, run_id: str, *, save: PathLike | None = None, output: PathLike | None = None) -> Run:
        """Return an earlier run with the results that it has now. "last" names your latest run.

        Its results' artifacts are written to `output`.
        """
        run_id = self._records.resolve(run_id)
        if save is not None and not any(job.policy.save for job in self._records.jobs(run_id)):
            raise UsageError(f"run {run_id} kept no arrays. `kfarm rerun {run_id} --save DIR` makes them again.")
        downloads = Downloads(self._connection, None, _path(save), reports=_path(output))
        run = stored_run(self._connection, run_id, downloads)
        if run.context.resumes:
            with contextlib.suppress(UsageError):  # retention has deleted an earlier part
                return stored_run(
                    self._connection, run_id, downloads, inheritance_from(self._connection, run.context.resumes)
                )
        return run

    def rerun(self, run_id: str, **options: Any) -> Results:
        """Measure an earlier run's jobs again. The options are those of submit_rerun()."""
        return finish_or_cancel(self.submit_rerun(run_id, **options)).results

    def submit_rerun(
        self, /, run_id: str, *, save: PathLike | None = None, labels: Labels = None, **options: Any
    ) -> Run:
        """Submit an earlier run's jobs again, from the tracker's record of them.

        It takes the options of submit(), except for sizes, defines and seed.
        """
        overrides = Overrides(save=save is not None, seed=None, **options)
        earlier = self._records.summary(self._records.resolve(run_id))
        if earlier.context.kind == "exec":
            raise UsageError(
                f"run {earlier.run} is a command, whose files come back only to `kfarm exec`. Run that again."
            )
        jobs = overrides.apply(self._records.jobs(earlier.run))
        # With a new `on`, jobs that differed only in their selectors become identical, so keep one of each.
        distinct = {wire.to_bytes(job): job for job in jobs}.values() if overrides.on else jobs
        more = context_of("", Revision(), labels).labels
        # With the labels of its evaluation or its search, this run would be taken for one to resume.
        context = dataclasses.replace(earlier.context, labels=earlier.context.users_labels | more, resumes=(), study="")
        context = dataclasses.replace(context, a_jobs=0) if overrides.on else context  # the jobs may be others now
        downloads = Downloads(self._connection, arrays=_path(save))
        return self._submitter.start(list(distinct), {}, context, overrides.priority, downloads)

    def cancel(self, run_id: str) -> int:
        """End a run's unfinished jobs as cancelled, and return how many there were."""
        return Run(self._connection, self._records.resolve(run_id), Downloads(self._connection)).cancel()

    def devices(self) -> list[Device]:
        return self._connection.devices()

    def status(self, *, jobs: int = 50, own_runs: bool = False) -> FarmStatus:
        """Describe up to that many unfinished jobs, and the latest runs of everyone or of the caller."""
        request = farm_pb2.GetStatusRequest(jobs=jobs, own_runs=own_runs)
        return wire.decode(FarmStatus, self._connection.ask(self._connection.farm.GetStatus, request))

    def close(self) -> None:
        """Unfinished runs go on at a tracker, and are cancelled on a private farm."""
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self.close()

    def _plan_and_start(
        self,
        benchmarks: Benchmarks,
        sizes: Mapping[str, object] | None,
        defines: Mapping[str, object] | None,
        labels: Labels,
        overrides: Overrides,
        todays_manifest: bool,
        binaries: PathLike | None = None,
        arrays: PathLike | None = None,
        is_tuned: bool = False,
    ) -> Run:
        from kernelfarm.client.selection import select  # slow to import, and most commands plan nothing
        from kernelfarm.manifest.plan import read_sweep

        with contextlib.ExitStack() as held:
            chosen = select(benchmarks, held, todays_manifest=todays_manifest)
            tuned = chosen.tuned_planning(self.devices, overrides) if is_tuned else None
            plan = chosen.plan(read_sweep(chosen.benchmarks, sizes or {}, defines or {}), overrides.seed or 0, tuned)
            context = context_of("build" if overrides.build_only else "run", chosen.revision, labels)
            context = dataclasses.replace(context, notes=tuple(chosen.notes))
            by_target = len(overrides.targets) > 1
            downloads = Downloads(
                self._connection, _path(binaries), _path(arrays), by_target=by_target, inputs=plan.blobs
            )
            return self._submitter.start(overrides.apply(plan.jobs), plan.blobs, context, overrides.priority, downloads)

    def _watched_by(self, on_start: Callable[[Run], None]) -> "Farm":
        """Return this farm as one whose runs are each passed to `on_start`."""
        watched = copy.copy(self)
        watched._submitter = self._submitter.watched_by(on_start)
        watched.baselines = Baselines(self._connection, watched._submitter)
        return watched

    def _comparer(
        self,
        margin: float | None = None,
        alpha: float = DEFAULT_ALPHA,
        budget: float | None = None,
        sizes: Mapping[str, object] | None = None,
        defines: Mapping[str, object] | None = None,
        labels: Labels = None,
        accept: str | Sequence[str] | None = None,
        todays_manifest: bool = False,
        untuned: bool = False,
        **options: Any,
    ) -> "Comparer":
        from kernelfarm.client.comparer import Comparer
        from kernelfarm.client.gate import read_patterns
        from kernelfarm.client.pairing import ComparisonRules

        rules, overrides = ComparisonRules(margin, alpha, budget), Overrides.of(options)
        planning = sizes or {}, defines or {}, labels, read_patterns("accept", accept), todays_manifest, untuned
        return Comparer(self._connection, self._submitter, self.devices, rules, overrides, *planning)


def _path(path: PathLike | None) -> Path | None:
    if not isinstance(path, str | os.PathLike | None):
        raise UsageError(f"save and output name a folder, unlike {path!r}.")
    return None if path is None else Path(path)
