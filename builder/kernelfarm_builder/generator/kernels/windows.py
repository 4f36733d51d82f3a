"""Convolutions and pools, over images with their channels last."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kernelfarm.operators.contract import Window
from kernelfarm_builder.generator.code import Array, Code
from kernelfarm_builder.generator.expressions import Expr, Index, fma, maximum, minimum, to_float, where
from kernelfarm_builder.generator.kernels.common import Floats, Int, activate, kernel
from kernelfarm_builder.generator.schedule import Body, Contraction, Numbers, Schedule


@kernel
def conv2d(
    on: Schedule, y: Floats, x: Floats, weights: Floats, bias: Floats, window: Window[Int], groups: Int, rectify: Int
) -> None:
    on.contract(_convolution(on.code, y, x, weights, bias, None, window, groups, rectify))


@kernel
def conv2d_add(
    on: Schedule,
    y: Floats,
    x: Floats,
    weights: Floats,
    bias: Floats,
    skip: Floats,
    window: Window[Int],
    groups: Int,
    rectify: Int,
) -> None:
    """conv2d, with a residual connection."""
    on.contract(_convolution(on.code, y, x, weights, bias, skip, window, groups, rectify))


@kernel
def depthwise_conv2d(
    on: Schedule, y: Floats, x: Floats, weights: Floats, bias: Floats, window: Window[Int], rectify: Int
) -> None:
    def convolve(pixel: Numbers, channel: Index) -> Expr:
        total = on.code.variable("total", bias[channel])
        with _taps_inside(on.code, window, pixel) as (source, tap):
            on.code.set(total, fma(x[channel + source], weights[channel + tap * window.c], total))
        return activate(on.code, total, rectify)

    _each_channel(on, y, window, convolve)


@kernel
def max_pool(on: Schedule, y: Floats, x: Floats, window: Window[Int]) -> None:
    def pool(pixel: Numbers, channel: Index) -> Expr:
        peak = on.code.variable("peak", -math.inf, like=channel)
        with _taps_inside(on.code, window, pixel) as (source, _):
            on.code.set(peak, maximum(peak, x[channel + source]))
        return peak

    _each_channel(on, y, window, pool)


@kernel
def avg_pool(on: Schedule, y: Floats, x: Floats, window: Window[Int]) -> None:
    def pool(pixel: Numbers, channel: Index) -> Expr:
        total = on.code.variable("total", 0.0, like=channel)
        with _taps_inside(on.code, window, pixel) as (source, _):
            on.code.set(total, total + x[channel + source])
        return total * (1.0 / to_float(window.kernel_h * window.kernel_w))

    _each_channel(on, y, window, pool)


def _convolution(
    code: Code,
    y: Array,
    x: Array,
    weights: Array,
    bias: Array,
    skip: Array | None,
    window: Window[Expr],
    groups: Expr,
    rectify: Expr,
) -> Contraction:
    """An implicit matrix product of pixels by filters, with a batch for each group."""
    depth, filters = window.c // groups, window.out_c // groups

    def row(group: Expr, pixel: Expr) -> Numbers:
        start, top, left = _corner(code, window, pixel)
        return start + group * depth, top, left

    def tap(number: Expr) -> Numbers:
        down = code.let("down", number // maximum(window.kernel_w, 1))
        across = code.let("across", number - down * window.kernel_w)
        return (down * window.w + across) * window.c, down, across

    def read(row: Numbers, tap: Numbers, channel: Index) -> Expr:
        source, down, across = (first + second for first, second in zip(row, tap, strict=True))
        inside = (down >= 0) & (down < window.h) & (across >= 0) & (across < window.w)
        return where(inside, x[channel + source], 0.0)

    def finish(group: Expr, pixel: Expr, j: Index, total: Expr) -> None:
        channel = j + group * filters
        total = total if skip is None else total + skip[channel + pixel * window.out_c]
        y[channel + (pixel * window.pitch + window.offset)] = activate(code, total, rectify)

    return Contraction(
        batches=groups,
        m=window.batch * window.out_h * window.out_w,
        n=filters,
        taps=window.kernel_h * window.kernel_w,
        depth=depth,
        row=row,
        tap=tap,
        left=read,
        right=lambda group, at, j: weights[j + (at * window.out_c + group * filters)],
        right_runs_along_k=False,
        bias=lambda group, j: bias[j + group * filters],
        finish=finish,
    )


def _corner(code: Code, window: Window[Expr], pixel: Expr) -> Numbers:
    """Return where an output pixel's window begins: its index, row and column, which may be in the padding."""
    line = code.let("line", pixel // window.out_w)
    image = code.let("image", line // window.out_h)
    top = code.let("top", (line - image * window.out_h) * window.stride_h - window.pad_h)
    left = code.let("left", (pixel - line * window.out_w) * window.stride_w - window.pad_w)
    return code.let("corner", ((image * window.h + top) * window.w + left) * window.c), top, left


@contextmanager
def _taps_inside(code: Code, window: Window[Expr], pixel: Numbers) -> Iterator[tuple[Expr, Expr]]:
    """Loop over the part of a window that isn't padding. Yield the index of its pixel, and the tap's number."""
    corner, top, left = pixel
    with (
        code.loop("down", maximum(0 - top, 0), minimum(window.kernel_h, window.h - top)) as down,
        code.loop("across", maximum(0 - left, 0), minimum(window.kernel_w, window.w - left)) as across,
    ):
        yield corner + (down * window.w + across) * window.c, down * window.kernel_w + across


def _each_channel(on: Schedule, y: Array, window: Window[Expr], value: Callable[[Numbers, Index], Expr]) -> None:
    def at_pixel(pixel: Expr) -> Body:
        corner = _corner(on.code, window, pixel)

        def element(channel: Index) -> None:
            y[channel + (pixel * window.pitch + window.offset)] = value(corner, channel)

        return element

    on.elements(window.batch * window.out_h * window.out_w, window.c, at_pixel)
