"""A tiled matrix product in Triton, with its autotuner."""

import torch
import triton
import triton.language as tl

SIZES = {"m": 2048, "n": 2048, "k": 2048}
DEFINES = {"DTYPE": ["float16", "bfloat16"]}
FLOPS = "2 * m * n * k"


@triton.autotune(
    [
        triton.Config({"ROWS": 128, "COLUMNS": 128, "DEPTH": 64}, num_warps=8, num_stages=3),
        triton.Config({"ROWS": 64, "COLUMNS": 64, "DEPTH": 32}, num_warps=4, num_stages=4),
    ],
    key=["m", "n", "k"],
)
@triton.jit
def product(c, a, b, m, n, k, b_down, b_across, ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, k, DEPTH):
        along = start + tl.arange(0, DEPTH)
        left = tl.load(a + rows * k + along[None, :], mask=(rows < m) & (along[None, :] < k), other=0.0)
        places = b + along[:, None] * b_down + columns * b_across
        total = tl.dot(left, tl.load(places, mask=(along[:, None] < k) & (columns < n), other=0.0), total)
    tl.store(c + rows * n + columns, total.to(c.dtype.element_ty), mask=(rows < m) & (columns < n))


def inputs(m, n, k, DTYPE):
    dtype = getattr(torch, DTYPE)
    return [torch.randn(m, k, dtype=dtype), torch.randn(n, k, dtype=dtype).T]


def reference(a, b):
    return a @ b


def kernel(a, b):
    (m, k), n = a.shape, b.shape[1]
    c = a.new_empty(m, n)
    product[lambda tile: (triton.cdiv(m, tile["ROWS"]), triton.cdiv(n, tile["COLUMNS"]))](c, a, b, m, n, k, *b.stride())
    return c
