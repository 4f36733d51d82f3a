"""How fast FarmRunner measures MetaSchedule's candidates, beside TVM's RPCRunner on the same artifacts.

python3 bootstrap.py python benchmarks/tvm_runner.py
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import tvm
from local_farm import Services
from tvm.s_tir import Schedule
from tvm.s_tir import meta_schedule as ms
from tvm_rpc import rpc_services, tiny_kernel

from kernelfarm.tvm import FarmRunner

# One call after one to warm up, so that what is compared is the overhead.
EVALUATOR = ms.runner.EvaluatorConfig(number=1, repeat=1, min_repeat_ms=0)
STARTING_S = 120


class Rates(NamedTuple):
    """Candidates a second."""

    farm: float
    rpc: float


def compare_runners(batch: int = 32, rounds: int = 3) -> Rates:
    """Return the median of each runner's rounds. They take turns, and only the farm checks the answers."""
    workload = tiny_kernel(1)
    with tempfile.TemporaryDirectory() as folder, Services(Path(folder)) as services, rpc_services() as address:
        services.start_worker("builder")
        services.start_worker("device-server", "--backend=cpu")
        runners = (
            FarmRunner(services.connect(), "cpu", EVALUATOR, reference=workload, wait_for_device=STARTING_S),
            ms.runner.RPCRunner(ms.runner.RPCConfig(*address, session_timeout_sec=STARTING_S), EVALUATOR),
        )
        # Every round has new artifacts, so that no cache of the farm's helps.
        first, *candidates = (_candidate(workload, 2 + at, Path(folder)) for at in range(1 + batch * rounds))
        for runner in runners:
            _rate(runner, [first])  # waits for its processes to start
        by_round = [
            [_rate(runner, candidates[start : start + batch]) for runner in runners]
            for start in range(0, len(candidates), batch)
        ]
        runners[1].pool.shutdown()
    return Rates(*map(statistics.median, zip(*by_round, strict=True)))


def _candidate(workload: Any, tile: int, folder: Path) -> Any:
    schedule, path = Schedule(workload), str(folder / f"tile{tile}.tar")
    schedule.split(schedule.get_loops(schedule.get_sblock("y"))[0], [None, tile])
    tvm.compile(schedule.mod, target="llvm").export_library(path)
    return ms.runner.RunnerInput(path, "cpu", ms.arg_info.ArgInfo.from_prim_func(workload["main"]))


def _rate(runner: Any, candidates: Sequence[Any]) -> float:
    start = time.perf_counter()
    results = [future.result() for future in runner.run(candidates)]
    elapsed_s = time.perf_counter() - start
    if errors := [result.error_msg for result in results if result.error_msg]:
        raise RuntimeError(f"{type(runner).__name__}: {errors[0]}")
    return len(candidates) / elapsed_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=32, help="candidates in each round")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    rates = compare_runners(options.batch, options.rounds)
    print(f"FarmRunner  {rates.farm:8.1f} candidates a second")
    print(f"RPCRunner   {rates.rpc:8.1f} candidates a second")
    print(f"ratio       {rates.farm / rates.rpc:8.1f}")


if __name__ == "__main__":
    main()
