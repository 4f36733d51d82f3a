"""Puts a problem's draws in its slots, and judges what its kernel has left there, all on the problem's device."""

from collections.abc import Iterator
from typing import Any

from kernelfarm.arrays.namespaces import are_equal, bytes_of, namespace, size_of, to_numpy
from kernelfarm.arrays.numpy_types import as_double, non_finite_count
from kernelfarm.arrays.random_values import Profile
from kernelfarm.model.causes import Code, Phase, Warned
from kernelfarm.model.draws import FIRST_DRAW, WIDE_DRAW, draws_after_samples
from kernelfarm.model.result import Accuracy, Sketch, Status, TaskFailedError
from kernelfarm.python.frameworks import Framework, copy
from kernelfarm.python.sources import Sources
from kernelfarm_device_server.checker import decoys, guards, messages
from kernelfarm_device_server.checker.judge import Judge, worst_accuracy
from kernelfarm_device_server.checker.poison import guard_zone
from kernelfarm_device_server.checker.saving import save_arrays
from kernelfarm_device_server.python import staging
from kernelfarm_device_server.python.arguments import GRADIENT, typed
from kernelfarm_device_server.python.outputs import require_alike
from kernelfarm_device_server.python.problem_draws import Given, ProblemDraw, ProblemDraws
from kernelfarm_device_server.python.problem_slots import Placement, ProblemSlot
from kernelfarm_device_server.python.programs import FIRST_POISON, LAST_POISON
from kernelfarm_device_server.shared_memory import GUARD_BYTES, SlotMapping, traffic_of
from kernelfarm_device_server.steps import Check, Fill, Footprint, Prepare, Staging

_IF_CHANGE_IS_MEANT = "If it should, have the reference change it too."
_IF_GRADIENT = " Gradients that the reference leaves are checked, unless it returns those that matter."
_IF_SHAPED = (
    " In this check, the floats that inputs() sampled were scaled to differ along each axis. If the kernel isn't for "
    "such values, sample them with a generator of your own."
)


class ProblemValidator:
    def __init__(self, job: Prepare, memory: SlotMapping, sources: Sources, framework: Framework) -> None:
        self._job, self._memory, self._framework = job, memory, framework
        self._draws = ProblemDraws(job, sources, framework)
        # The first draw, and the latest other one.
        self._judged: dict[int, tuple[ProblemDraw, list[Judge]]] = {}
        # By slot: a draw's number, and inputs that inputs() may not give again when that draw is checked.
        self._unchecked: dict[int, tuple[int, Given]] = {}
        self._staged: Any = None
        self._is_saved = False

    def describe(self) -> Footprint:
        draw, judges = self._draw(FIRST_DRAW)
        self._refuse_useless_check(draw, judges)
        self._framework.release_unused()  # the reference's temporaries may be most of the card, which the runner needs
        largest = max((size_of(each) for each in draw.given.arguments.buffers), default=0)
        traffic_bytes = traffic_of(draw.given.arguments.buffers) + sum(each.size_bytes for each in draw.outputs)
        return Footprint(self._draws.slot_bytes, draws_after_samples(largest, draw.outputs), traffic_bytes)

    def stage(self, size_bytes: int) -> Staging | None:
        shared, self._staged = staging.allocate(self._framework, size_bytes) or (None, None)
        return shared

    def fill(self, step: Fill) -> tuple[Warned, ...]:
        given = self._draws.inputs(step.draw) if step.inputs_only else self._draw(step.draw)[0].given
        if step.inputs_only:
            self._unchecked[step.slot] = step.draw, given
        slot, placement = self._slot_at(step.slot), Placement(given.arguments)
        slot.describe_arguments(placement)
        for number, (buffer, place) in enumerate(zip(given.arguments.buffers, placement.images, strict=True)):
            image = slot.contents[place]
            copy(image[:GUARD_BYTES], guard_zone(buffer.dtype, 2 * number))
            copy(image[GUARD_BYTES:-GUARD_BYTES], given.storages[number])
            copy(image[-GUARD_BYTES:], guard_zone(buffer.dtype, 2 * number + 1))
        self._framework.synchronize()
        return ()

    def check(self, step: Check) -> Accuracy | None:
        (draw, judges), slot = self._draw(step.draw), self._slot_at(step.slot)
        buffers, placement = draw.given.arguments.buffers, draw.placement
        images = [self._framework.adopt(slot.contents[place]) for place in placement.images]
        for number, (buffer, image) in enumerate(zip(buffers, images, strict=True)):
            guards.check_zones(image, buffer, number)
            if buffer.name not in draw.inputs:
                guards.check_unchanged(image, draw.given.storages[number], buffer, _IF_CHANGE_IS_MEANT)
        try:
            require_alike(slot.outputs(), draw.returned, "the reference returns")
        except ValueError:
            raise TaskFailedError(Status.MEMORY_ERROR, "the kernel has overwritten its runner's memory.") from None
        storages = [self._framework.adopt(slot.contents[place]) for place in placement.outputs]
        storages += [
            image[GUARD_BYTES:-GUARD_BYTES] for it, image in zip(buffers, images, strict=True) if it.name in draw.inputs
        ]
        got = list(map(typed, storages, draw.outputs))
        try:
            accuracies = [self._judge(judge, own, draw, step) for judge, own in zip(judges, got, strict=True)]
        except TaskFailedError:
            self._save(draw, got)
            raise
        if not self._is_saved:
            self._save(draw, got)
        return worst_accuracy(accuracies)

    def sketches(self) -> tuple[Sketch, ...]:
        return ()

    def _judge(self, judge: Judge, got: Any, draw: ProblemDraw, step: Check) -> Accuracy | None:
        poison = None if judge.output.is_initialised else FIRST_POISON if step.draw == FIRST_DRAW else LAST_POISON
        expectation, mismatches = judge.judge(got, poison)
        for mismatch in mismatches:
            self._refuse_unsteady_reference(judge, draw)
            said = messages.describe_mismatch(mismatch, judge.output)
            said += messages.advise_on_problem(mismatch, may_use_tf32=self._job.may_use_tf32)
            said += _IF_GRADIENT if judge.output.name.endswith(GRADIENT) else ""
            said += _IF_SHAPED if draw.profile != Profile.FLAT and not mismatch.unwritten.size else ""
            raise TaskFailedError(Status.WRONG_ANSWER, said, accuracy=judge.accuracy(got, expectation))
        return judge.accuracy(got, expectation) if step.after == Phase.FIRST_LAUNCH else None

    def _draw(self, number: int) -> tuple[ProblemDraw, list[Judge]]:
        if number not in self._judged:
            self._judged = {own: each for own, each in self._judged.items() if own == FIRST_DRAW}
            given = next((given for own, given in self._unchecked.values() if own == number), None)
            draw = self._draws.draw(number, given)
            self._judged[number] = draw, [Judge(each, draw, self._draws, None) for each in draw.outputs]
        return self._judged[number]

    def _slot_at(self, offset: int) -> ProblemSlot:
        return ProblemSlot(self._memory, self._staged, offset, self._draws.slot_bytes)

    def _refuse_useless_check(self, draw: ProblemDraw, judges: list[Judge]) -> None:
        if not draw.outputs and all(size_of(each) for each in draw.given.arguments.buffers):
            raise _useless("reference() returns nothing and changes no input, so any kernel would pass.")
        inputs = (typed(*pair) for pair in zip(draw.given.storages, draw.given.arguments.buffers, strict=True))
        empty = [each for each in draw.outputs if decoys.is_mostly_lost(draw.answers[each.name].values)]
        if empty and not any(map(non_finite_count, inputs)):
            raise _useless(
                f"{draw.answers[empty[0].name].non_finite} of the {size_of(empty[0])} values of '{empty[0].name}' are "
                "NaN or infinite, so a wrong kernel would pass. Have inputs() give values that keep them finite."
            )
        for at, judge in enumerate(judges):
            for what in _passing_decoys(judge):
                later = self._draw(WIDE_DRAW)[1]
                if at >= len(later) or what in _passing_decoys(later[at], even_if_right=True):
                    is_given = self._job.problem and (self._job.problem.rtol or self._job.problem.atol)
                    remedy = "Lower RTOL or ATOL." if is_given else "Have inputs() give values that change it more."
                    raise _useless(f"a kernel that {what} would pass. {remedy}")

    def _refuse_unsteady_reference(self, judge: Judge, draw: ProblemDraw) -> None:
        again = self._draws.answer_again(draw).get(name := judge.output.name)
        is_alike = again and again.values.shape == draw.answers[name].values.shape
        if again and is_alike and not judge.expectation.passes(again.values):
            raise TaskFailedError(
                Status.INVALID,
                f"the reference gives another '{name}' each time that it is called on the same inputs, so no kernel "
                "could match it. Draw random numbers, such as a dropout's mask, in inputs(), and keep no state.",
            )

    def _save(self, draw: ProblemDraw, got: list[Any]) -> None:
        if self._job.save_to:
            pairs = zip(draw.given.storages, draw.given.arguments.buffers, strict=True)
            members = {buffer.name: to_numpy(typed(storage, buffer)) for storage, buffer in pairs}
            members |= {f"out_{each.name}": to_numpy(own) for each, own in zip(draw.outputs, got, strict=True)}
            save_arrays(self._job.save_to, members)
            self._is_saved = True


def _passing_decoys(judge: Judge, *, even_if_right: bool = False) -> Iterator[str]:
    """Yield what a lazy kernel could do and pass, though that doesn't give the answer."""
    answer, name = judge.expectation.values, judge.output.name
    zeros = typed(namespace(answer).zeros_like(bytes_of(answer)), judge.output)
    for what, decoy in ((f"fills '{name}' with zeros", zeros), (f"leaves '{name}' as it was", judge.before)):
        if decoy is None or not judge.expectation.passes(decoy):
            continue
        if even_if_right or not are_equal(as_double(decoy), as_double(answer)):
            yield what


def _useless(message: str) -> TaskFailedError:
    return TaskFailedError(Status.INVALID, message, Code.USELESS_CHECK)
