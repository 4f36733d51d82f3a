"""Kernels in which each element stands alone."""

import functools

from kernelfarm.operators.contract import FMA_CHAINS
from kernelfarm_builder.generator.code import Array
from kernelfarm_builder.generator.expressions import Expr, Index, fma, maximum, where, wrap
from kernelfarm_builder.generator.kernels.common import Float, Floats, Int, broadcast, kernel, own_position
from kernelfarm_builder.generator.schedule import Body, Schedule

_FMA_UNROLL = 8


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
    cols = broadcast(cols_a, cols_b)

    def at_row(row: Expr) -> Body:
        def operand(array: Array, own_rows: Expr, own_cols: Expr, col: Index) -> Expr:
            start = own_position(row, own_rows) * own_cols
            return where(own_cols.equals(1), array[start], array[col + start])

        def element(col: Index) -> None:
            y[col + row * cols] = operand(a, rows_a, cols_a, col) + operand(b, rows_b, cols_b, col)

        return element

    on.elements(broadcast(rows_a, rows_b), cols, at_row, streams=True)
