"""A draw is one set of a job's inputs. These are the draws that a job is checked on, and their values' ranges."""

import math
from collections.abc import Sequence

from kernelfarm.model.dtypes import DataType
from kernelfarm.model.errors import UsageError
from kernelfarm.model.job import Argument

# The inputs that are timed.
FIRST_DRAW = 0
# Integers are as wide as the reference allows, and floats grow along each axis.
WIDE_DRAW = 1
# A buffer's two ends stand far out from the rest, so that a reduction can't skip one unnoticed.
SPIKED_DRAW = 2
# From this one on, draws are like the first.
PLAIN_DRAWS = 3
FULL_RANGE = ("full",)
DEFAULT_INTEGERS, DEFAULT_FLOATS = (0, 100), (-1.0, 1.0)
# An input with this many times an output's elements is taken to be reduced to it.
_REDUCTION = 16


def last_draws(arguments: Sequence[Argument]) -> tuple[int, ...]:
    """Return the draws that are checked after the samples."""
    shaped = (each for each in arguments if each.is_drawn or (each.init and each.init.later_draws))
    largest = max((math.prod(each.shape) for each in shaped), default=0)
    return draws_after_samples(largest, [each for each in arguments if each.is_output])


def draws_after_samples(largest_input: int, outputs: Sequence[Argument]) -> tuple[int, ...]:
    """`largest_input` is a number of elements."""
    reduces = any(0 < math.prod(each.shape) * _REDUCTION <= largest_input for each in outputs)
    return (WIDE_DRAW, SPIKED_DRAW) if reduces else (WIDE_DRAW,)


def may_be_widened(argument: Argument) -> bool:
    """Whether it has integers whose range is left to the farm."""
    has_integers = any(each.is_integer and each.name != "bool" for each in argument.dtype.numbers)
    return has_integers and argument.is_drawn and not argument.range and argument.size_bytes > 0


def bounds_of(given: Sequence[str], dtype: DataType) -> tuple[float, float]:
    """Return the low and the excluded high end of the random values of one of an argument's plain types."""
    if not dtype.is_integer:
        return (float(given[0]), float(given[1])) if len(given) == 2 else DEFAULT_FLOATS
    if len(given) == 2:
        return int(given[0]), int(given[1])
    return dtype.integer_range if given or dtype.name == "bool" else DEFAULT_INTEGERS


def validate_range(given: tuple[str, ...], dtype: DataType) -> None:
    if given == FULL_RANGE:
        if not any(each.is_integer for each in dtype.numbers):
            raise UsageError(f'the range "full" is for integers. Give a {dtype.name} [low, high].')
        return
    if len(given) not in (0, 2):
        raise UsageError('a range is [low, high], or "full".')
    for number in dtype.numbers if given else ():
        try:
            low, high = bounds_of(given, number)
        except ValueError:
            raise UsageError(f"a range of {number.name} needs whole numbers, not [{', '.join(given)}].") from None
        if not low < high:
            raise UsageError(f"the range [{low}, {high}] is empty, since its high end is excluded.")
        try:
            for end in (low, high - 1 if number.is_integer else high):
                number.pack(end)
            if not math.isfinite(high - low):
                raise ValueError
        except ValueError:
            raise UsageError(f"the range [{low}, {high}] doesn't fit in {number.name}.") from None
