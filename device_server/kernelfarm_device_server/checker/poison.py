"""What goes in guard zones, and in outputs before a launch."""

import functools
from typing import Any

import numpy as np

from kernelfarm.arrays.numpy_types import Array, numpy_dtype
from kernelfarm.model.dtypes import DataType
from kernelfarm.model.job import Argument
from kernelfarm_device_server.shared_memory import GUARD_BYTES

# The first is NaN in every float type of 16 bits or more, so it spreads if it is read, and the second is finite. An
# element that is never written can't equal the expected value in both checks.
_FLOAT_POISON = (0xFF, 0x7B)
_INTEGER_POISON = (0xA5, 0x5A)
_STEP_BYTES = 16  # a multiple of every number's size
_STEPS = 1024


def poison_byte(dtype: DataType, draw: int) -> int:
    return (_INTEGER_POISON if dtype.is_integer else _FLOAT_POISON)[min(draw, 1)]


def poisoned(buffer: Argument, draw: int) -> Array:
    image = np.full(buffer.size_bytes, poison_byte(buffer.dtype, draw), np.uint8)
    return image.view(numpy_dtype(buffer.dtype)).reshape(buffer.shape)


def guard_zone(dtype: DataType, number: int) -> Array:
    """Return the bytes of a job's Nth guard zone.

    Zones differ, or a kernel that copies past the end would write what is already there.
    """
    start = number % _STEPS * _STEP_BYTES
    return _noise(dtype)[start : start + GUARD_BYTES]


@functools.lru_cache(maxsize=32)
def _noise(dtype: DataType) -> Array:
    rng, size = np.random.default_rng(0), GUARD_BYTES + _STEPS * _STEP_BYTES
    if dtype.is_small_float or not (dtype.is_float or dtype.is_complex):
        return rng.integers(1, 255, size, dtype=np.uint8)
    # Random bits would often be NaN or huge, and y[n] += x[n] would leave those as they were.
    if dtype.name == "bfloat16":  # it is the upper half of a float32, and an environment may have no ml_dtypes
        return _floats(np.dtype(np.float32), size // 2, rng).view(np.uint16)[1::2].copy().view(np.uint8)
    kind = numpy_dtype(dtype if dtype.is_float else DataType(f"float{4 * dtype.size_bytes}"))
    return _floats(kind, size // kind.itemsize, rng).view(np.uint8)


def _floats(kind: np.dtype[Any], count: int, rng: np.random.Generator) -> Array:
    return np.asarray(rng.uniform(100, 200, count) * rng.choice([-1, 1], count)).astype(kind)
