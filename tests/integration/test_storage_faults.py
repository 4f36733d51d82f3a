"""Disks fill up, and what is on them rots or is evicted. None of that gives a wrong result."""

import sqlite3

import numpy as np
import psutil
import pytest

import kernelfarm as kf
from tests.support.cluster import Cluster
from tests.support.kernels import QUICK, assert_passes, run_one, write_waiter
from tests.support.processes import wait_until

LAST = """@seed = global i32 {}
define void @k(ptr %y, ptr %x, i32 %at) {{
  %p = getelementptr i8, ptr %x, i32 %at
  %v = load i8, ptr %p
  store i8 %v, ptr %y
  ret void
}}"""


def reading(size, seed=0):
    """A kernel that copies the last byte of an array, which is sent as a blob."""
    x = np.random.default_rng(seed).integers(1, 255, size, np.uint8)
    args = {"x": x, "y": {"dtype": "uint8", "shape": [1], "expect": str(x[-1])}, "at": np.int32(size - 1)}
    return kf.Benchmark(
        files={"k.ll": LAST.format(seed)}, args=args, launch={"source": "k.ll", "entry": "k", "args": ["y", "x", "at"]}
    )


def with_room(process, size_bytes):
    """Its writes past that size fail, as they would on a full disk."""
    psutil.Process(process.pid).rlimit(psutil.RLIMIT_FSIZE, (size_bytes, psutil.RLIM_INFINITY))


@pytest.fixture(scope="module")
def farm_with_a_small_store(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("storage") / "cluster") as cluster:
        cluster.options = "--limit=store_bytes=24MiB", "--limit=store_grace_s=0"
        cluster.process = cluster.tracker(*cluster.options)
        cluster.builder(wait=False)
        cluster.server = cluster.cpu_server("a", "--cache-size=12MiB")
        yield cluster


@pytest.fixture
def cluster(farm_with_a_small_store):
    return farm_with_a_small_store


def restart(cluster):
    cluster.process.kill()
    cluster.process.wait()
    cluster.process = cluster.tracker(*cluster.options, grace=30)


def blobs_in(folder, size):
    return [path for path in folder.rglob("?" * 64) if size <= path.stat().st_size < size + 1000]


@pytest.mark.parametrize("damage", ["deleted", "altered", "in its row"])
def test_a_damaged_build_is_made_again(cluster, damage):
    farm, bench = cluster.connect(), reading(10, len(damage) + ord(damage[0]))
    (built,) = farm.build(bench)
    digest = built.build.artifacts[0].digest
    for copy in [cluster.data / "blobs" / digest, *(cluster.folder / "work").rglob(digest)]:
        if damage != "in its row":
            copy.unlink() if damage == "deleted" else copy.write_bytes(b"rot")
    if damage == "in its row":
        with sqlite3.connect(cluster.data / "tracker.sqlite") as raw:
            raw.execute("UPDATE builds SET product = substr(product, 1, 30) WHERE binary = ?", [digest])
        raw.close()
        restart(cluster)
    result = run_one(farm, bench)
    assert_passes(result)
    assert not result.build.cached


def test_a_truncated_array_is_fetched_again_or_is_a_clear_error_and_is_then_sent_again(cluster):
    farm, bench = cluster.connect(), reading(500_000)
    assert_passes(run_one(farm, bench))
    (copy,), (original,) = (blobs_in(folder, 500_000) for folder in (cluster.folder / "work", cluster.data))
    copy.write_bytes(copy.read_bytes()[:-1])
    assert_passes(run_one(farm, bench))
    for each in (copy, original):
        each.write_bytes(each.read_bytes()[:-1])
    result = run_one(farm, bench)
    assert (result.status, "evicted or damaged. Run the benchmark again" in result.message) == ("lost", True)
    assert_passes(run_one(farm, bench))


def test_old_blobs_and_builds_are_evicted_but_not_those_of_a_waiting_job(cluster, tmp_path):
    farm = cluster.connect()
    old = farm.submit(reading(5 << 20, 1), **QUICK)
    assert_passes(*old.wait())
    waiting = farm.submit(reading(5 << 20, 2), on="b", wait_for_device=600, **QUICK)
    for seed in range(3, 9):
        assert_passes(run_one(farm, reading(5 << 20, seed)))
    assert (len(blobs_in(cluster.data, 5 << 20)) <= 4, len(blobs_in(cluster.folder / "work", 5 << 20))) == (True, 2)
    with pytest.raises(kf.FarmError, match="If it was evicted"):
        farm.rerun(old.id)
    with pytest.raises(kf.FarmError, match="the limit store_bytes is 25165824"):
        farm.submit(reading(20 << 20))
    with sqlite3.connect(cluster.data / "tracker.sqlite") as raw:
        assert old.results[0].build.artifacts[0].digest not in {
            row[0] for row in raw.execute("SELECT binary FROM builds")
        }
    raw.close()
    other = cluster.cpu_server("b")
    assert_passes(*waiting.wait())
    other.terminate()
    other.wait()


def test_a_full_disk_on_a_worker_or_under_the_blobs_is_a_clear_error(cluster):
    farm, bench = cluster.connect(), reading(9 << 20, 20)
    with_room(cluster.process, 8 << 20)
    with pytest.raises(kf.FarmError, match="blob folder failed: File too large"):
        farm.submit(bench)
    with_room(cluster.process, psutil.RLIM_INFINITY)
    with_room(cluster.server, 8 << 20)
    result = run_one(farm, bench)
    assert (result.status, "its host refused: File too large" in result.message) == ("lost", True)
    with_room(cluster.server, psutil.RLIM_INFINITY)
    assert_passes(run_one(farm, bench))


def test_a_tracker_that_cannot_commit_stops_and_has_lost_nothing(cluster, tmp_path):
    farm = cluster.connect()
    run = farm.submit(write_waiter(tmp_path, tmp_path / "gate"), sizes={"us": [1, 2]}, **QUICK)
    wait_until(lambda: any("the first launch" in job.reason for job in farm.status().pending))
    with_room(cluster.process, cluster.process.log.stat().st_size + 1000)
    (tmp_path / "gate").touch()
    assert (cluster.process.wait(60), "can't write its database" in cluster.process.log.read_text()) == (3, True)
    restart(cluster)
    assert [(result.status, result.attempts) for result in run.wait()] == [("ok", 1)] * 2
