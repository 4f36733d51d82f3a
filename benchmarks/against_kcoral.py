"""Python kernels on the CPU: the farm beside KCoral, and its timings beside torch.utils.benchmark's."""

import contextlib
import multiprocessing
import runpy
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from side_by_side import Lab, Row, in_ms, race, seconds

from kernelfarm_device_server.python.session import keep_freed_memory

CALLS = 10
_FILE = """
import torch

def inputs():
    return [{inputs}]

def reference(x):
    return {reference}

def kernel(x):
    return {kernel}
"""
# KCoral leaves checking and timing to its user.
_BY_HAND = f"""
import time

def measure():
    (x,) = inputs()
    torch.testing.assert_close(kernel(x), reference(x), atol=1e-5, rtol=1e-3)
    laps = []
    for _ in range({CALLS}):
        before = time.perf_counter()
        kernel(x)
        laps.append(time.perf_counter() - before)
    return min(laps)
"""
# From about 100 us to 10 ms: bound by dispatch, by arithmetic and by memory.
_TIMED = {
    "Eighty small operations": ("torch.rand(100)", "sum(x.sin() for _ in range(40))"),
    "A softmax of 256 by 1,000": ("torch.randn(256, 1000)", "x.softmax(1)"),
    "A matmul of 512": ("torch.randn(512, 512)", "x @ x"),
    "A sort of 100,000": ("torch.randn(100_000)", "x.sort().values"),
}


def new_functions(lab: Lab) -> Iterator[Row]:
    import kcoral

    def new_source() -> str:
        kernel = f"(x + {next(lab.numbers) % 7 + 1} + 0 * {next(lab.numbers)}).softmax(1)"
        return _FILE.format(inputs="torch.randn(64, 1000)", reference="x.softmax(1)", kernel=kernel)

    def ours(**options: Any) -> None:
        (path := lab.folder / "new.py").write_text(new_source())
        lab.run(path, **options)

    def theirs(client: Any) -> None:
        program = kcoral.Program()
        module = program.upload(kind="module", source=new_source() + _BY_HAND)
        program.return_(key="s", value=program.run(fn=program.get_function(module=module, name="measure"), args=[]))
        if not client.execute(program).results["s"] > 0:
            raise RuntimeError("KCoral gave no time")

    fixed, adaptive, peer = [], [], []
    with _kcoral_server(lab.folder) as url, kcoral.Client(url) as client:
        ours()
        for _ in range(lab.rounds):
            # It starts its next worker after each answer. Back to back, the next request waits for that.
            theirs(client)
            peer.append(statistics.median(seconds(theirs, client) for _ in range(3)))
            time.sleep(2 * peer[-1])
            fixed.append(statistics.median(seconds(ours, samples=CALLS) for _ in range(5)))
            adaptive.append(statistics.median(seconds(ours, samples=None, warmup=None) for _ in range(5)))
    work = "A new torch function, isolated from the last"
    yield race(f"{work}, with {CALLS} samples", "KCoral", list(zip(fixed, peer, strict=True)), in_ms, 15)
    yield race(f"{work}, sampled until steady", "KCoral", list(zip(adaptive, peer, strict=True)), in_ms)


def timer_agreement(lab: Lab) -> Iterator[Row]:
    for work, (inputs, expression) in _TIMED.items():
        (path := lab.folder / "timed.py").write_text(
            _FILE.format(inputs=inputs, reference=expression, kernel=expression)
        )
        rounds = []
        for _ in range(2 * lab.rounds):
            # Where a process's memory lies moves its times by a few percent, so each side has a new one each round.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as peer:
                theirs_s = peer.submit(_by_torch, path).result()
            (result,) = lab.run(path, samples=None, warmup=None)
            assert result.timing
            rounds.append((result.timing.median_s, theirs_s))
        ours, theirs = (f"{statistics.median(each) * 1e6:.4g} us" for each in zip(*rounds, strict=True))
        ratios = [other / own for own, other in rounds]
        agrees = abs(statistics.median(ratios) - 1) <= 0.03
        yield Row(work, ours, f"torch.utils.benchmark: {theirs}", ratios, "within 3%", agrees)


def _by_torch(path: Path) -> float:
    """It uses one thread unless it is told otherwise, and the farm uses the device's cores."""
    import torch
    from torch.utils.benchmark import Timer

    # Without this, two of its own processes differ by up to a tenth on the sort.
    keep_freed_memory()
    names = runpy.run_path(str(path))
    timer = Timer("kernel(x)", globals={**names, "x": names["inputs"]()[0]}, num_threads=torch.get_num_threads())
    return float(timer.blocked_autorange().median)


@contextlib.contextmanager
def _kcoral_server(folder: Path) -> Iterator[str]:
    """Its defaults give each request a new process. It has no sandbox here, and stores nothing."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    options = {"device": "cpu", "host": "127.0.0.1", "port": port, "num-workers": 1, "sandbox": "none"}
    options |= {"log-dir": "", "disk-cache-dir": ""}
    command = [sys.executable, "-m", "kcoral", "server", *(f"--{name}={value}" for name, value in options.items())]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(600):
                with contextlib.suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()
