"""Decides whether an output is right. A mismatch is the kernel's fault only once the reference is cleared."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from kernelfarm.arrays.drawing import FEW_ELEMENTS, Draw
from kernelfarm.arrays.namespaces import namespace, to_numpy
from kernelfarm.arrays.numpy_types import Array, as_double, float_info, is_integer, leaves
from kernelfarm.arrays.reference import Answer, Answers
from kernelfarm.model.job import Argument
from kernelfarm.model.result import Accuracy
from kernelfarm.model.tasks import Padding
from kernelfarm_device_server.checker.expectations import Column, Expectation, Mismatch, errors_of
from kernelfarm_device_server.checker.padding import padding_of, without_padding

# A kernel's rounding errors may be this many times the reference's own.
_NOISE_RATIO = 8
# Sums of random terms are within this ratio of each other. Products and exponentials aren't.
_LIKE_SIZED = 10
_MOST_RELATIVE_ERROR = 0.1


class AnswerSource(Protocol):
    """What a judge asks of whatever made its draw."""

    def tolerance(self, output: Argument, key: str, draw: Draw) -> Array | None: ...

    def least_rtol(self, output: Argument) -> float: ...

    def alternative(self, output: Argument, draw: Draw) -> Answer | None: ...

    def siblings(self, draw: Draw) -> Iterator[Answers]: ...


class Judge:
    """Of one output in one draw."""

    def __init__(self, output: Argument, draw: Draw, maker: AnswerSource, padding: Padding | None) -> None:
        self.output, self._draw, self._maker = output, draw, maker
        self._padding = padding_of(output, padding)
        self.before = self.unpadded(draw.inputs[output.name]) if output.is_initialised else None
        rtol, atol = (maker.tolerance(output, key, draw) for key in ("rtol", "atol"))
        rules = Expectation(
            output.name,
            draw.answers[output.name].values,
            rtol,
            atol,
            output.mismatches,
            output.exact,
            output.unordered_axis,
            self.before,
            least_rtol=maker.least_rtol(output),
        )
        self.expectation = self._expecting(rules, draw.answers[output.name])

    def judge(self, got: Array, poison: int | None) -> tuple[Expectation, list[Mismatch]]:
        """Return the reading that the output meets, or else the first, with the mismatches against that."""
        if self.expectation.is_identical(got := self.unpadded(got)):
            return self.expectation, []
        mismatches = self.expectation.compare(got, poison)
        # No other reading excuses an element that was never written.
        if any(not each.is_excused and each.unwritten.size < each.count for each in mismatches):
            for other in self._second_chances():
                if other.passes(got):
                    return other, other.compare(got, poison)
        return self.expectation, mismatches

    def accuracy(self, got: Array, expectation: Expectation) -> Accuracy | None:
        is_same = expectation.unrounded is None and expectation.is_identical(got := self.unpadded(got))
        return Accuracy() if is_same else expectation.accuracy(got)

    def unpadded(self, array: Array) -> Array:
        return without_padding(array, self._padding)

    def _expecting(self, rules: Expectation, answer: Answer) -> Expectation:
        unrounded = None
        if self.output.dtype.is_small_float and answer.given is not None and not self._padding:
            rounded, xp = as_double(answer.values), namespace(answer.values)
            unrounded = xp.where(xp.isfinite(rounded), as_double(answer.given), rounded)
        return dataclasses.replace(rules, values=self.unpadded(answer.values), unrounded=unrounded)

    @functools.cached_property
    def _alternative(self) -> Expectation | None:
        answer = self._maker.alternative(self.output, self._draw)
        return self._expecting(self.expectation, answer) if answer else None

    def _second_chances(self) -> Iterator[Expectation]:
        if self._alternative:
            yield self._alternative
        if self._least_atol:
            readings = filter(None, (self.expectation, self._alternative))
            yield from (dataclasses.replace(each, least_atol=self._least_atol) for each in readings)

    @functools.cached_property
    def _least_atol(self) -> dict[str, Array | float]:
        """Where an answer is small only because its terms cancel, it has the errors of a large one."""
        least: dict[str, Array | float] = {}
        for at, column in enumerate(() if self.output.exact else self.expectation.columns):
            if is_integer(column.tolerance.dtype) or not column.tolerance.is_atol_default:
                continue
            if len(column.expected) <= FEW_ELEMENTS and self.output.unordered_axis is None:
                least[column.label] = column.tolerance.rtol * self._usual_size(column, at)
            elif column.tolerance.median_atol and self._alternative:
                least[column.label] = _noise(column, self._alternative.columns[at])
            elif column.tolerance.dtype.itemsize == 2 and len(column.shape) > 1 and column.tolerance.before is None:
                least[column.label] = _rounding_in_rows(column)
        return least

    @functools.cached_property
    def _siblings(self) -> list[Array]:
        return [to_numpy(answers[self.output.name].values) for answers in self._maker.siblings(self._draw)]

    def _usual_size(self, column: Column, at: int) -> Array:
        """Return how large each element is in several draws. For an update in place, that isn't what is judged."""
        others = [np.ravel(list(leaves(values))[at][1]) for values in self._siblings]
        if column.tolerance.before is not None or not others:
            return np.asarray(0.0)
        sizes = np.nan_to_num(np.abs([as_double(each) for each in (to_numpy(column.expected), *others)]), posinf=0)
        largest, median = sizes.max(axis=0), np.median(sizes, axis=0)
        cap = _MOST_RELATIVE_ERROR * sizes[0] / np.maximum(column.tolerance.rtol, 1e-300)
        return np.asarray(np.where(largest <= _LIKE_SIZED * median, largest, np.minimum(median, cap)))


def worst_accuracy(accuracies: Sequence[Accuracy | None]) -> Accuracy | None:
    """Return None unless there is one for each output."""
    known = [each for each in accuracies if each]
    if not known or len(known) < len(accuracies):
        return None
    return Accuracy(max(each.max_abs_error for each in known), max(each.max_rel_error for each in known))


def _noise(column: Column, other: Column) -> float:
    """Small answers on which the reference's two readings disagree are its own rounding errors."""
    assert column.tolerance.median_atol
    with np.errstate(all="ignore"):
        gaps, sizes = to_numpy(errors_of(other.expected, column.expected)), np.abs(as_double(to_numpy(other.expected)))
        rtol = column.tolerance.rtol
        noise = np.max(gaps, where=(gaps > rtol * sizes) & (rtol * sizes < column.tolerance.median_atol), initial=0)
    return min(_NOISE_RATIO * float(noise), column.tolerance.median_atol)


def _rounding_in_rows(column: Column) -> Array:
    """In half precision a kernel rounds the terms of a sum too, and those are as large as the rest of its row."""
    sizes = np.nan_to_num(np.abs(as_double(to_numpy(column.expected))), posinf=0).reshape(column.shape)
    usual = np.minimum(sizes.max(axis=-1, keepdims=True), _LIKE_SIZED * np.median(sizes))
    return np.broadcast_to(usual * float(float_info(column.tolerance.dtype).eps), column.shape).ravel()
