"""Strided, empty and 8-bit tensors, a scalar and several outputs, from a kernel that is right or has one fault."""

import torch

DEFINES = {"FAULT": "none"}


def inputs():
    return [torch.randn(300, 200).T, torch.randint(-50, 50, (1000,), dtype=torch.int8), torch.empty(0, 4), 1.5]


def reference(x, counts, empty, scale):
    return (scale * x).triu().bfloat16(), (scale * x).to(torch.float8_e5m2), 2 * counts, empty.sum(1)


def kernel(x, counts, empty, scale, FAULT):
    scaled, upper = x * scale, torch.empty(x.shape, dtype=torch.bfloat16, device=x.device)
    mask = torch.ones(x.shape, dtype=torch.bool, device=x.device).triu()
    torch.where(mask, scaled.bfloat16(), upper if FAULT == "unwritten" else upper.new_zeros(()), out=upper)
    doubled = counts + counts
    if FAULT == "wrong":
        doubled[617] += 1
    if FAULT == "changes":
        counts[3] = 99
    if FAULT == "raises":
        raise ValueError("on purpose")
    return upper, scaled.to(torch.float8_e5m2), doubled, empty.sum(1)
