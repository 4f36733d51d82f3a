"""Makes a problem's draws on its device: the arguments from inputs(), and the answers from reference()."""

import contextlib
import dataclasses
import functools
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kernelfarm.arrays.casts import RARE_OVERFLOW
from kernelfarm.arrays.drawing import PROFILES, SIBLINGS, Draw
from kernelfarm.arrays.namespaces import are_equal, bytes_of, cast_like, dtype_name, size_of
from kernelfarm.arrays.numpy_types import Array, as_double, non_finite_count
from kernelfarm.arrays.random_values import Profile
from kernelfarm.arrays.reference import Answer, Answers
from kernelfarm.model.causes import Code
from kernelfarm.model.draws import FIRST_DRAW, PLAIN_DRAWS
from kernelfarm.model.dtypes import FORMATS, SMALL_FLOATS, DataType
from kernelfarm.model.job import Argument, Role
from kernelfarm.model.result import Status, TaskFailedError
from kernelfarm.model.tolerances import default_rtol
from kernelfarm.python import calls
from kernelfarm.python.frameworks import Framework, address_of
from kernelfarm.python.patching import intercepting_torch
from kernelfarm.python.seeds import seeded_for_draw
from kernelfarm.python.sources import Sources
from kernelfarm_device_server.python.arguments import Arguments, pack, tensors_in, typed
from kernelfarm_device_server.python.outputs import Returned, read_outputs
from kernelfarm_device_server.python.problem_slots import Placement
from kernelfarm_device_server.steps import Prepare

# How many seeds are tried for a draw whose sizes are random, before its slot is found to be too small.
_TRIES = 8
# For inputs up to this size, starting and waking torch's other threads takes longer than they save.
_MOST_FOR_ONE_THREAD_BYTES = 1 << 20


@dataclass(frozen=True)
class Given:
    """One draw's arguments. Nothing changes its storages, since the reference gets copies."""

    arguments: Arguments
    storages: Sequence[Any]
    profile: Profile = Profile.FLAT


@dataclass(frozen=True, kw_only=True)
class ProblemDraw(Draw):
    given: Given
    returned: list[Returned]
    # What is returned, and then the buffers that the reference changes.
    outputs: list[Argument]
    # Outputs that were Python's own floats, which say nothing of the precision that they were computed in.
    untyped: frozenset[str]
    # The answers on inputs that are widened to 64 bits, once a judge has asked for those.
    widely: list[Answers] = field(default_factory=list)

    @property
    def placement(self) -> Placement:
        return Placement(self.given.arguments, self.returned)


class ProblemDraws:
    def __init__(self, job: Prepare, sources: Sources, framework: Framework) -> None:
        assert job.problem
        self._job, self._problem, self._sources, self._framework = job, job.problem, sources, framework
        self._values = job.sizes | job.defines
        self._inputs, self._reference = (
            sources.function(each.files[0].path, each.text) for each in (job.problem.inputs, job.problem.reference)
        )
        self._draws_on_device = framework.is_gpu and framework.xp.__name__ == "torch"
        self._rounds_to_8_bits = False
        self._roles: list[Role] = []
        self._differentiated: list[int] | None = None

    @functools.cached_property
    def first(self) -> ProblemDraw:
        torch = sys.modules.get("torch")
        threads = torch.get_num_threads() if torch else 1
        if torch:
            torch.set_num_threads(1)
        given = self._draw_inputs(FIRST_DRAW)
        if torch and sum(map(len, given.storages)) > _MOST_FOR_ONE_THREAD_BYTES:
            torch.set_num_threads(threads)
        first = self._answer(FIRST_DRAW, given)
        if any(each.dtype in SMALL_FLOATS for each in first.returned) and "torch" in sys.modules:
            self._rounds_to_8_bits = True
            first = self._answer(FIRST_DRAW, given)
        changed = {each.name for each in first.outputs[len(first.returned) :]}
        self._roles = [Role.INOUT if each.name in changed else Role.IN for each in given.arguments.buffers]
        return dataclasses.replace(first, given=dataclasses.replace(given, arguments=self._marked(given.arguments)))

    @functools.cached_property
    def slot_bytes(self) -> int:
        return self.first.placement.with_slack

    def inputs(self, number: int) -> Given:
        """Return the arguments of a draw that is timed, and may never be checked."""
        for attempt in range(_TRIES):
            given = self._draw_inputs(number + (attempt << 32))
            if Placement(given.arguments, self.first.returned).size_bytes <= self.slot_bytes:
                return given
        raise self.too_varied()

    def draw(self, number: int, given: Given | None = None) -> ProblemDraw:
        """A draw has its profile only if the user's functions can cope with that."""
        if number == FIRST_DRAW:
            return self.first
        if number in PROFILES:
            with contextlib.suppress(TaskFailedError):
                shaped = self._answer(number, self._draw_inputs(number, PROFILES[number]))
                if shaped.placement.size_bytes <= self.slot_bytes and self._is_sound(shaped):
                    return shaped
        drawn = self._answer(number, given or self.inputs(number))
        if drawn.placement.size_bytes > self.slot_bytes:
            raise self.too_varied()
        return drawn

    def too_varied(self) -> TaskFailedError:
        said = "the sizes of its inputs or outputs differ too much from one draw to the next. Take them from SIZES."
        return TaskFailedError(Status.INVALID, said)

    def answer_again(self, draw: ProblemDraw) -> Answers:
        return self._answer(draw.number, draw.given).answers

    # What a judge asks.

    def tolerance(self, output: Argument, key: str, draw: Draw) -> Array | None:
        assert isinstance(draw, ProblemDraw)
        given: tuple[str, ...] = getattr(self._problem, key)
        if len(given) > 1 and len(given) != len(draw.outputs):
            names = ", ".join(each.name for each in draw.outputs)
            raise TaskFailedError(Status.INVALID, f"{key.upper()} has {len(given)} values, for the outputs {names}.")
        if len(given) == 1 and output.dtype.is_integer and not all(each.dtype.is_integer for each in draw.outputs):
            return None  # a tolerance is meant for the floats, and indices beside those are still exact
        text = given[draw.outputs.index(output) if len(given) > 1 else 0] if given else ""
        return np.asarray(float(text)) if text else None

    def least_rtol(self, output: Argument) -> float:
        inputs = self.first.given.arguments.buffers if output.name in self.first.untyped else ()
        return max((default_rtol(each.dtype.name) for each in inputs), default=0.0)

    def alternative(self, output: Argument, draw: Draw) -> Answer | None:
        assert isinstance(draw, ProblemDraw)
        if not draw.widely:
            draw.widely.append({})
            with contextlib.suppress(TaskFailedError, MemoryError, RuntimeError):
                if widened := _widened(draw.given):
                    draw.widely[0] = self._answer(draw.number, widened).answers
        own, wide = draw.answers[output.name], draw.widely[0].get(output.name)
        if wide is None or wide.values.shape != own.values.shape or output.dtype.is_integer != _is_integer(wide):
            return None
        values = cast_like(wide.values, own.values)
        return dataclasses.replace(wide, values=values, non_finite=non_finite_count(values))

    def siblings(self, draw: Draw) -> Iterator[Answers]:
        for number in range(PLAIN_DRAWS, PLAIN_DRAWS + SIBLINGS):
            with contextlib.suppress(TaskFailedError):
                answers = self._answer(number, self._draw_inputs(number, draw.profile)).answers
                if _shapes(answers) == _shapes(draw.answers):
                    yield answers

    def _draw_inputs(self, number: int, profile: Profile = Profile.FLAT) -> Given:
        name, framework = self._problem.inputs.text, self._framework
        with self._sources.blaming(f"{name}()", Status.INVALID):
            try:
                by_position, by_name = self._call_inputs(number, profile)
            except Exception:
                if not self._draws_on_device or number != FIRST_DRAW:
                    raise
                self._draws_on_device = False  # it may use the host's generator, or NumPy
                by_position, by_name = self._call_inputs(number, profile)
        with self._sources.blaming(f"pickling what {name}() returned", Status.INVALID):
            arguments, storages = pack(by_position, by_name, calls.positional_names(self._reference), framework)
        return Given(self._marked(arguments), storages, profile)

    def _marked(self, arguments: Arguments) -> Arguments:
        return arguments.with_outputs(self._roles, self._differentiated or ())

    def _call_inputs(self, number: int, profile: Profile) -> tuple[list[Any], dict[str, Any]]:
        framework = self._framework
        on_device = framework.device if self._draws_on_device else contextlib.nullcontext()
        with on_device, seeded_for_draw(self._job.seed, number, profile, framework.xp) as rng:
            offered = self._values | {"rng": rng, "device": framework.device}
            keywords = calls.keywords_for(self._inputs, self._problem.inputs.text, 0, (), offered, self._values)
            return calls.arguments_in(self._inputs(**keywords))

    def _answer(self, number: int, given: Given) -> ProblemDraw:
        name, framework, buffers = self._problem.reference.text, self._framework, given.arguments.buffers
        copies, roundings = list(map(framework.clone, given.storages)), dict[int, tuple[Any, Any]]()
        watching = intercepting_torch(functools.partial(_note_rounding, roundings)) if self._rounds_to_8_bits else None
        with self._sources.blaming(f"{name}()", Status.INVALID):
            by_position, by_name, gradients = given.arguments.unpack(copies)
            keywords = calls.keywords_for(self._reference, name, len(by_position), by_name, self._values)
            with watching or contextlib.nullcontext(), np.errstate(all="ignore"):
                result = self._reference(*by_position, **by_name, **keywords)
            if self._differentiated is None:
                self._differentiated = self._choose_gradients(gradients.made(), result)
            left = gradients.as_outputs([each for each in self._differentiated if each in gradients.given])
            returned = read_outputs(result, f"{name}()", Status.INVALID, left, is_trusted=True)
            outputs, answers, before = [_output_for(each) for each, _ in returned], dict[str, Answer](), {}
            for output, (_, tensor) in zip(outputs, returned, strict=True):
                # It is copied, since the reference may return a workspace that its next call writes again.
                values = typed(framework.clone(bytes_of(tensor)), output)
                answers[output.name] = _answer_of(values, _unrounded(tensor, roundings))
            for buffer, was, now in zip(buffers, given.storages, copies, strict=True):
                if not are_equal(was, now):
                    outputs.append(dataclasses.replace(buffer, role=Role.INOUT))
                    before[outputs[-1].name], answers[outputs[-1].name] = (
                        typed(was, buffer),
                        _answer_of(typed(now, buffer)),
                    )
        untyped = frozenset(label for label, item in calls.items_in(result) if type(item) in (float, complex))
        described = [each for each, _ in returned]
        return ProblemDraw(
            number, before, answers, given.profile, given=given, returned=described, outputs=outputs, untyped=untyped
        )

    def _choose_gradients(self, made: Mapping[int, Any], result: Any) -> list[int]:
        """The gradients that the reference leaves are outputs, unless it has chosen among them by returning any."""
        if not (torch := sys.modules.get("torch")):
            return []
        module = vars(self._sources.module(self._problem.reference.files[0].path))
        held = (pair for name, value in module.items() if name[:2] != "__" for pair in tensors_in(value, name))
        leaves = ((label, it.grad) for label, it in held if isinstance(it, torch.Tensor) and it.is_leaf)
        outside = {label: gradient for label, gradient in leaves if gradient is not None}
        returned = [each for _, each in calls.items_in(result) if isinstance(each, torch.Tensor)]
        for gradient in (each.to_dense() for each in (*made.values(), *outside.values())):
            if any(it.shape == gradient.shape and it.to_dense().equal(gradient.to(it)) for it in returned):
                return []
        if outside:
            raise TaskFailedError(
                Status.INVALID,
                f"{self._problem.reference.text}() leaves a gradient in '{next(iter(outside))}', which isn't among its "
                "arguments, so a kernel could skip that work. Have inputs() give it, or return the gradient.",
                Code.USELESS_CHECK,
            )
        return list(made)

    def _is_sound(self, draw: ProblemDraw) -> bool:
        """Whether its answers are about as finite as the first draw's."""
        usual = self.first.answers
        return draw.answers.keys() == usual.keys() and all(
            answer.non_finite <= 1.5 * usual[name].non_finite + RARE_OVERFLOW * size_of(answer.values)
            for name, answer in draw.answers.items()
        )


def _output_for(returned: Returned) -> Argument:
    """A dtype that the checks know nothing of, such as a packed one, is compared byte for byte."""
    if returned.dtype in FORMATS:
        return Argument(returned.label, Role.OUT, DataType(returned.dtype), returned.shape)
    return Argument(returned.label, Role.OUT, DataType("uint8"), (returned.size_bytes,))


def _answer_of(values: Any, unrounded: Any = None) -> Answer:
    return Answer(values, unrounded, values.dtype, None, non_finite_count(values))


def _is_integer(answer: Answer) -> bool:
    return DataType(dtype_name(answer.values.dtype)).is_integer


def _shapes(answers: Mapping[str, Answer]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(each.values.shape) for name, each in answers.items()}


def _note_rounding(
    roundings: dict[int, tuple[Any, Any]], function: Any, arguments: Any, keywords: dict[str, Any]
) -> Any:
    """One step of an 8-bit float is so large that a kernel is held to the value before it was rounded."""
    result = function(*arguments, **keywords)
    if (
        getattr(function, "__name__", "") in ("to", "type")
        and dtype_name(getattr(result, "dtype", np.dtype(bool))) in SMALL_FLOATS
    ):
        roundings[address_of(result)] = result, arguments[0].detach().clone()
    return result


def _unrounded(tensor: Any, roundings: Mapping[int, tuple[Any, Any]]) -> Any:
    rounded, source = roundings.get(address_of(tensor), (None, None))
    if rounded is None or rounded.numel() != tensor.numel():
        return None
    is_same_order = rounded.is_contiguous() and tensor.is_contiguous()
    unrounded = source.reshape(tensor.shape) if is_same_order or rounded is tensor else None
    return (
        unrounded
        if unrounded is not None and are_equal(bytes_of(unrounded.to(tensor.dtype)), bytes_of(tensor))
        else None
    )


def _widened(given: Given) -> Given | None:
    """Return the arguments with their floats in 64 bits, or None if there are none to widen."""
    arguments, storages = given.arguments, list(given.storages)
    buffers, tensors = list(arguments.buffers), list(arguments.tensors)
    for at, buffer in enumerate(arguments.buffers):
        own = [number for number, each in enumerate(tensors) if each.buffer == at]
        wide = DataType("complex128" if buffer.dtype.is_complex else "float64")
        is_float = (buffer.dtype.is_float and not buffer.dtype.is_small_float) or buffer.dtype.is_complex
        if is_float and wide != buffer.dtype and all(tensors[each].view.dtype == buffer.dtype.name for each in own):
            storages[at], buffers[at] = (
                bytes_of(as_double(typed(storages[at], buffer))),
                dataclasses.replace(buffer, dtype=wide),
            )
            for number in own:
                view, ratio = tensors[number].view, wide.size_bytes // buffer.dtype.size_bytes
                strides = tuple(each * ratio for each in view.strides)
                view = dataclasses.replace(view, dtype=wide.name, strides=strides, offset=view.offset * ratio)
                tensors[number] = dataclasses.replace(tensors[number], view=view)
    widened = dataclasses.replace(arguments, tensors=tuple(tensors), buffers=tuple(buffers))
    return Given(widened, storages, given.profile) if widened != arguments else None
