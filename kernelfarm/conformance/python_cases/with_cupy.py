"""Strided and 8-bit arrays of CuPy's, from a kernel that is right or has one fault."""

import cupy

DEFINES = {"FAULT": "none"}


def inputs(rng):
    return [cupy.asarray(rng.standard_normal((300, 200), "float32")).T, rng.integers(-50, 50, 1000, "int8")]


def reference(x, counts):
    return cupy.triu(x), 2 * counts


def kernel(x, counts, FAULT):
    upper, mask = cupy.empty(x.shape, x.dtype), cupy.triu(cupy.ones(x.shape, bool))
    upper[...] = cupy.where(mask, x, upper if FAULT == "unwritten" else 0)
    doubled = counts + counts
    if FAULT == "wrong":
        doubled[617] += 1
    if FAULT == "changes":
        counts[3] = 99
    if FAULT == "raises":
        raise ValueError("on purpose")
    return upper, doubled
