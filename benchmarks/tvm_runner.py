"""How fast FarmRunner measures MetaSchedule's candidates, beside TVM's RPCRunner on the same artifacts."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tvm
from tvm.s_tir import Schedule
from tvm.s_tir import meta_schedule as ms
from tvm_rpc import RpcAddress, tiny_kernel

import kernelfarm as kf
from kernelfarm.tvm import FarmRunner

# One call after one to warm up, so that what is compared is the overhead.
EVALUATOR = ms.runner.EvaluatorConfig(number=1, repeat=1, min_repeat_ms=0)
BATCH = 32


def compare_runners(farm: kf.Farm, address: RpcAddress, folder: Path, rounds: int) -> list[tuple[float, float]]:
    """Return each round's seconds for a candidate, by either runner. Only the farm checks the answers."""
    workload = tiny_kernel(1)
    ours = FarmRunner(farm, "cpu", EVALUATOR, reference=workload)
    theirs = ms.runner.RPCRunner(ms.runner.RPCConfig(*address, session_timeout_sec=120), EVALUATOR)
    # Every round has new artifacts, so that no cache of the farm's helps.
    first, *candidates = (_candidate(workload, 2 + at, folder) for at in range(1 + BATCH * rounds))
    batches = [[first], *(candidates[start : start + BATCH] for start in range(0, len(candidates), BATCH))]
    taken = [(_seconds_each(ours, batch), _seconds_each(theirs, batch)) for batch in batches]
    theirs.pool.shutdown()
    return taken[1:]  # the first waited for processes to start


def _candidate(workload: Any, tile: int, folder: Path) -> Any:
    schedule, path = Schedule(workload), str(folder / f"tile{tile}.tar")
    schedule.split(schedule.get_loops(schedule.get_sblock("y"))[0], [None, tile])
    tvm.compile(schedule.mod, target="llvm").export_library(path)
    return ms.runner.RunnerInput(path, "cpu", ms.arg_info.ArgInfo.from_prim_func(workload["main"]))


def _seconds_each(runner: Any, candidates: Sequence[Any]) -> float:
    start = time.perf_counter()
    results = [future.result() for future in runner.run(candidates)]
    elapsed_s = time.perf_counter() - start
    if errors := [result.error_msg for result in results if result.error_msg]:
        raise RuntimeError(f"{type(runner).__name__}: {errors[0]}")
    return elapsed_s / len(candidates)
