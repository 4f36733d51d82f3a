"""The farm's own overhead, beside a bare relay in the same run.

python3 bootstrap.py python benchmarks/overhead.py
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import grpc
import relay
from local_farm import KFARM, tiny_benchmark, url_in

import kernelfarm as kf

ROOT = Path(__file__).resolve().parent.parent
ROUNDS = 10


@contextlib.contextmanager
def python_process(log: Path, *arguments: str | Path) -> Iterator[Path]:
    with log.open("w") as stream, subprocess.Popen([sys.executable, *arguments], stderr=stream) as process:
        try:
            yield log
        finally:
            process.terminate()


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def measure_warm_farm(folder: Path, jobs: int) -> dict[str, float]:
    """Return the median seconds for one job: through the relay, alone, and in a sweep."""
    bench = tiny_benchmark()
    with contextlib.ExitStack() as stack:

        def start(name: str, *arguments: str | Path) -> Path:
            return stack.enter_context(python_process(folder / f"{name}.log", *arguments))

        url = url_in(start("tracker", *KFARM, "tracker", "--insecure", "--listen=127.0.0.1:0", "--data", folder))
        start("builder", *KFARM, "builder", "--tracker", url)
        start("device-server", *KFARM, "device-server", "--tracker", url, "--backend=cpu")
        endpoint = url_in(start("relay", relay.__file__, "serve", folder / "relay.sqlite")).removeprefix("grpc://")
        start("echo", relay.__file__, "echo", endpoint)
        through_relay: Any = stack.enter_context(grpc.insecure_channel(endpoint)).unary_unary(relay.SUBMIT)
        farm = stack.enter_context(kf.connect(url))

        def through_farm(count: int) -> None:
            results = farm.run(bench, sizes={"copy": range(count)}, samples=1, warmup=1, wait_for_device=60)
            if not all(result.ok and result.checked for result in results):
                raise RuntimeError(results)

        through_farm(20)
        through_relay(b"", timeout=60)
        each = max(1, jobs // ROUNDS)
        times: dict[str, list[float]] = {"relay": [], "alone": [], "sweep": []}
        for _ in range(ROUNDS):  # interleaved, so that the machine's drift hits all three
            times["relay"] += [seconds(lambda: through_relay(bytes(1000), timeout=60)) for _ in range(each)]
            times["alone"] += [seconds(lambda: through_farm(1)) for _ in range(each)]
            times["sweep"].append(seconds(lambda: through_farm(each)) / each)
    return {name: statistics.median(values) for name, values in times.items()}


def measure_readme_run(folder: Path, repeats: int) -> dict[str, float]:
    """Return the median seconds for the README's run: on a new KFARM_HOME, and on one that has run it."""

    def run(home: Path) -> float:
        environment = {**os.environ, "KFARM_HOME": str(home), "KFARM_TRACKER": "private"}
        command = [sys.executable, *KFARM, "run", "op:batch_matmul"]
        return seconds(lambda: subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, check=True))

    pairs = [(run(folder / f"home{number}"), run(folder / f"home{number}")) for number in range(repeats)]
    return {name: statistics.median(values) for name, *values in zip(("first", "again"), *pairs, strict=True)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=500, help="for each of the three per-job figures")
    parser.add_argument("--repeats", type=int, default=7, help="of the README's run")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        warm = measure_warm_farm(Path(folder), options.jobs)
        readme = measure_readme_run(Path(folder), options.repeats)
    labels = {"relay": "bare durable relay", "alone": "built tiny job, alone", "sweep": "built tiny job, in a sweep"}
    for name, label in labels.items():
        print(f"{label:32}{warm[name] * 1e3:6.2f} ms  {warm[name] / warm['relay']:4.1f} x the relay")
    print(f"{'README run, new KFARM_HOME':32}{readme['first']:6.2f} s")
    print(f"{'README run, again':32}{readme['again']:6.2f} s")


if __name__ == "__main__":
    main()
