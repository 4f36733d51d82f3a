"""A softmax in Triton, with a few persistent programs that each take whole rows."""

import torch
import triton
import triton.language as tl

SIZES = {"rows": 4096, "n": [781, 4096]}
DEFINES = {"WARPS": 8}
BYTES = "8 * rows * n"


@triton.jit
def softmax_rows(y, x, x_stride, rows, n, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    for row in tl.range(tl.program_id(0), rows, tl.num_programs(0), num_stages=2):
        values = tl.load(x + row * x_stride + columns, mask=columns < n, other=-float("inf"))
        powers = tl.exp(values - tl.max(values, axis=0))
        tl.store(y + row * n + columns, powers / tl.sum(powers, axis=0), mask=columns < n)


def inputs(rows, n):
    return [(torch.randn(rows, n + 3) + 100 * torch.randn(rows, 1))[:, :n]]  # its rows have padding, and offsets


def reference(x):
    return torch.softmax(x, dim=1)


def kernel(x, WARPS):
    (rows, n), y = x.shape, torch.empty(x.shape, device=x.device)
    programs = min(rows, 4 * torch.cuda.get_device_properties(x.device).multi_processor_count)
    softmax_rows[(programs,)](y, x, x.stride(0), rows, n, BLOCK=triton.next_power_of_2(n), num_warps=WARPS)
    return y
