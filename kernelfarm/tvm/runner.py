"""MetaSchedule's Runner and RunnerFuture, over a farm."""

import contextlib
import dataclasses
import functools
import itertools
import statistics
import threading
import warnings
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, NamedTuple

import tvm_ffi
from tvm.ir.utils import derived_object
from tvm.s_tir.meta_schedule.runner import EvaluatorConfig, PyRunner, PyRunnerFuture, RunnerResult

from kernelfarm.client.connection import UnreachableError
from kernelfarm.client.farm import Farm, Labels, connect
from kernelfarm.client.options import Overrides
from kernelfarm.client.run import Run
from kernelfarm.client.tuning.agreement import split_votes
from kernelfarm.manifest.definition import Plan
from kernelfarm.model.device import Device
from kernelfarm.model.errors import FarmError, ManifestError, UsageError
from kernelfarm.model.result import Result, Status, job_position
from kernelfarm.model.selector import Selector
from kernelfarm.tvm import arguments, candidates

# TVM re-creates an error that passes through it from its class's name. An unregistered one becomes RuntimeError.
for _kind in (FarmError, ManifestError, UnreachableError, UsageError):
    tvm_ffi.register_error(_kind.__name__, _kind)


class _Candidate(NamedTuple):
    signature: arguments.Signature
    artifact: bytes
    answer: "Future[RunnerResult]"


@derived_object
class FarmRunner(PyRunner):  # type: ignore[misc]
    """Measures candidates on a farm: a Farm, a tracker's URL, or else what kernelfarm.connect() finds.

    `on` must suit the target that the candidates are built for: "cpu" for llvm, or "cuda" or "rocm".

    Answers are checked against `reference`, the unscheduled PrimFunc or IRModule, or by `args`, a manifest's tables
    for the function's parameters in order. With neither, a batch's candidates are checked against one another. With no
    `evaluator_config`, the farm's adaptive rule decides how long to sample. The other options are those of
    Farm.submit().
    """

    def __init__(
        self,
        farm: Farm | str | None = None,
        on: str | Device = "cpu",
        evaluator_config: EvaluatorConfig | None = None,
        *,
        reference: Any = None,
        rtol: float | None = None,
        atol: float | None = None,
        args: arguments.Tables | None = None,
        labels: Labels = None,
        **options: Any,
    ) -> None:
        if not isinstance(on, Device) and (not isinstance(on, str) or Selector.parse(on).every_model):
            raise UsageError(f"TVM takes one timing for a candidate, so `on` must choose one model, unlike {on!r}.")
        options = {"on": on, **_timing_options(evaluator_config), **options}
        seed = Overrides.of(options).seed or 0
        tolerances = {key: value for key, value in (("rtol", rtol), ("atol", atol)) if value is not None}
        tables_for = _choose_checks(reference, tolerances, args, seed)
        self._template: Callable[[arguments.Signature], Plan] = functools.cache(
            lambda signature: candidates.plan_template(tables_for(signature))
        )
        self._options = {**options, "labels": labels}
        self._repeat = evaluator_config.repeat if evaluator_config else 1
        self._farm = farm if isinstance(farm, Farm) else connect(farm)
        self._close = None if self._farm is farm else weakref.finalize(self, self._farm.close)

    def run(self, runner_inputs: Sequence[Any]) -> list[Any]:
        """Return once the batch is stored, as one run. TVM may then delete the artifacts."""
        answers: list[Future[RunnerResult]] = [Future() for _ in runner_inputs]
        batch = []
        for given, answer in zip(runner_inputs, answers, strict=True):
            signature, path = arguments.signature_of(given.args_info), Path(given.artifact_path)
            try:
                batch.append(_Candidate(signature, path.read_bytes(), answer))
            except OSError as error:
                answer.set_result(RunnerResult(None, f"{path} can't be read: {error.strerror}."))
        run = self._submit(batch) if batch else None
        return [_FarmFuture(answer, run) for answer in answers]

    def close(self) -> None:
        """Close the connection, unless it was given as a Farm. That also happens when the runner is collected."""
        if self._close:
            self._close()

    def _submit(self, batch: list[_Candidate]) -> Run:
        benchmarks = [
            candidates.as_benchmark(self._template(signature), [each.artifact for each in alike])
            for signature, alike in itertools.groupby(batch, lambda each: each.signature)
        ]
        run = self._farm.submit(benchmarks, **self._options)
        threading.Thread(target=self._follow, args=(run, [each.answer for each in batch]), daemon=True).start()
        return run

    def _follow(self, run: Run, answers: list["Future[RunnerResult]"]) -> None:
        try:
            unchecked = []
            for result in run:
                if result.ok and result.sketches:
                    unchecked.append(result)
                else:
                    answers[job_position(result.job)[0] - 1].set_result(self._translate(result))
            for result in _held_against_one_another(unchecked):
                answers[job_position(result.job)[0] - 1].set_result(self._translate(result))
        except Exception as error:
            for answer in answers:
                if not answer.done():
                    answer.set_exception(error)

    def _translate(self, result: Result) -> RunnerResult:
        if result.status == Status.NO_DEVICE:  # not the candidate's fault, and every other trial would fail too
            raise FarmError(result.message)
        if not (result.ok and result.timing):
            return RunnerResult(None, f"{result.status}: {result.message} (job {result.job})")
        samples = result.timing.samples_s
        parts = min(self._repeat, len(samples))
        ends = [len(samples) * part // parts for part in range(parts + 1)]
        return RunnerResult([statistics.median(samples[start:end]) for start, end in itertools.pairwise(ends)], None)


@derived_object
class _FarmFuture(PyRunnerFuture):  # type: ignore[misc]
    def __init__(self, answer: "Future[RunnerResult]", run: Run | None) -> None:
        self._answer, self._run = answer, run

    def done(self) -> bool:
        return self._answer.done()

    def result(self) -> RunnerResult:
        try:
            return self._answer.result()
        except KeyboardInterrupt:
            if self._run:
                with contextlib.suppress(FarmError):
                    self._run.cancel()
            raise


def _held_against_one_another(results: list[Result]) -> list[Result]:
    """A batch's candidates are schedules of one workload, so all must agree. In a tie, none can be trusted."""
    if len(results) == 1:
        warnings.warn("a candidate had no other to be checked against. Give FarmRunner a reference.", stacklevel=1)
    judged = list(results)
    for vote in split_votes(results):
        for at in (*vote.outvoted, *vote.tied):
            others = "other candidates' and no answer has a majority" if vote.tied else f"that of {vote.most} others"
            message = f"its '{vote.output}' differs from {others}. If it is right, give FarmRunner a reference."
            judged[at] = dataclasses.replace(results[at], status=Status.WRONG_ANSWER, message=message, timing=None)
    return judged


def _timing_options(config: EvaluatorConfig | None) -> dict[str, Any]:
    if config is None:
        return {}
    if min(config.number, config.repeat) < 1:
        raise UsageError(f"number and repeat must be 1 or more, unlike those of {config}.")
    # min_repeat_ms asks for enough calls to get a steady figure, so leave the count to the farm's adaptive rule.
    counts = {} if config.min_repeat_ms else {"samples": config.number * config.repeat, "warmup": 1}
    return {"cache": "cold" if config.enable_cpu_cache_flush else "warm", **counts}


def _choose_checks(
    reference: Any, tolerances: dict[str, float], args: arguments.Tables | None, seed: int
) -> Callable[[arguments.Signature], arguments.Tables]:
    if reference is not None:
        if args is not None:
            raise UsageError("reference and args are two ways to check answers. Give one.")
        return arguments.Reference(reference, tolerances, seed).tables
    if tolerances:
        raise UsageError("rtol and atol go with reference. With args, put them beside the expect.")
    if args is not None:
        return functools.partial(arguments.as_given, args=args)
    return arguments.unchecked
