"""Each kernel, described once for every target. kernelfarm.operators.launches has the calls to them.

Stored jobs name these kernels and pass their arguments by position, so neither a name nor a signature may change.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, TypeAlias

from kernelfarm.operators.contract import FMA_CHAINS, Window
from kernelfarm_builder.generator.code import Array, Code
from kernelfarm_builder.generator.expressions import (
    Expr,
    Index,
    Kind,
    Op,
    cdiv,
    fma,
    maximum,
    minimum,
    to_float,
    where,
    wrap,
)
from kernelfarm_builder.generator.schedule import Body, Contraction, Numbers, Schedule, Selection

Floats: TypeAlias = Annotated[Array, Kind.FLOAT]
Ints: TypeAlias = Annotated[Array, Kind.INT]
Float: TypeAlias = Annotated[Expr, Kind.FLOAT]
Int: TypeAlias = Annotated[Expr, Kind.INT]
Finish: TypeAlias = Callable[[Expr, Expr, Index, Expr], None]

KERNELS: dict[str, Callable[..., None]] = {}
_FMA_UNROLL = 8


def kernel(description: Callable[..., None]) -> Callable[..., None]:
    KERNELS[description.__name__] = description
    return description


@kernel
def copy_array(on: Schedule, y: Floats, x: Floats, n: Int) -> None:
    def element(i: Index) -> None:
        y[i] = x[i]

    on.elements(wrap(1), n, lambda _: element, streams=True)


@kernel
def peak_fma(on: Schedule, y: Floats, x: Floats, n: Int, iterations: Int, factor: Float, addend: Float) -> None:
    code = on.code

    def element(i: Index) -> None:
        chains = [code.variable("chain", x[i] + float(number)) for number in range(FMA_CHAINS)]
        for count, unrolled in ((iterations // _FMA_UNROLL, _FMA_UNROLL), (iterations % _FMA_UNROLL, 1)):
            with code.loop("turn", 0, count):
                for chain in chains * unrolled:
                    code.set(chain, fma(chain, factor, addend))
        y[i] = functools.reduce(Expr.__add__, chains)

    on.elements(wrap(1), n, lambda _: element, chains=FMA_CHAINS)


@kernel
def relu(on: Schedule, y: Floats, x: Floats, n: Int) -> None:
    def element(i: Index) -> None:
        y[i] = maximum(x[i], 0.0)

    on.elements(wrap(1), n, lambda _: element, streams=True)


@kernel
def add(on: Schedule, y: Floats, a: Floats, b: Floats, rows_a: Int, cols_a: Int, rows_b: Int, cols_b: Int) -> None:
    cols = _broadcast(cols_a, cols_b)

    def at_row(row: Expr) -> Body:
        def operand(array: Array, own_rows: Expr, own_cols: Expr, col: Index) -> Expr:
            start = _own(row, own_rows) * own_cols
            return where(own_cols.equals(1), array[start], array[col + start])

        def element(col: Index) -> None:
            y[col + row * cols] = operand(a, rows_a, cols_a, col) + operand(b, rows_b, cols_b, col)

        return element

    on.elements(_broadcast(rows_a, rows_b), cols, at_row, streams=True)


@kernel
def sum_pieces(on: Schedule, y: Floats, x: Floats, rows: Int, n: Int, pieces: Int, piece: Int) -> None:
    """Sum each of a row's pieces, so that a long row occupies more than one team."""

    def add_up(number: Expr) -> None:
        first = on.code.let("first", number % pieces * piece)
        start = on.code.let("start", number // pieces * n + first)
        total = on.reduce(Op.ADD, minimum(piece, n - first), lambda j: x[j + start])
        with on.once():
            y[number] = total

    on.rows(rows * pieces, minimum(piece, n), add_up)


@kernel
def softmax(on: Schedule, y: Floats, x: Floats, rows: Int, n: Int) -> None:
    def normalise(row: Expr) -> None:
        start = on.code.let("start", row * n)
        peak = on.reduce(Op.MAX, n, lambda j: x[j + start])

        def weight(j: Index) -> Expr:
            return on.exp2((x[j + start] - peak) * math.log2(math.e))

        scale = on.code.let("scale", 1.0 / on.reduce(Op.ADD, n, weight))

        def element(j: Index) -> None:
            y[j + start] = weight(j) * scale

        on.along(n, element)

    on.rows(rows * minimum(n, 1), n, normalise)


@kernel
def topk_select(on: Schedule, values: Floats, indices: Ints, x: Floats, rows: Int, n: Int, k: Int, span: Int) -> None:
    """Make a sorted list of the best k in each `span` of a row. Lists lie min(k, span) apart."""
    code, lists = on.code, cdiv(n, span)

    def select(number: Expr) -> None:
        first = code.let("first", number % lists * span)
        start, length = code.let("start", number // lists * n + first), code.let("length", minimum(span, n - first))
        on.select(
            Selection(
                value=lambda j: x[j + start],
                length=length,
                keep=code.let("keep", minimum(k, length)),
                first_index=first,
                values=values,
                indices=indices,
                written_from=code.let("written", number * minimum(k, span)),
            )
        )

    on.rows(rows * lists * minimum(k, 1), minimum(span, n), select)


@kernel
def topk_merge(
    on: Schedule,
    values: Floats,
    indices: Ints,
    old_values: Floats,
    old_indices: Ints,
    rows: Int,
    n: Int,
    k: Int,
    span: Int,
    ways: Int,
    new_pitch: Int,
) -> None:
    """Merge each `ways` of those lists into one. Every entry finds its own rank, by searching the other lists."""
    code, lists, pitch = on.code, cdiv(n, span), minimum(k, span)

    def place(entry: Expr) -> None:
        number = code.let("number", entry // pitch)
        row, own = code.let("row", number // lists), code.let("own", number % lists)
        rank, merged = code.variable("rank", entry % pitch), code.let("merged", own // ways)
        with code.when(rank < n - own * span):
            value = code.let("value", old_values[entry])
            other, end = code.variable("other", merged * ways), code.let("end", minimum(lists, (merged + 1) * ways))
            with code.repeat_while((other < end) & (rank < k)):
                low = code.variable("low", 0)
                high = code.variable("high", where(other.equals(own), 0, minimum(pitch, n - other * span)))
                with code.repeat_while(low < high):
                    middle = code.let("middle", (low + high) >> 1)
                    rival = code.let("rival", old_values[(row * lists + other) * pitch + middle])
                    with code.when((rival > value) | (rival.equals(value) & (other < own))):
                        code.set(low, middle + 1)
                    with code.otherwise():
                        code.set(high, middle)
                code.set(rank, rank + low)
                code.set(other, other + 1)
            with code.when(rank < k):
                at = code.let("at", (row * cdiv(lists, ways) + merged) * new_pitch + rank)
                values[at], indices[at] = value, old_indices[entry]

    on.items(rows * lists * pitch, place)


@kernel
def batch_matmul(
    on: Schedule, c: Floats, a: Floats, b: Floats, batch_a: Int, batch_b: Int, m: Int, n: Int, k: Int
) -> None:
    def finish(batch: Expr, i: Expr, j: Index, total: Expr) -> None:
        c[j + (batch * m + i) * n] = total

    on.contract(_times_transposed(a, b, batch_a, batch_b, m, n, k, finish))


@kernel
def dense(
    on: Schedule,
    y: Floats,
    x: Floats,
    weights: Floats,
    bias: Floats,
    m: Int,
    n: Int,
    k: Int,
    pitch: Int,
    offset: Int,
    rectify: Int,
) -> None:
    def finish(_: Expr, i: Expr, j: Index, total: Expr) -> None:
        y[j + (i * pitch + offset)] = _activate(on.code, total, rectify)

    product = _times_transposed(x, weights, wrap(1), wrap(1), m, n, k, finish)
    on.contract(dataclasses.replace(product, bias=lambda _, j: bias[j]))


@kernel
def matvec(
    on: Schedule,
    y: Floats,
    x: Floats,
    weights: Floats,
    bias: Floats,
    m: Int,
    n: Int,
    k: Int,
    pitch: Int,
    offset: Int,
    rectify: Int,
) -> None:
    """dense, for so few rows that a tile would be nearly empty."""

    def dot(number: Expr) -> None:
        i, j = on.code.let("i", number % m), on.code.let("j", number // m)
        total = on.reduce(Op.ADD, k, lambda at: x[at + i * k] * weights[at + j * k])
        with on.once():
            y[i * pitch + offset + j] = _activate(on.code, total + bias[j], rectify)

    on.rows(m * n, k, dot)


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
        return _activate(on.code, total, rectify)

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


def _broadcast(first: Expr, second: Expr) -> Expr:
    return first if second.is_constant(1) else where(first.equals(1), second, first)


def _own(position: Expr, extent: Expr) -> Expr:
    """Return an operand's position along an axis on which it may be broadcast."""
    return minimum(position, extent - 1)


def _activate(code: Code, value: Expr, rectify: Expr) -> Expr:
    value = code.let("value", value)
    return where(rectify.equals(0), value, maximum(value, 0.0))


def _times_transposed(
    a: Array, b: Array, batch_a: Expr, batch_b: Expr, m: Expr, n: Expr, k: Expr, finish: Finish
) -> Contraction:
    return Contraction(
        batches=_broadcast(batch_a, batch_b),
        m=m,
        n=n,
        taps=wrap(1),
        depth=k,
        row=lambda batch, i: [(_own(batch, batch_a) * m + i) * k],
        tap=lambda _: [],
        left=lambda row, _, at: a[at + row[0]],
        right=lambda batch, j, at: b[at + (_own(batch, batch_b) * n + j) * k],
        right_runs_along_k=True,
        finish=finish,
    )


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
        y[channel + (pixel * window.pitch + window.offset)] = _activate(code, total, rectify)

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
