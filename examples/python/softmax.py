"""A softmax in plain PyTorch. Time it, or its compiled form, with `kfarm run softmax.py` or `softmax.py:compiled`."""

import torch

SIZES = {"rows": 256, "n": [1000, 4096]}
BYTES = "8 * rows * n"


def inputs(rows, n):
    # Each row has its own offset, so exp() overflows unless that row's maximum is subtracted.
    return [torch.randn(rows, n) + 100 * torch.randn(rows, 1)]


def reference(x):
    return torch.softmax(x, dim=1)


def kernel(x):
    powers = (x - x.amax(1, keepdim=True)).exp()
    return powers / powers.sum(1, keepdim=True)


compiled = torch.compile(kernel)
