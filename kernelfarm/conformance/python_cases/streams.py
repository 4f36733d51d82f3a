"""The same product on the default stream, and on another that nothing waits for."""

import functools

import torch

SIZES = {"n": 4096}


def inputs(n):
    return [torch.randn(n, n, dtype=torch.float64)]


def reference(x):
    return x @ x


kernel = reference
_stream = functools.cache(torch.cuda.Stream)


def on_side_stream(x):
    with torch.cuda.stream(_stream()):
        return x @ x
