"""A client and a worker of this release, with a tracker of another."""

import queue
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import kernelfarm as kf
from kernelfarm.model.tasks import BuildRequest, BuildTask
from kernelfarm.transport import wire
from kernelfarm.v1 import farm_pb2, farm_pb2_grpc, worker_pb2, worker_pb2_grpc
from tests.support.jobs import job


class Later(farm_pb2_grpc.FarmServicer, worker_pb2_grpc.WorkersServicer):
    """It uses a state and a field that don't exist yet, and lacks a call that does."""

    def __init__(self):
        self.outcomes = queue.SimpleQueue()

    def ListDevices(self, request, context):  # noqa: N802
        return farm_pb2.Devices(devices=[{"kind": 1, "state": 99}])

    def Work(self, reports, context):  # noqa: N802
        task = wire.encode(BuildTask(7, BuildRequest(job().programs[0].sources[0], {}, "llvm", ""), 60))
        task.request.source.MergeFromString(b"\xc0\x3e\x01")
        yield worker_pb2.Orders(name="b", builds=[task])
        for report in reports:
            for outcome in report.outcomes:
                self.outcomes.put(outcome)


@pytest.fixture
def later(cluster):
    server, tracker = grpc.server(ThreadPoolExecutor(4)), Later()
    farm_pb2_grpc.add_FarmServicer_to_server(tracker, server)
    worker_pb2_grpc.add_WorkersServicer_to_server(tracker, server)
    cluster.url = f"grpc://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    yield tracker
    server.stop(None).wait()


def test_each_says_what_to_upgrade(cluster, later):
    farm = cluster.connect()
    with pytest.raises(kf.FarmError, match=r"is ahead of release .*state has the value 99.*Upgrade kernelfarm here"):
        farm.devices()
    with pytest.raises(kf.FarmError, match=r"doesn't know this call.*Upgrade the tracker"):
        farm.access.whoami()
    cluster.builder()
    outcome = later.outcomes.get(timeout=60)
    assert (outcome.fence, "too old for this job. Upgrade it" in outcome.message) == (7, True)
