"""A farm whose device server has a test driver, with all that host code needs of it."""

import contextlib
import functools

import pytest

from tests.support import drivers
from tests.support.cluster import Cluster

_BINDINGS = {"cuda": "cuda-bindings", "rocm": "hip-python"}
BACKENDS = [
    pytest.param("cuda", marks=pytest.mark.needs("cc", "nvrtc", "nvcc")),
    pytest.param("rocm", marks=pytest.mark.needs("cc", "hiprtc", "hip headers", "hip clang")),
]


@contextlib.contextmanager
def gpu_farm(backend, folder, *options, has_tools=False, **settings):
    (card := folder / "card").mkdir()
    variables = drivers.build(_BINDINGS[backend], card)
    if backend == "cuda":
        drivers.build_cupti(card)
        drivers.build_cuda_runtime(card)
    if has_tools:
        variables["PATH"] = drivers.build_tools(card)
    with Cluster(folder / "cluster") as cluster:
        cluster.backend, cluster.card, cluster.variables = backend, card, variables
        cluster.set = functools.partial(drivers.configure, card, **settings)
        cluster.calls = lambda: [line.split() for line in (card / "calls").read_text().splitlines()]
        cluster.set()
        cluster.tracker()
        # NVIDIA's static runtime would refuse the test driver.
        cluster.builder(env={"NVCC_PREPEND_FLAGS": "--cudart=none"})
        cluster.worker("device-server", "--backend", backend, *options, env=variables)
        cluster.farm = cluster.connect()
        yield cluster


def reset(cluster):
    cluster.set()
    (cluster.card / "calls").write_text("")
    return cluster
