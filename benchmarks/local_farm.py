"""What the benchmarks use to run services on loopback, and a job that costs next to nothing."""

import re
import time
from pathlib import Path

import kernelfarm as kf

KFARM = ("-m", "kernelfarm")
_TWICE = """
define void @twice(ptr %y, ptr %x) {
  %in = load <64 x float>, ptr %x, align 4
  %out = fadd <64 x float> %in, %in
  store <64 x float> %out, ptr %y, align 4
  ret void
}
"""


def tiny_benchmark() -> kf.Benchmark:
    """Its size `copy` only tells jobs apart, and its define `BUILD` only tells builds apart."""
    return kf.Benchmark(
        files={"twice.ll": _TWICE},
        sizes={"copy": 0},
        defines={"BUILD": 0},
        args={"x": {"dtype": "float32", "shape": [64]}, "y": {"dtype": "float32", "shape": [64], "expect": "2 * x"}},
        launch={"source": "twice.ll", "entry": "twice", "args": ["y", "x"]},
    )


def url_in(log: Path) -> str:
    for _ in range(600):
        if found := re.search(r"listening on (\S+)\n", log.read_text()):
            return found[1]
        time.sleep(0.05)
    raise TimeoutError(log.read_text())
