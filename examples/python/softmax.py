"""A softmax in plain PyTorch. Time it, or its compiled form, with `kfarm run softmax.py` or `softmax.py:compiled`."""

import torch

SIZES = {"rows": 256, "n": [1000, 4096]}
BYTES = "8 * rows * n"


def inputs(rows, n):
    return [30 * torch.randn(rows, n)]  # large enough that exp() overflows unless the maximum is subtracted


def reference(x):
    return torch.softmax(x, dim=1)


def kernel(x):
    powers = (x - x.amax(1, keepdim=True)).exp()
    return powers / powers.sum(1, keepdim=True)


compiled = torch.compile(kernel)
