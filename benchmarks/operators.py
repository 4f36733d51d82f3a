"""The generated CPU kernels beside NumPy's OpenBLAS and ONNX Runtime, taking turns on the same cores."""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from onnx_networks import open_session

import kernelfarm as kf
from kernelfarm.operators.catalog import NETWORKS

# Both peers' threads spin for a while after a call, and would be on the cores that the farm times next.
SETTLE_S = 0.5
PEER_BUDGET_S, PEER_LEAST_CALLS = 1.0, 7

Peer = Callable[[], Any]


def time_peer(peer: Peer) -> float:
    times, end = list[float](), time.perf_counter() + PEER_BUDGET_S
    while len(times) < PEER_LEAST_CALLS or time.perf_counter() < end:
        start = time.perf_counter()
        peer()
        times.append(time.perf_counter() - start)
    time.sleep(SETTLE_S)
    return statistics.median(times)


def run(farm: kf.Farm, name: str, **options: Any) -> kf.Result:
    (result,) = farm.run(f"op:{name}", on="cpu", **options)
    if not result.ok:
        raise SystemExit(f"op:{name} is {result.status}: {result.message}")
    return result


def prepare_peer(farm: kf.Farm, name: str, sizes: dict[str, int], folder: Path) -> tuple[str, Peer]:
    """The peer gets the arrays of a job of the farm's, and must agree with its answer."""
    result = run(farm, name, sizes=sizes, samples=1, warmup=0, save=folder)
    arrays = dict(np.load(folder / f"{result.job}.npz"))
    peer: Peer
    if name in NETWORKS:
        session = open_session(NETWORKS[name].graph(**result.sizes), arrays, len(os.sched_getaffinity(0)))
        feed, ours = {"x": np.ascontiguousarray(arrays["x"].transpose(0, 3, 1, 2))}, arrays["out_logits"]
        label, peer = f"ONNX Runtime {onnxruntime.__version__}", lambda: session.run(None, feed)[0]
    else:
        a, b, ours = arrays["a"][0], arrays["b"][0], arrays["out_c"][0]
        out = np.empty_like(ours)
        label, peer = f"NumPy {np.__version__}", lambda: np.matmul(a, b.T, out=out)
    np.testing.assert_allclose(peer(), ours, atol=1e-4 * np.abs(ours).max())
    return label, peer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["batch_matmul", *NETWORKS], help="batch_matmul, or a network")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--image", type=int, help="in place of each network's own")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["KFARM_HOME"] = folder
        with kf.connect("private") as farm:
            for name in options.names:
                sizes = {"image": options.image} if options.image and name in NETWORKS else {}
                label, peer = prepare_peer(farm, name, sizes, Path(folder))
                rounds = [(time_peer(peer), run(farm, name, sizes=sizes)) for _ in range(options.rounds)]
                pairs = [(result.timing.median_s, theirs) for theirs, result in rounds if result.timing]
                ours, theirs = map(statistics.median, zip(*pairs, strict=True))
                ratios = sorted(own / other for own, other in pairs)
                print(
                    f"{name:13} {ours * 1e3:7.2f} ms  {(rounds[0][1].flops or 0) / ours / 1e9:4.0f} GFLOP/s  "
                    f"{label:20} {theirs * 1e3:7.2f} ms  {statistics.median(ratios):.2f} x its time "
                    f"({ratios[0]:.2f} to {ratios[-1]:.2f})",
                    flush=True,
                )


if __name__ == "__main__":
    main()
