"""Causal attention in Triton, which keeps a running softmax and never stores the scores."""

import torch
import triton
import triton.language as tl

SIZES = {"heads": 32, "length": 2048, "width": 64}
DEFINES = {"QUERIES": [64, 128], "KEYS": 64}
FLOPS = "2 * heads * length**2 * width"


@triton.jit
def attend(out, q, k, v, length, scale, WIDTH: tl.constexpr, QUERIES: tl.constexpr, KEYS: tl.constexpr):
    head, lanes = tl.program_id(1) * length * WIDTH, tl.arange(0, WIDTH)[None, :]
    rows = tl.program_id(0) * QUERIES + tl.arange(0, QUERIES)[:, None]
    queries = tl.load(q + head + rows * WIDTH + lanes, mask=rows < length, other=0.0)
    peak = tl.full((QUERIES,), -float("inf"), tl.float32)
    mass = tl.zeros((QUERIES,), tl.float32)
    total = tl.zeros((QUERIES, WIDTH), tl.float32)
    for start in range(0, tl.minimum((tl.program_id(0) + 1) * QUERIES, length), KEYS):
        others = start + tl.arange(0, KEYS)
        places, inside = head + others[:, None] * WIDTH + lanes, others[:, None] < length
        scores = tl.dot(queries, tl.trans(tl.load(k + places, mask=inside, other=0.0))) * scale
        scores = tl.where(others[None, :] <= rows, scores, -float("inf"))
        higher = tl.maximum(peak, tl.max(scores, axis=1))
        weights, decay = tl.exp(scores - higher[:, None]), tl.exp(peak - higher)
        values = tl.load(v + places, mask=inside, other=0.0)
        total = tl.dot(weights.to(values.dtype), values, total * decay[:, None])
        mass = mass * decay + tl.sum(weights, axis=1)
        peak = higher
    tl.store(out + head + rows * WIDTH + lanes, total / mass[:, None], mask=rows < length)


def inputs(heads, length, width):
    return [torch.randn(1, heads, length, width, dtype=torch.float16, device="cuda") for _ in range(3)]


def reference(q, k, v):
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)


def kernel(q, k, v, QUERIES, KEYS):
    assert q.is_cuda
    (_, heads, length, width), out = q.shape, torch.empty_like(q)
    attend[(triton.cdiv(length, QUERIES), heads)](out, q, k, v, length, width**-0.5, width, QUERIES, KEYS)
    return out
