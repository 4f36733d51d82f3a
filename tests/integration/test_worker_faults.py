"""Workers are killed, frozen and drained, and their devices and disks fail."""

import signal

import psutil
import pytest

from tests.support import drivers
from tests.support.cluster import Cluster
from tests.support.kernels import QUICK, answer, assert_passes, elementwise, run_one, single, write_waiter
from tests.support.processes import kfarm, wait_until

HEAD_START = ["stricken"]

# It reads who its fork server's parent is, and kills that.
PARRICIDE = """#include <signal.h>
#include <stdio.h>
#include <unistd.h>
void k(int *out) {
    char path[40];
    int server;
    sprintf(path, "/proc/%d/stat", getppid());
    if (fscanf(fopen(path, "r"), "%*d %*s %*c %d", &server) == 1) kill(server, SIGKILL);
    pause();
}"""


def doing(farm, what):
    return [job for job in farm.status().pending if what in job.reason]


@pytest.mark.needs("cc")
def test_a_kernel_that_takes_its_server_down_is_tried_three_times(cluster):
    cluster.tracker()
    cluster.builder(wait=False)
    run = cluster.connect().submit(single("k.c", PARRICIDE, answer(1)), wait_for_device=120)
    for _ in range(3):
        assert cluster.cpu_server("a", "--sandbox=off", wait=False).wait(60) == -signal.SIGKILL
    cluster.cpu_server("a", "--sandbox=off", wait=False)
    assert [(result.status, result.attempts) for result in run.wait()] == [("lost", 3)]


def test_sigterm_finishes_the_running_job_even_across_a_restart_of_the_tracker(cluster, tmp_path):
    tracker, _, server = cluster.tracker(), cluster.builder(wait=False), cluster.cpu_server("a")
    farm = cluster.connect()
    run = farm.submit(write_waiter(tmp_path, tmp_path / "gate"), sizes={"us": [1, 2]}, **QUICK)
    wait_until(lambda: doing(farm, "the first launch"))
    server.terminate()
    wait_until(lambda: [device.state for device in farm.devices()] == ["draining"])
    tracker.kill()
    tracker.wait()
    (tmp_path / "gate").touch()
    cluster.tracker(grace=5)
    assert server.wait(60) == 0
    cluster.cpu_server("b", wait=False)
    assert [(each.status, each.device.server, each.attempts) for each in run.wait()] == [("ok", "a", 1), ("ok", "b", 1)]


@pytest.mark.needs("cc", "nvrtc")
def test_a_device_that_fails_its_canary_is_withdrawn_until_it_passes(cluster, open_path):
    cluster.tracker()
    cluster.builder(wait=False)
    cluster.worker("device-server", "--backend=cuda", env=drivers.build("cuda-bindings", open_path))
    farm = cluster.connect()
    (open_path / "settings").write_text("launch 719\n")
    run = farm.submit(drivers.saxpy(), **QUICK)
    wait_until(lambda: all(device.state == "withdrawn" for device in farm.devices()))
    shown = kfarm("devices", "--tracker", cluster.url).stdout
    assert "withdrawn" in shown
    assert "it failed a trivial kernel" in shown
    (open_path / "settings").write_text("")
    (result,) = run.wait()
    assert (result.status, result.attempts > 1) == ("ok", True)


@pytest.fixture(scope="module")
def stricken(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("stricken") / "cluster") as cluster:
        yield strike(cluster, cluster.folder.parent)


def strike(cluster, folder):
    """Kill one busy builder and server, freeze another of each, and start their successors."""

    def host(name):  # a frozen worker keeps its host's locks, so each has a host of its own
        return "--name", name, "--lock-dir", folder / name

    slow = folder / "bin/cc"
    slow.parent.mkdir()
    slow.write_text(
        f'#!/bin/sh\ncase "$*" in *HOLD*) until [ -e {folder}/gate ]; do sleep 0.1; done;; esac\nexec cc "$@"\n'
    )
    slow.chmod(0o755)
    cluster.tracker()
    cores = sorted(psutil.Process().cpu_affinity())[:2]
    doomed = [cluster.builder(*host(name), "--slots=1", env={"CC": str(slow)}, wait=False) for name in ("bk", "bf")]
    doomed += [
        cluster.cpu_server(name, *host(name), "--cpus", core, wait=False)
        for name, core in zip(("sk", "sf"), cores, strict=True)
    ]
    farm = cluster.connect()
    wait_until(lambda: len(farm.status().workers) == 4)
    running = farm.submit(write_waiter(folder, folder / "gate"), sizes={"us": [1, 2]}, **QUICK)
    wait_until(lambda: len(doing(farm, "the first launch")) == 2)
    building = farm.submit(elementwise(defines={"HOLD": [1, 2]}), **QUICK)
    wait_until(lambda: len(doing(farm, "compiling")) == 2)

    for process, number in zip(doomed, (signal.SIGKILL, signal.SIGSTOP) * 2, strict=True):
        process.send_signal(number)
    (folder / "gate").touch()
    cluster.builder(*host("b"), wait=False)
    cluster.cpu_server("s", *host("s"), "--cpus", cores[0], wait=False)
    return farm, running, building, doomed[1::2]


@pytest.mark.needs("cc", "two cores")
def test_the_tasks_of_killed_and_frozen_workers_run_elsewhere_and_late_outcomes_are_fenced_off(stricken, tmp_path):
    farm, running, building, frozen = stricken
    results = running.wait() + building.wait()
    assert [(r.status, r.device.server, r.attempts) for r in results] == [("ok", "s", 2)] * 2 + [("ok", "s", 1)] * 2

    for process in frozen:
        process.send_signal(signal.SIGCONT)
    wait_until(lambda: {each.name for each in farm.status().workers if each.connected} == {"b", "s", "bf", "sf"})
    assert_passes(run_one(farm, write_waiter(tmp_path), on="sf"))
    assert farm.get(running.id).results + farm.get(building.id).results == results
