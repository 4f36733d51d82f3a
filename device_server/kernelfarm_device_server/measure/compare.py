"""Two kernels, each in processes and memory of its own, timed in turn until there is a verdict or no more time."""

import dataclasses
import random
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from kernelfarm.model.causes import Code, ComparedSide, Phase, Warned
from kernelfarm.model.device import DeviceKind
from kernelfarm.model.draws import FIRST_DRAW
from kernelfarm.model.job import CacheMode, Gate, Waiver
from kernelfarm.model.result import Status, StopReason, TaskFailedError
from kernelfarm.model.sequential_test import SignTest, Verdict
from kernelfarm.model.tasks import JobTask
from kernelfarm_device_server import sampling, summaries, turns
from kernelfarm_device_server.executor import Execution
from kernelfarm_device_server.measure import Measurement, first_steps
from kernelfarm_device_server.measure.cross_check import cross_check
from kernelfarm_device_server.measure.single import check_and_time
from kernelfarm_device_server.slots import InputSets, Slots, can_change_inputs
from kernelfarm_device_server.steps import (
    Check,
    Fill,
    Forget,
    LaunchFirst,
    Observations,
    Observe,
    Sample,
    Samples,
    Snapshot,
    Step,
    WarmUp,
)

DEFAULT_BUDGET_S = 20.0
MOST_REPLICATES = 1000
# While a large slowdown can't be ruled out, a comparison may take this many times its budget and fewest replicates.
OVERTIME = 5
# Changing sides wakes two processes, so a short kernel's turn is about this long.
TURN_S, FEWEST_PER_TURN, MOST_PER_TURN = 0.001, 2, 8
# The device is already warm, and both sides gain alike from any further warming, so a replicate's warm-up is short.
WARM_UP_WINDOW_S = 0.002


@dataclass
class Contender:
    run: Execution
    slots: Slots
    sets: InputSets
    alone: Measurement
    warnings: list[Warned]
    # Each turn's, of all the replicates.
    samples: list[Samples] = field(default_factory=list)
    # The draw that its buffers hold.
    draw: int = FIRST_DRAW


@dataclass(frozen=True)
class Rules:
    """What is the same for both sides, so that it can't favour one."""

    rotates: bool
    # The other side's turn has evicted a kernel's code and data, which a short kernel must first fetch again.
    lead_in: int
    per_turn: int
    cores: Sequence[int]


async def compare(task: JobTask, sides: Sequence[Execution], cores: Sequence[int], is_exclusive: bool) -> Measurement:
    """`sides` are A and B. On a card that allows one process, each takes a whole replicate's samples in one turn."""
    pairing = task.job.pairing
    assert pairing
    for run, other in zip(sides, reversed(task.job.sides), strict=True):
        run.is_against_host_code = other.programs[0].calls_host_code
    contenders, gate = [await _qualify(side) for side in sides], pairing.gate or Gate()
    contenders[1].warnings += await _hold_to_baseline(contenders, gate) if gate.cross_checked else []
    for each in contenders:
        each.run.phase = Phase.REPLICATE
    rules, chance = _choose_rules(contenders, cores), random.Random()
    test, ratios = SignTest(pairing.margin, pairing.alpha, task.family), list[float]()
    start, budget_s = time.monotonic(), pairing.budget_s or DEFAULT_BUDGET_S
    fewest = 1 if pairing.budget_s else 2 * test.fewest_replicates
    observed, stop = list[Observations](), None
    while stop is None:
        before = [len(each.samples) for each in contenders]
        # Addresses matter to speed, so which side gets the device's first ones is left to chance.
        shuffled = chance.sample(contenders, 2)
        for together in ([each] for each in shuffled) if is_exclusive else [shuffled]:
            observed.append(await _replicate(together, rules, chance))
        a, b = (each.samples[start:] for each, start in zip(contenders, before, strict=True))
        ratios.append(summaries.ratio_of(a, b, are_paired=not is_exclusive))
        if pairing.margin_s:
            so_far = summaries.timing_of(contenders[0].samples, StopReason.BUDGET, sampling.MOST_SAMPLES)
            test = dataclasses.replace(test, margin=pairing.margin_at(so_far.median_s))
        judged, spent_s = test.judge(ratios), time.monotonic() - start
        is_spent = spent_s >= budget_s and len(ratios) >= fewest
        if judged.leaves_open(gate.most_slowdown):
            is_spent = spent_s >= OVERTIME * budget_s and len(ratios) >= OVERTIME * test.fewest_replicates
        if judged.verdict != Verdict.INCONCLUSIVE:
            stop = StopReason.CONVERGED
        elif is_spent or len(ratios) >= MOST_REPLICATES:
            stop = StopReason.BUDGET
    for each in contenders:
        await each.run.check(Forget())
    return _summarise(contenders, rules, observed, stop, ratios)


async def _qualify(run: Execution) -> Contender:
    """A side goes through every check alone, and is warmed up for long enough to learn its inputs if it can."""
    job = run.tasks[0].job
    slots, about_inputs = await first_steps.prepare(run)
    sets = InputSets(job, slots)
    alone = await check_and_time(run, slots, sets, dataclasses.replace(job.policy, samples=1, warmup=None))
    await run.release_runner(for_good=True)
    warnings = list(about_inputs)
    if not job.is_checked:
        warnings.append(Warned(Code.UNCHECKED, "it has no expect, so it is unchecked"))
    if alone.learns_inputs:
        said = "it is quicker on inputs that it has seen, so both sides were timed on new ones"
        warnings.append(Warned(Code.LEARNS_INPUTS, said))
    return Contender(run, slots, sets, alone, warnings)


async def _hold_to_baseline(contenders: Sequence[Contender], gate: Gate) -> list[Warned]:
    a, b = ((each.run, each.slots) for each in contenders)
    differences, unsteady = await cross_check(a, b, gate.cross_checked)
    said = "A's '{}' differs from one run to the next, so B's couldn't be checked against it"
    warnings = [Warned(Code.UNCHECKED, said.format(name)) for name in unsteady]
    if not differences:
        return warnings
    message = f"on the same inputs, its outputs differ from A's. {next(iter(differences.values()))}"
    if gate.waiver == Waiver.ACCEPTED:
        return [*warnings, Warned(Code.OUTPUTS_DIFFER, message)]
    failure = TaskFailedError(Status.WRONG_ANSWER, f"{message} {gate.remedy}", Code.OUTPUTS_DIFFER, Phase.CHECKING)
    failure.side = ComparedSide.B
    raise failure


def _choose_rules(contenders: Sequence[Contender], cores: Sequence[int]) -> Rules:
    run, timings = contenders[0].run, [each.alone.timing for each in contenders if each.alone.timing]
    is_asked = (run.tasks[0].job.policy.rotate or 0) > 1 and any(
        can_change_inputs(each.run.tasks[0].job) for each in contenders
    )
    is_short = timings[0].cache == CacheMode.WARM and min(each.median_s for each in timings) < sampling.LONG_PASS_S
    rotates = is_asked or any(each.alone.learns_inputs for each in contenders)
    sample_s = max(each.median_s * each.calls_per_sample for each in timings)
    per_turn = min(max(round(TURN_S / sample_s), FEWEST_PER_TURN), MOST_PER_TURN) if is_short else 1
    if rotates:  # a turn's inputs must all be in their slots at once
        per_turn = min(per_turn, *(each.sets.most_at_once - 1 for each in contenders))
    return Rules(rotates, int(is_short), per_turn, cores if run.device.kind == DeviceKind.CPU else ())


async def _replicate(contenders: Sequence[Contender], rules: Rules, chance: random.Random) -> Observations:
    """Each side gets a new runner, which is paused but for its own turns, since a kernel's threads may spin."""
    policy = contenders[0].run.tasks[0].job.policy
    for each in contenders:
        each.run.spent_s, each.draw = 0.0, FIRST_DRAW  # the timeout is for each replicate
        await each.run.open_device()
    for each in contenders:
        await each.run.check(Fill(each.slots.first, FIRST_DRAW))
        await first_steps.load_again(each.run, each.slots.first)
        (await each.run.runner()).pause()
    spare_s = min(each.run.limit_s - each.run.spent_s for each in contenders) / 2
    deadline, core = time.monotonic() + spare_s, chance.choice(rules.cores) if rules.cores else None
    for each in contenders:
        await _take_turn(each, LaunchFirst(each.slots.first), WarmUp(policy.warmup, spare_s, WARM_UP_WINDOW_S))

    watcher, own_s = contenders[0], -time.process_time()
    await _take_turn(watcher, watcher.run.watch([each.run for each in contenders[1:]]))
    for order, count in turns.blocks(len(contenders), rules.per_turn, policy.samples, time.monotonic, deadline, chance):
        before = time.monotonic()
        slots = [await _next_inputs(each, rules.lead_in + count) if rules.rotates else () for each in contenders]
        own_s += time.monotonic() - before  # the checkers'
        for at in order:
            (samples,) = await _take_turn(contenders[at], Sample(count, None, slots[at], rules.lead_in, core))
            contenders[at].samples.append(samples)
            own_s += samples.cpu_s if contenders[at] is not watcher else 0
    (seen,) = await _take_turn(watcher, Observe(own_s + time.process_time()))

    for each in contenders:
        await _take_turn(each, Snapshot(each.slots.sampled))
        await each.run.check(Check(each.slots.sampled, each.draw, Phase.REPLICATE))
        await each.run.release_runner(for_good=True)
    observations: Observations = seen
    return observations


async def _next_inputs(side: Contender, count: int) -> tuple[int, ...]:
    taken, fills = side.sets.take(count, ahead=side.sets.most_at_once)
    await side.run.check(*fills)
    side.draw = side.sets.draw_in[taken[-1]]
    return taken


async def _take_turn(side: Contender, *steps: Step) -> list[Any]:
    runner = await side.run.runner()
    runner.resume()
    results = await side.run.run(*steps)
    runner.pause()
    return results


def _summarise(
    contenders: Sequence[Contender],
    rules: Rules,
    observed: Sequence[Observations],
    stop: StopReason,
    ratios: list[float],
) -> Measurement:
    timings, warnings = [], []
    for each in contenders:
        timing = summaries.timing_of(each.samples, stop, sampling.MOST_SAMPLES)
        drawn = each.run.tasks[0].job.policy.rotate or sum(len(turn.seconds) for turn in each.samples)
        timings.append(
            dataclasses.replace(timing, conditions=observed[-1].conditions, input_sets=drawn if rules.rotates else None)
        )
        own = [
            *each.warnings,
            *_distinct(warning for turn in each.samples for warning in turn.warnings),
            *each.run.warn_of_output(),
        ]
        warnings += [dataclasses.replace(warning, side=each.run.side) for warning in own]
    warnings += _distinct(warning for seen in observed for warning in seen.warnings)
    old, new = (each.alone for each in contenders)
    return dataclasses.replace(
        new,
        timing=timings[1],
        warnings=warnings,
        baseline_host_files=old.host_files,
        baseline_timing=timings[0],
        ratios=tuple(ratios),
    )


def _distinct(warnings: Iterable[Warned]) -> list[Warned]:
    """Each replicate words the same trouble with other numbers."""
    return list({warning.code: warning for warning in warnings}.values())
