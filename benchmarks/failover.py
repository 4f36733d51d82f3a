"""Measures how long a farm of three replicas stops for, when its leader is stopped, killed or frozen.

    python benchmarks/failover.py --database postgresql://... --blobs s3://... [--rounds 5] [--queued 0]

Give it an empty database and an unused prefix, which it leaves as they are at its end. The trackers, a builder and a
CPU device server run on loopback, with TLS and tokens. One client sends small jobs one after another.
"""

import argparse
import contextlib
import itertools
import os
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeAlias

from local_farm import KFARM, tiny_benchmark

import kernelfarm as kf

Process: TypeAlias = "subprocess.Popen[bytes]"

REPLICAS, PATIENCE_S = 3, 180.0


class Replicas:
    def __init__(self, folder: Path, database: str, blobs: str, ending: contextlib.ExitStack) -> None:
        self._folder, self._ending, self.keys = folder, ending, folder / "keys"
        self._environment = {"KFARM_DATABASE": database, "KFARM_BLOBS": blobs, "KFARM_KEYS": str(self.keys)}
        subprocess.run([sys.executable, *KFARM, "keys", self.keys], check=True, stdout=subprocess.DEVNULL)
        with contextlib.ExitStack() as held:
            taken = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2 * REPLICAS)]
            ports = [f"127.0.0.1:{each.getsockname()[1]}" for each in taken]
        self._listen, self._metrics = ports[:REPLICAS], ports[REPLICAS:]
        self.url = ",".join(self._listen)
        self.trackers = [self.start_tracker(index) for index in range(REPLICAS)]

    def start_tracker(self, index: int) -> Process:
        ports = f"--listen={self._listen[index]}", f"--metrics={self._metrics[index]}"
        return self._start(["tracker", f"--data={self._folder / str(index)}", "--grace=60", *ports], self._environment)

    def start_worker(self, role: str, *command: str) -> None:
        login = {"KFARM_TOKEN_FILE": str(self.keys / f"{role}.token"), "KFARM_CA": str(self.keys / "ca.pem")}
        self._start([*command, f"--tracker={self.url}", f"--work-dir={self._folder}"], login)

    def passes(self, index: int, probe: str) -> bool:
        try:
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            direct.open(f"http://{self._metrics[index]}/{probe}", timeout=PATIENCE_S).close()
        except OSError:
            return False
        return True

    def leader(self, but: int | None = None) -> int:
        return next(at for _ in polling() for at in range(REPLICAS) if at != but and self.passes(at, "leader"))

    def _start(self, arguments: list[str], variables: dict[str, str]) -> Process:
        process = subprocess.Popen(
            [sys.executable, *KFARM, *arguments, "--log-level=error"], env=os.environ | variables
        )
        self._ending.callback(process.wait)
        self._ending.callback(process.kill)
        return process


def polling() -> Iterator[None]:
    deadline = time.monotonic() + PATIENCE_S
    while time.monotonic() < deadline:
        yield
        time.sleep(0.02)
    raise TimeoutError(f"the farm didn't recover within {PATIENCE_S:g} s")


def one_failover(replicas: Replicas, farm: kf.Farm, fault: signal.Signals) -> tuple[float, float]:
    """Return the seconds until another replica leads, and until a job that is sent after the fault has its result."""

    def run_job() -> float:
        (result,) = farm.run(tiny_benchmark(), on="cpu", samples=1, warmup=0, wait_for_device=PATIENCE_S)
        assert (result.status, result.attempts) == ("ok", 1), result
        return time.monotonic()

    next(None for _ in polling() if all(replicas.passes(index, "readyz") for index in range(REPLICAS)))
    run_job()
    old = replicas.leader()
    with ThreadPoolExecutor() as threads:
        in_flight = threads.submit(run_job)
        start = time.monotonic()
        replicas.trackers[old].send_signal(fault)
        if fault == signal.SIGTERM:  # or it might still answer
            next(None for _ in polling() if not replicas.passes(old, "leader"))
        afterwards = threads.submit(run_job)
        replicas.leader(but=old)
        times = time.monotonic() - start, max(in_flight.result(), afterwards.result()) - start
    if fault == signal.SIGSTOP:
        replicas.trackers[old].send_signal(signal.SIGCONT)
        next(None for _ in polling() if not replicas.passes(old, "leader"))
        time.sleep(2)  # it rests before it stands again
    else:
        replicas.trackers[old].wait()
        replicas.trackers[old] = replicas.start_tracker(old)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--database", required=True)
    parser.add_argument("--blobs", required=True)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--queued", type=int, default=0, help="jobs that wait throughout, for an absent device")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as ending:
        replicas = Replicas(Path(folder), options.database, options.blobs, ending)
        replicas.start_worker("builder", "builder")
        replicas.start_worker("device", "device-server", "--backend=cpu")
        replicas.leader()
        token = (replicas.keys / "admin.token").read_text()
        farm = ending.enter_context(kf.connect(replicas.url, token=token, ca=replicas.keys / "ca.pem"))
        if options.queued:
            farm.submit(tiny_benchmark(), sizes={"copy": range(options.queued)}, on="absent", wait_for_device=86_400)
        print("fault    another leads (median, worst)    next result (median, worst)")
        for fault in (signal.SIGTERM, signal.SIGKILL, signal.SIGSTOP):
            columns = zip(*(one_failover(replicas, farm, fault) for _ in range(options.rounds)), strict=True)
            figures = itertools.chain.from_iterable((statistics.median(each), max(each)) for each in columns)
            print(f"{fault.name:8}", *(f"{each:12.1f} s" for each in figures), flush=True)


if __name__ == "__main__":
    main()
