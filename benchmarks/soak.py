"""Many jobs from three users, over TLS, while the workers and the tracker are killed at random.

Nothing is killed during the second half of the jobs, since a process that has just started again would
show no leak. It exits 1 if a job is lost or doubled, or if memory or file descriptors grow.
"""

import argparse
import contextlib
import itertools
import os
import random
import signal
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
from local_farm import KFARM, tiny_benchmark, url_in

import kernelfarm as kf

USERS = ("ada", "bob", "cy")
RUN_JOBS = 50
# Growth over the calm half that still counts as flat. Caches are bounded, but fill slowly.
MOST_GROWTH_MIB, MOST_MORE_DESCRIPTORS = 16, 8


class Service:
    def __init__(self, log: Path, arguments: list[str], token: str = "") -> None:
        self.log, self.arguments, self._token = log, arguments, token
        self.start()

    def start(self) -> None:
        with self.log.open("a") as stream:
            environment = {**os.environ, "KFARM_TOKEN": self._token}
            self.process = subprocess.Popen([sys.executable, *KFARM, *self.arguments], stderr=stream, env=environment)

    def stop(self, number: int = signal.SIGINT) -> None:
        self.process.send_signal(number)
        self.process.wait(60)

    def footprint(self) -> tuple[float, int]:
        """Return its own MiB and descriptors, and those of its fork server."""
        own = psutil.Process(self.process.pid)
        family = [own, *own.children()]
        return sum(each.memory_info().rss for each in family) / 2**20, sum(each.num_fds() for each in family)


def start_farm(folder: Path, stack: contextlib.ExitStack) -> tuple[dict[str, Service], list[kf.Farm]]:
    data, services = folder / "data", dict[str, Service]()

    def start(name: str, arguments: list[str], token: str = "") -> Service:
        services[name] = Service(folder / f"{name}.log", arguments, token)
        stack.callback(services[name].stop)
        return services[name]

    tracker = start("tracker", ["tracker", "--data", str(data), "--listen=127.0.0.1:0"])
    url, ca = url_in(tracker.log), data / "ca.pem"
    tracker.arguments[-1] = f"--listen={url.partition('://')[2]}"
    access = stack.enter_context(kf.connect(url, token=(data / "admin.token").read_text(), ca=ca)).access
    common = ["--tracker", url, "--ca", str(ca), f"--work-dir={folder}/work", f"--lock-dir={folder}/locks"]
    for core in sorted(os.sched_getaffinity(0))[:2]:
        own = [*common, f"--name=w{core}", f"--cpus={core}"]
        start(f"builder{core}", ["builder", *own], access.create_token("builder").secret)
        start(f"server{core}", ["device-server", "--backend=cpu", *own], access.create_token("device").secret)
    tokens = [access.create_token("user", user).secret for user in USERS]
    return services, [stack.enter_context(kf.connect(url, token=token, ca=ca)) for token in tokens]


def run_jobs(farms: list[kf.Farm], numbers: range) -> list[kf.Result]:
    """Return the results as they were streamed. Each run has a build of its own."""
    batches, bench = [numbers[at : at + RUN_JOBS] for at in range(0, len(numbers), RUN_JOBS)], tiny_benchmark()

    def as_user(user: int) -> list[kf.Result]:
        runs = (
            farms[user].submit(
                bench, sizes={"copy": batch}, defines={"BUILD": batch[0]}, samples=1, warmup=1, wait_for_device=300
            )
            for batch in batches[user :: len(farms)]
        )
        return [result for run in runs for result in run]

    with ThreadPoolExecutor(len(farms)) as threads:
        return list(itertools.chain(*threads.map(as_user, range(len(farms)))))


def make_trouble(services: dict[str, Service], every_s: float, seed: int, over: threading.Event) -> Counter[str]:
    rng, done = random.Random(seed), Counter[str]()
    while not over.wait(rng.uniform(0.3, 1.7) * every_s):
        name = rng.choice(["tracker", *services])
        number = rng.choice([signal.SIGKILL] * 3 + [signal.SIGTERM])
        services[name].stop(number)
        services[name].start()
        done[f"{name.rstrip('0123456789')} {number.name}"] += 1
    return done


def find_faults(results: list[kf.Result], count: int, farm: kf.Farm, database: Path) -> dict[str, int]:
    passed = Counter(result.sizes["copy"] for result in results if result.ok and result.checked)
    runs = {result.job.partition("-")[0] for result in results}
    stored = {result.job: result for run in runs for result in farm.get(run).results}
    with contextlib.closing(sqlite3.connect(database)) as connection:
        (rows,) = connection.execute("SELECT count(*) FROM jobs").fetchone()
    leases = sorted((r.device.physical, r.lease.start, r.lease.end) for r in results if r.device and r.lease)
    return {
        "lost or failed": count - len(passed),
        "doubled": passed.total() - len(passed) + max(rows - count, 0),
        "stored otherwise than reported": sum(stored.get(result.job) != result for result in results),
        "leases that overlap": sum(a[0] == b[0] and a[2] > b[1] for a, b in itertools.pairwise(leases)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=10_000)
    parser.add_argument("--kill-every", type=float, default=3.0, metavar="SECONDS")
    parser.add_argument("--seed", type=int, default=0)
    options, began = parser.parse_args(), time.monotonic()
    half, warm = options.jobs // 2, options.jobs * 6 // 10
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack, ThreadPoolExecutor(1) as thread:
        services, farms = start_farm(Path(folder), stack)
        over = threading.Event()
        trouble = thread.submit(make_trouble, services, options.kill_every, options.seed, over)
        try:
            results = run_jobs(farms, range(half))
        finally:
            over.set()
            kills = trouble.result()
        results += run_jobs(farms, range(half, warm))
        before = {name: service.footprint() for name, service in services.items()}
        results += run_jobs(farms, range(warm, options.jobs))
        after = {name: service.footprint() for name, service in services.items()}
        faults = find_faults(results, options.jobs, farms[0], Path(folder, "data/tracker.sqlite"))
        faults["tracebacks in logs"] = sum(each.log.read_text().count("Traceback") for each in services.values())

    retried = sum(result.attempts > 1 for result in results)
    print(f"{options.jobs} jobs in {time.monotonic() - began:.0f} s, of which {retried} were tried again")
    print(f"{kills.total()} stops: {', '.join(f'{count} {kind}' for kind, count in sorted(kills.items()))}")
    print(*(f"{name}: {count}" for name, count in faults.items()), sep="\n")
    grew = False
    for name in services:
        (old_mib, old_open), (mib, now_open) = before[name], after[name]
        grew |= mib - old_mib > MOST_GROWTH_MIB or now_open - old_open > MOST_MORE_DESCRIPTORS
        print(f"{name:10}{old_mib:6.1f} -> {mib:6.1f} MiB {old_open:5} -> {now_open:3} descriptors")
    sys.exit(grew or any(faults.values()))


if __name__ == "__main__":
    main()
