"""The link to the tracker is slow, is cut, or goes silent. TLS and tokens are on."""

import contextlib
import json
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kernelfarm as kf
from tests.support.cluster import Cluster
from tests.support.kernels import QUICK, assert_passes, run_one, write_waiter
from tests.support.processes import finish, freeze, kfarm_json, start_kfarm, wait_until
from tests.support.proxy import Proxy

HEAD_START = ["gone_silent", "kept_waiting", "interrupted"]
COPY = "define void @k(ptr %y, ptr %x) {\n%v = load i8, ptr %x\nstore i8 %v, ptr %y\nret void\n}"


@contextlib.contextmanager
def farm_with_a_distant_server(folder):
    with Cluster(folder / "cluster", secure=True) as cluster:
        cluster.tracker()
        cluster.builder(wait=False)
        with Proxy(cluster.url) as cluster.servers_link:
            cluster.cpu_server("a", env={"KFARM_TRACKER": cluster.servers_link.url})
            yield cluster


@pytest.fixture(scope="module")
def remote(tmp_path_factory):
    with farm_with_a_distant_server(tmp_path_factory.mktemp("links")) as cluster:
        yield cluster


@contextlib.contextmanager
def client_running(*arguments, env):
    with start_kfarm(*arguments, env=env) as client:
        try:
            yield client
        finally:
            client.kill()


def wait_for_launch(farm):
    wait_until(lambda: any("the first launch" in job.reason for job in farm.status().pending))


def test_a_sweep_over_a_slow_link_that_keeps_breaking_gives_each_result_once(remote, tmp_path):
    with Proxy(remote.url, delay_s=0.02) as proxy:
        run, jobs = (
            remote.connect(url=proxy.url).submit(write_waiter(tmp_path), sizes={"us": range(3000, 3060)}, **QUICK),
            [],
        )
        for result in run:
            jobs.append(result.job)
            assert (result.status, result.attempts) == ("ok", 1)
            if len(jobs) % 10 == 1:
                proxy.cut()
                remote.servers_link.cut()
        assert (len(jobs), len(set(jobs)), proxy.cuts) == (60, 60, 6)


def test_a_run_whose_acknowledgement_is_lost_is_stored_once(remote, tmp_path):
    direct = remote.connect()
    before = {run.run for run in direct.status().runs}
    with Proxy(remote.url) as proxy, ThreadPoolExecutor() as threads:
        farm = remote.connect(url=proxy.url)
        farm.devices()
        proxy.dropping_answers = True
        running = threads.submit(run_one, farm, write_waiter(tmp_path))
        wait_until(lambda: {run.run for run in direct.status().runs} - before)
        proxy.cut()
        wait_until(lambda: proxy.cuts)
        proxy.dropping_answers = False
        assert_passes(running.result())
    assert [run.total for run in direct.status().runs if run.run not in before] == [1]


def test_an_upload_goes_on_from_where_it_was_cut(remote):
    x = np.random.default_rng(0).integers(1, 255, 48 << 20, np.uint8)
    launch = {"source": "k.ll", "entry": "k", "args": ["y", "x"]}
    args = {"x": x, "y": {"dtype": "uint8", "shape": [1], "expect": "x[0]"}}
    with Proxy(remote.url) as proxy:
        proxy.cut_at = [16 << 20, 32 << 20, 44 << 20]
        assert_passes(
            run_one(remote.connect(url=proxy.url), kf.Benchmark(files={"k.ll": COPY}, args=args, launch=launch))
        )
        # Starting afresh each time would take 92 MiB.
        assert (proxy.cuts, proxy.sent < 80 << 20) == (3, True)


def test_a_client_that_gives_up_says_how_to_follow_the_run_from_elsewhere(remote, tmp_path):
    with Proxy(remote.url) as proxy:
        env = remote.environment() | {"KFARM_TRACKER": proxy.url, "KFARM_PATIENCE": "0.5"}
        client = start_kfarm("run", write_waiter(tmp_path, tmp_path / "gate"), "--samples=1", env=env)
        wait_for_launch(remote.connect())
        proxy.refusing = True
        proxy.cut()
        done = finish(client)
    assert done.returncode == 3
    (tmp_path / "gate").touch()
    elsewhere = remote.environment() | {"KFARM_HOME": str(tmp_path / "elsewhere")}
    assert kfarm_json(*done.stderr.split("`")[-2].split()[1:], env=elsewhere)["results"][0]["status"] == "ok"


@pytest.fixture(scope="module")
def interrupted(remote, tmp_path_factory):
    """A client that gets Ctrl-C once it has lost its link. Its second job waits for a device that never comes."""

    def interrupt():
        notice = next(line for line in client.stderr if "lost" in line)
        client.send_signal(signal.SIGINT)
        return notice, finish(client)

    farm, manifest = remote.connect(), write_waiter(tmp_path_factory.mktemp("interrupted"))
    options = "--samples=1", "--on=a", "--on=absent", "--wait-for-device=600"
    with Proxy(remote.url) as proxy, ThreadPoolExecutor() as threads:
        env = remote.environment() | {"KFARM_TRACKER": proxy.url}
        with client_running("run", manifest, *options, env=env) as client:
            wait_until(lambda: [run for run in farm.status().runs if (run.finished, run.total) == (1, 2)])
            proxy.refusing = True
            proxy.cut()
            yield threads.submit(interrupt)


def test_ctrl_c_with_the_link_down_says_that_the_run_goes_on(remote, interrupted):
    notice, done = interrupted.result()
    assert ("trying again" in notice, done.returncode) == (True, 130)
    assert kfarm_json(*done.stderr.split("`")[-2].split()[1:], env=remote.environment())["cancelled"] == 1


@pytest.fixture(scope="module")
def gone_silent(tmp_path_factory):
    """A client whose link, and whose device server's, went silent while its job ran."""
    folder = tmp_path_factory.mktemp("silent")
    with farm_with_a_distant_server(folder) as cluster, Proxy(cluster.url) as proxy:
        env = cluster.environment() | {"KFARM_TRACKER": proxy.url}
        with client_running("run", write_waiter(folder, folder / "gate"), "--samples=1", "--json", env=env) as client:
            wait_for_launch(cluster.connect())
            freeze(client)  # the lid closes, and it wakes on another network
            proxy.silence()
            cluster.servers_link.silence()
            client.send_signal(signal.SIGCONT)
            (folder / "gate").touch()
            yield client


def test_links_that_go_silent_are_noticed_and_cost_no_try(gone_silent):
    (result,) = json.loads(finish(gone_silent).stdout)["results"]
    assert (result["status"], result["attempts"]) == ("ok", 1)


@pytest.fixture(scope="module")
def kept_waiting(tmp_path_factory):
    """A client of a tracker that is frozen."""
    with Cluster(tmp_path_factory.mktemp("frozen") / "cluster", secure=True) as cluster:
        tracker, env = cluster.tracker(), cluster.environment()
        freeze(tracker)
        with client_running("devices", env=env) as client:
            yield client


def test_a_frozen_tracker_hangs_no_client(kept_waiting):
    done = finish(kept_waiting)
    assert (done.returncode, "can't reach" in done.stderr) == (3, True)
