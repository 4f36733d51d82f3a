"""Makes each of a job's draws: its inputs, and the answers to them."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from kernelfarm.arrays.casts import RARE_OVERFLOW, RecipeError, conform
from kernelfarm.arrays.inputs import InputMaker, Inputs
from kernelfarm.arrays.numpy_types import Array
from kernelfarm.arrays.random_values import Profile
from kernelfarm.arrays.recipes import blaming
from kernelfarm.arrays.reference import Answer, Answers, Reference
from kernelfarm.arrays.user_check import UserCheck
from kernelfarm.arrays.widths import WidthSearch
from kernelfarm.model.draws import FIRST_DRAW, PLAIN_DRAWS, SPIKED_DRAW, WIDE_DRAW, may_be_widened
from kernelfarm.model.dtypes import DataType
from kernelfarm.model.job import Argument, Recipe, RecipeKind

# An output of this few elements may be near 0 by chance, so its usual size is taken from that many more draws.
FEW_ELEMENTS, SIBLINGS = 16, 5
PROFILES = {WIDE_DRAW: Profile.RAMPED, SPIKED_DRAW: Profile.SPIKED}
_LEAST_PATIENCE_S, _PATIENCE_RATIO = 1.0, 30


@dataclass(frozen=True)
class Draw:
    number: int
    inputs: Inputs
    answers: Answers
    profile: Profile = Profile.FLAT


class DrawMaker:
    """Make the first draw before any other, since the others are held against it."""

    def __init__(self, inputs: InputMaker, check: Recipe | None = None) -> None:
        self.inputs, self.reference = inputs, Reference(inputs)
        self.check = UserCheck(check, inputs) if check else None
        self._first_s, self._first_non_finite = 0.0, dict[str, int]()
        judging = (recipe for each in inputs.arguments for recipe in (each.expect, each.rtol, each.atol) if recipe)
        # An answer from a file belongs to certain inputs, so there are no other draws than the files'.
        counts = [len(each.files) for each in judging if each.kind == RecipeKind.FILE]
        self._count = min(*counts, PLAIN_DRAWS) if counts else None

    def number_for(self, asked: int) -> int:
        return asked if self._count is None or asked < self._count else FIRST_DRAW

    def draw(self, number: int, inputs: Inputs | None = None) -> Draw:
        """`inputs` are the draw's own, if they have already been made."""
        if number in PROFILES and (shaped := self._shaped(number)):
            return shaped
        start_s, inputs = time.process_time(), inputs or self.inputs.make(number)
        answers = self.reference.answers(inputs, number)
        if number == FIRST_DRAW:
            self._first_s = time.process_time() - start_s
            self._first_non_finite = {name: answer.non_finite for name, answer in answers.items()}
        return Draw(number, inputs, answers)

    def siblings(self, draw: Draw) -> Iterator[Answers]:
        """Yield the answers to other inputs of the same kind."""
        widened = (each.name for each in self.inputs.arguments if may_be_widened(each) and draw.number == WIDE_DRAW)
        kept = {name: draw.inputs[name] for name in widened}
        for number in range(PLAIN_DRAWS, PLAIN_DRAWS + SIBLINGS):
            with contextlib.suppress(RecipeError):
                yield self.reference.answers(self.inputs.make(number, draw.profile) | kept, number)

    def tolerance(self, output: Argument, key: str, draw: Draw) -> Array | None:
        """Return the manifest's rtol or atol, as one number or in the output's shape."""
        if (recipe := getattr(output, key)) is None:
            return None
        arguments = self.reference.arguments_for(output, draw.inputs, draw.answers)
        with blaming(f"args.{output.name}.{key}"):
            value = self.inputs.recipes.evaluate(
                recipe, self.reference.names(output, arguments, draw.number), draw.number
            )
            _, tolerance = conform(value, DataType("float64"), output.shape if np.ndim(value) else ())
            if not (tolerance >= 0).all():
                raise RecipeError("a tolerance must be 0 or more")
        return tolerance

    def least_rtol(self, output: Argument) -> float:
        return self.reference.chained_rtol(output)

    def alternative(self, output: Argument, draw: Draw) -> Answer | None:
        return self.reference.alternative(output, draw.inputs, draw.answers, draw.number)

    def _shaped(self, number: int) -> Draw | None:
        """Return None if the reference can't cope with the draw's profile. The draw is then like the first."""
        if not any(each.is_drawn for each in self.inputs.arguments):
            return None
        profile = PROFILES[number]
        inputs = self.inputs.make(number, profile)
        if number == WIDE_DRAW and any(map(may_be_widened, self.inputs.arguments)):
            patience_s = _LEAST_PATIENCE_S + _PATIENCE_RATIO * self._first_s
            if found := WidthSearch(self.inputs, self.reference, self.check, inputs, patience_s).widest(self._is_sound):
                return Draw(number, *found, profile)
        with contextlib.suppress(RecipeError):
            if self._is_sound(answers := self.reference.answers(inputs, number)):
                return Draw(number, inputs, answers, profile)
        return None

    def _is_sound(self, answers: Answers) -> bool:
        """Whether they fit their dtypes, and are about as finite as the first draw's."""
        return all(
            not (answer.loss and answer.loss.is_fatal)
            and answer.non_finite <= 1.5 * self._first_non_finite[name] + RARE_OVERFLOW * answer.values.size
            for name, answer in answers.items()
        )
