"""The errors and guarantees that proto/ states, through raw stubs."""

import dataclasses
import hashlib

import grpc
import pytest

from kernelfarm.model.job import File, Source
from kernelfarm.transport import metadata, wire
from kernelfarm.v1 import blobs_pb2, blobs_pb2_grpc, farm_pb2, farm_pb2_grpc, worker_pb2, worker_pb2_grpc
from tests.support.cluster import Cluster
from tests.support.jobs import job, offer, server
from tests.support.processes import kfarm

DATA = b"void k(void) {}"
DIGEST = hashlib.sha256(DATA).hexdigest()


@pytest.fixture(scope="module")
def tracker(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("services") / "cluster") as cluster:
        cluster.tracker()
        with grpc.insecure_channel(cluster.url.removeprefix("grpc://")) as channel:
            cluster.farm = farm_pb2_grpc.FarmStub(channel)
            cluster.blobs = blobs_pb2_grpc.BlobsStub(channel)
            cluster.workers = worker_pb2_grpc.WorkersStub(channel)
            yield cluster


def submission(run, path="k.c", digest=DIGEST, data=DATA, **changes):
    plain = job()
    program = dataclasses.replace(plain.programs[0], sources=(Source("c", (File(path, digest),)),))
    message = wire.encode(dataclasses.replace(plain, **{"programs": (program,), **changes}))
    return farm_pb2.SubmitRequest(run=run, jobs=[message], blobs=[{"digest": DIGEST, "data": data}])


def refusal(call):
    with pytest.raises(grpc.RpcError) as caught:
        list(call())
    return caught.value.code().name


def test_submitting_twice_adds_nothing(tracker):
    first, second = ([r for each in tracker.farm.Submit(submission("twice")) for r in each.results] for _ in "12")
    assert first == second
    assert [result.job for result in first] == ["twice-1"]
    assert refusal(lambda: tracker.farm.Submit(submission("twice", name="other"))) == "ALREADY_EXISTS"


@pytest.mark.parametrize(
    ("request_", "code"),
    [
        (farm_pb2.SubmitRequest(run="empty"), "INVALID_ARGUMENT"),
        (farm_pb2.SubmitRequest(run="blank", jobs=[{}]), "INVALID_ARGUMENT"),
        (farm_pb2.SubmitRequest(run="no_role", jobs=[{"arguments": [{}]}]), "INVALID_ARGUMENT"),
        (submission("bad-id"), "INVALID_ARGUMENT"),
        (submission("absolute", path="/k.c"), "INVALID_ARGUMENT"),
        (submission("digest", digest="../k"), "INVALID_ARGUMENT"),
        (submission("define", defines={"A": "1\n#error"}), "INVALID_ARGUMENT"),
        (submission("unsent", digest="0" * 64), "FAILED_PRECONDITION"),
    ],
    ids=lambda value: getattr(value, "run", ""),
)
def test_a_bad_submission_is_refused_and_leaves_no_run(tracker, request_, code):
    assert refusal(lambda: tracker.farm.Submit(request_)) == code
    assert refusal(lambda: tracker.farm.Watch(farm_pb2.WatchRequest(run=request_.run))) == "NOT_FOUND"


@pytest.mark.parametrize(("call", "kind"), [("Cancel", farm_pb2.RunId), ("GetJobs", farm_pb2.GetJobsRequest)])
def test_an_unknown_run_is_not_found(tracker, call, kind):
    assert refusal(lambda: getattr(tracker.farm, call)(kind(run="nothing"))) == "NOT_FOUND"


@pytest.mark.parametrize("size", [0, 1 << 20, (2 << 20) + 1])
def test_blobs_travel_in_chunks(tracker, size):
    data = b"x" * size
    wanted = blobs_pb2.Digests(digests=[hashlib.sha256(data).hexdigest()])
    assert tracker.blobs.FindMissing(wanted) == wanted
    halves = [(data[: size // 2], False), (data[size // 2 :], True)]
    tracker.blobs.Upload(blobs_pb2.Chunk(digest=wanted.digests[0], data=part, last=last) for part, last in halves)
    chunks = [
        chunk
        for message in tracker.blobs.Download(blobs_pb2.DownloadRequest(digests=wanted.digests))
        for chunk in message.chunks
    ]
    assert b"".join(chunk.data for chunk in chunks) == data
    assert max(len(chunk.data) for chunk in chunks) <= 1 << 20
    assert not tracker.blobs.FindMissing(wanted).digests


@pytest.mark.parametrize(("data", "last"), [(b"other", True), (b"promised", False)])
def test_a_wrong_or_unfinished_upload_is_not_kept(tracker, data, last):
    wanted = blobs_pb2.Digests(digests=[hashlib.sha256(b"promised").hexdigest()])
    chunk = blobs_pb2.Chunk(digest=wanted.digests[0], data=data, last=last)
    assert refusal(lambda: tracker.blobs.Upload(iter([chunk]))) == "INVALID_ARGUMENT"
    assert refusal(lambda: tracker.blobs.Download(blobs_pb2.DownloadRequest(digests=wanted.digests))) == "NOT_FOUND"
    assert not list((tracker.data / "blobs" / "incoming").iterdir())


def test_a_digest_is_never_taken_as_a_path(tracker):
    asked = blobs_pb2.DownloadRequest(digests=["../tracker.sqlite"])
    assert refusal(lambda: tracker.blobs.Download(asked)) == "INVALID_ARGUMENT"


def test_a_damaged_blob_is_dropped(tracker):
    wanted = blobs_pb2.Digests(digests=["1" * 64])
    (tracker.data / "blobs" / wanted.digests[0]).write_bytes(b"rot")
    verified = blobs_pb2.DownloadRequest(digests=wanted.digests, verify=True)
    assert refusal(lambda: tracker.blobs.Download(verified)) == "DATA_LOSS"
    assert tracker.blobs.FindMissing(wanted) == wanted


@pytest.mark.parametrize("info", [None, server("a", offer()), server("a", offer("0", target="abacus"))])
def test_a_malformed_hello_is_refused(tracker, info):
    report = worker_pb2.Report(hello={"worker": wire.encode(info)} if info else None)
    assert refusal(lambda: tracker.workers.Work(iter([report]), metadata=metadata.to_send(None))) == "INVALID_ARGUMENT"


def test_a_second_tracker_gets_neither_the_data_nor_the_port(tracker, tmp_path):
    same_data = kfarm("tracker", "--insecure", "--listen", "127.0.0.1:0", "--data", tracker.data)
    same_port = kfarm("tracker", "--insecure", "--listen", tracker.url.removeprefix("grpc://"), "--data", tmp_path)
    assert (same_data.returncode, same_port.returncode) == (3, 3)
    assert "another tracker is using" in same_data.stderr
    assert "port in use" in same_port.stderr
