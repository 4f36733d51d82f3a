"""gRPC's standard health and reflection services."""

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from kernelfarm.v1 import access_pb2, blobs_pb2, farm_pb2, records_pb2, worker_pb2

_SERVICES = [
    service.full_name
    for module in (access_pb2, blobs_pb2, farm_pb2, records_pb2, worker_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
]


async def add_health(server: grpc.aio.Server, *, serving: bool) -> None:
    servicer, answers = health.aio.HealthServicer(), health_pb2.HealthCheckResponse
    for name in ("", *_SERVICES):
        await servicer.set(name, answers.SERVING if serving else answers.NOT_SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(servicer, server)


def add_reflection(server: grpc.aio.Server) -> None:
    reflection.enable_server_reflection([*_SERVICES, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
