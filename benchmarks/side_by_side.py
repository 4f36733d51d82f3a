"""What the parts of peers.py share."""

import itertools
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from local_farm import Services

import kernelfarm as kf

LENGTH = 1024
_ADD = """
define void @add(ptr noalias %y, ptr noalias %x) {
entry:
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%next, %loop]
  %from = getelementptr float, ptr %x, i64 %i
  %to = getelementptr float, ptr %y, i64 %i
  %in = load float, ptr %from
  %out = fadd float %in, ADDEND.0
  store float %out, ptr %to
  %next = add i64 %i, 1
  %more = icmp slt i64 %next, LENGTH
  br i1 %more, label %loop, label %done
done:
  ret void
}
"""


class Row(NamedTuple):
    work: str
    ours: str
    theirs: str
    # One for each round. Above 1, the farm is ahead.
    ratios: Sequence[float]
    aim: str
    is_met: bool


@dataclass
class Lab:
    folder: Path
    rounds: int
    services: Services
    farm: kf.Farm
    # Starts TVM's tracker and server if they aren't running, and returns the address.
    tvm: Callable[[], Any]
    numbers: Iterator[int] = field(default_factory=lambda: itertools.count(1))

    def new_kernels(self, count: int) -> list[kf.Benchmark]:
        """Each sets y to x plus a number that no other has."""
        vector = {"dtype": "float32", "shape": [LENGTH]}
        return [
            kf.Benchmark(
                f"add{number}",
                files={"add.ll": _ADD.replace("ADDEND", str(number)).replace("LENGTH", str(LENGTH))},
                args={"x": vector, "y": {**vector, "expect": f"x + {number}"}},
                launch={"source": "add.ll", "entry": "add", "args": ["y", "x"]},
            )
            for number in itertools.islice(self.numbers, count)
        ]

    def run(self, benchmarks: Any, farm: kf.Farm | None = None, **options: Any) -> list[kf.Result]:
        results = (farm or self.farm).run(benchmarks, **{"on": "cpu", "samples": 1, "warmup": 1, **options})
        if failed := [each for each in results if not (each.ok and each.checked)]:
            raise RuntimeError(f"{failed[0].status}: {failed[0].message}")
        return results


def seconds(action: Callable[..., object], *arguments: object, **options: object) -> float:
    start = time.perf_counter()
    action(*arguments, **options)
    return time.perf_counter() - start


def median_seconds(times: int, action: Callable[..., object], *arguments: object) -> float:
    return statistics.median(seconds(action, *arguments) for _ in range(times))


def race(
    work: str, peer: str, rounds: Sequence[tuple[float, float]], show: Callable[[float], str], aim: float = 1
) -> Row:
    """Each round is the farm's seconds and the peer's. With no other aim, the farm must be no slower."""
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    ratios = [other / own for own, other in rounds]
    return Row(work, show(ours), f"{peer}: {show(theirs)}", ratios, f"{aim:g} times", statistics.median(ratios) >= aim)


def in_ms(time_s: float) -> str:
    return f"{time_s * 1e3:.3g} ms" if time_s < 0.9995 else f"{time_s:.3g} s"


def per_second(time_s: float) -> str:
    return f"{1 / time_s:.3g} a second"
