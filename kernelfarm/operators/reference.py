"""What the built-in operators should give, in float64.

This file travels with a job and runs on the device's host, so it imports nothing of kernelfarm's. A function is
called with the job's arrays and sizes that its parameters name.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def softmax_input(rng: np.random.Generator, rows: int, n: int) -> Array:
    """Every second row has one value far above the rest, which overflows unless the true maximum is taken off."""
    x = rng.uniform(96, 104, (rows, n))
    if n:
        x[np.arange(1, rows, 2), rng.integers(0, n, rows // 2)] += 200
    return x


def softmax(x: Array) -> Array:
    weights = np.exp(x.astype(float) - x.max(axis=1, keepdims=True, initial=-np.inf))
    normalised: Array = weights / weights.sum(axis=1, keepdims=True)
    return normalised


def conv2d(
    x: Array, weights: Array, bias: Array, stride: int, pad: int, stride_w: int | None = None, pad_w: int | None = None
) -> Array:
    kernel_h, kernel_w, depth, filters = weights.shape
    padded, shape = _pad(x, (kernel_h, kernel_w), (stride, stride_w), (pad, pad_w), 0.0)
    pixels = int(np.prod(shape))
    if not (pixels and weights.size and x.shape[3]):
        return np.zeros((*shape, filters)) + bias
    groups = x.shape[3] // depth
    total = np.zeros((groups, pixels, filters // groups))
    for tap, seen in _taps(padded, shape, (kernel_h, kernel_w), (stride, stride_w)):
        by_group = weights[tap].astype(float).reshape(depth, groups, -1).swapaxes(0, 1)
        total += seen.reshape(pixels, groups, depth).swapaxes(0, 1) @ by_group
    return total.swapaxes(0, 1).reshape(*shape, filters) + bias


def max_pool(
    x: Array,
    kernel: int,
    stride: int,
    pad: int,
    kernel_w: int | None = None,
    stride_w: int | None = None,
    pad_w: int | None = None,
) -> Array:
    return _fold(np.maximum, -np.inf, x, _both(kernel, kernel_w), (stride, stride_w), (pad, pad_w))


def avg_pool(
    x: Array,
    kernel: int,
    stride: int,
    pad: int,
    kernel_w: int | None = None,
    stride_w: int | None = None,
    pad_w: int | None = None,
) -> Array:
    window = _both(kernel, kernel_w)
    return _fold(np.add, 0.0, x, window, (stride, stride_w), (pad, pad_w)) / (window[0] * window[1])


def activations(layers: Sequence[Mapping[str, Any]], arrays: Mapping[str, Array], x: Array) -> dict[str, Array]:
    """Return every layer's output, by its name."""
    made = {"x": x}
    for layer in layers:
        name, kind, (first, *others) = layer["name"], layer["kind"], [made[each] for each in layer["inputs"]]
        if kind == "concat":
            value = np.concatenate([first, *others], axis=3)
        elif kind == "dense":
            value = first.reshape(len(x), 1, 1, -1) @ arrays[f"{name}_w"].astype(float).T + arrays[f"{name}_b"]
        elif kind == "conv2d":
            value = conv2d(first, arrays[f"{name}_w"], arrays[f"{name}_b"], **layer["window"]) + sum(others)
        else:
            value = {"max_pool": max_pool, "avg_pool": avg_pool}[kind](first, **layer["window"])
        made[name] = np.maximum(value, 0) if layer["relu"] else value
    return made


def network(layers: Sequence[Mapping[str, Any]], arrays: Mapping[str, Array]) -> Array:
    """One image at a time, which bounds the memory."""
    logits = [activations(layers, arrays, image[None])[layers[-1]["name"]] for image in arrays["x"]]
    return np.reshape(logits, arrays["logits"].shape)


def _both(down: int, across: int | None) -> tuple[int, int]:
    return down, down if across is None else across


def _pad(
    x: Array, kernel: tuple[int, int], stride: tuple[int, int | None], pad: tuple[int, int | None], filling: float
) -> tuple[Array, tuple[int, ...]]:
    """Return the padded input, and the output's shape but for its channels."""
    margins = [(0, 0), *((each, each) for each in _both(*pad)), (0, 0)]
    padded = np.pad(x.astype(float), margins, constant_values=filling)
    places = zip(padded.shape[1:3], kernel, _both(*stride), strict=True)
    return padded, (len(x), *(len(range(0, extent - size + 1, step)) for extent, size, step in places))


def _taps(
    padded: Array, shape: tuple[int, ...], kernel: tuple[int, int], stride: tuple[int, int | None]
) -> Iterator[tuple[tuple[int, int], Array]]:
    """Yield each place in the window, with what it sees for every output pixel."""
    down, across = _both(*stride)
    for row, column in itertools.product(*map(range, kernel)) if all(shape) else ():
        yield (row, column), padded[:, row::down, column::across][:, : shape[1], : shape[2]]


def _fold(
    combine: np.ufunc,
    identity: float,
    x: Array,
    kernel: tuple[int, int],
    stride: tuple[int, int | None],
    pad: tuple[int, int | None],
) -> Array:
    padded, shape = _pad(x, kernel, stride, pad, identity)
    total = np.full((*shape, x.shape[3]), identity)
    for _, seen in _taps(padded, shape, kernel, stride):
        combine(total, seen, out=total)
    return total
