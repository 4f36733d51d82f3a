"""The tracker through its bare stubs, for what the client would never send."""

import contextlib
import dataclasses
import queue

import grpc

from kernelfarm.transport import wire
from kernelfarm.transport.channels import open_channel
from kernelfarm.v1 import access_pb2_grpc, blobs_pb2_grpc, farm_pb2_grpc, records_pb2_grpc, worker_pb2, worker_pb2_grpc

STUBS = {
    "Access": access_pb2_grpc.AccessStub,
    "Blobs": blobs_pb2_grpc.BlobsStub,
    "Farm": farm_pb2_grpc.FarmStub,
    "Records": records_pb2_grpc.RecordsStub,
    "Workers": worker_pb2_grpc.WorkersStub,
}


def refusal_of(method, request, **options):
    """Return the call's error, or None. A list is sent as a stream."""
    try:
        answer = method(iter(request) if isinstance(request, list) else request, timeout=60, **options)
        if isinstance(answer, grpc.Call):
            list(answer)
    except grpc.RpcError as error:
        return error
    return None


def code_of(method, request):
    error = refusal_of(method, request)
    return error.code().name if error else "OK"


class Raw:
    def __init__(self, cluster, token=None):
        self._channel = open_channel(dataclasses.replace(cluster.address, token=token))
        self._workers = []

    def method(self, name):
        service, method = name.split(".")
        return getattr(STUBS[service](self._channel), method)

    def work(self, info, held=()):
        self._workers.append(PlayedWorker(self.method("Workers.Work"), info, held))
        return self._workers[-1]

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for worker in self._workers:
            worker.leave()
        self._channel.close()


class PlayedWorker:
    def __init__(self, work, info, held):
        self._reports = queue.SimpleQueue()
        self._reports.put(worker_pb2.Report(hello={"worker": wire.encode(info), "held": held}))
        self._orders = work(iter(self._reports.get, None), timeout=120)
        self._heard = worker_pb2.Orders()
        self.wait_for("name")

    def report(self, *outcomes):
        self._reports.put(worker_pb2.Report(outcomes=map(wire.encode, outcomes)))

    def wait_for(self, field):
        while not (value := getattr(self._heard, field)):
            self._heard.MergeFrom(next(self._orders))
        value = value[:]
        self._heard.ClearField(field)
        return value

    def leave(self):
        self._reports.put(worker_pb2.Report(goodbye=True))
        self._reports.put(None)
        with contextlib.suppress(grpc.RpcError):
            list(self._orders)
