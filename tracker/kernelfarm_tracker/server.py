"""Puts the tracker together."""

import asyncio
import contextlib
import fcntl
import os
import shutil
from collections.abc import Awaitable, Iterator
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path

import grpc

from kernelfarm.model.access import TokenRole
from kernelfarm.model.errors import FarmError, UsageError
from kernelfarm.model.limits import Limits
from kernelfarm.transport.address import Address
from kernelfarm.transport.channels import SERVER_OPTIONS
from kernelfarm.v1 import access_pb2_grpc, blobs_pb2_grpc, farm_pb2_grpc, records_pb2_grpc, worker_pb2_grpc
from kernelfarm_tracker.access.admission import Admission
from kernelfarm_tracker.access.door import Door
from kernelfarm_tracker.access.guard import Guard
from kernelfarm_tracker.access.keyring import Keyring
from kernelfarm_tracker.baselines import Baselines
from kernelfarm_tracker.blob_store import BlobStore
from kernelfarm_tracker.engine import Engine
from kernelfarm_tracker.journal import Journal
from kernelfarm_tracker.services.access import AccessService
from kernelfarm_tracker.services.blobs import BlobService
from kernelfarm_tracker.services.farm import FarmService
from kernelfarm_tracker.services.records import RecordsService
from kernelfarm_tracker.services.workers import WorkerService
from kernelfarm_tracker.store.store import Store

DATABASE, BLOBS = "tracker.sqlite", "blobs"
OWN_WORKERS = {"builder": TokenRole.BUILDER, "device-server": TokenRole.DEVICE}
# A private farm knows its workers, and waits for them as long as a cold driver may take.
PRIVATE_GRACE_S = 900.0


@dataclass(frozen=True)
class TrackerSettings:
    door: Door
    data: Path
    limits: Limits
    grace_s: float
    expected_workers: int | None = None
    with_workers: bool = False


async def serve(settings: TrackerSettings) -> None:
    """Serve until cancelled."""
    with _sole_use_of(settings.data):
        journal = Journal(settings.data / DATABASE)
        committing = asyncio.create_task(journal.run())
        serving = asyncio.create_task(_serve(settings, journal))
        try:
            await asyncio.wait([serving, committing], return_when=asyncio.FIRST_COMPLETED)
        finally:
            serving.cancel()
            await asyncio.wait([serving])
            journal.close()
            await committing
        serving.result()


async def _serve(settings: TrackerSettings, journal: Journal) -> None:
    door, limits, data = settings.door, settings.limits, settings.data
    engine = Engine(journal, BlobStore(data / BLOBS, limits), settings.grace_s, settings.expected_workers)
    await engine.restore()
    baselines = await Baselines.load(journal, engine.blobs)
    keyring = Keyring(journal, await journal.read(Store.tokens)) if door.tokens else None
    admission = Admission(engine, limits, await journal.read(Store.quotas))

    server = grpc.aio.server(options=SERVER_OPTIONS, interceptors=[Guard(keyring, limits.requests_per_s)])
    farm = FarmService(engine, admission, wait_for_workers=settings.expected_workers is not None)
    farm_pb2_grpc.add_FarmServicer_to_server(farm, server)
    records_pb2_grpc.add_RecordsServicer_to_server(RecordsService(journal, baselines), server)
    worker_pb2_grpc.add_WorkersServicer_to_server(WorkerService(engine), server)
    blobs_pb2_grpc.add_BlobsServicer_to_server(BlobService(engine.blobs), server)
    access_pb2_grpc.add_AccessServicer_to_server(AccessService(engine, keyring, admission, door.advertised), server)
    contact = door.open(server, data)
    if keyring:
        await door.let_admin_in(keyring, contact, data)
    workers = _own_workers(server, keyring, settings) if settings.with_workers else []
    await server.start()
    door.announce(contact)
    chores = [engine.run(), *([keyring.watch_expiry()] if keyring else [])]
    tasks = [asyncio.ensure_future(each) for each in (*chores, *workers)]
    try:
        for ended in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0]:
            ended.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        await server.stop(None)


def _own_workers(server: grpc.aio.Server, keyring: Keyring | None, settings: TrackerSettings) -> list[Awaitable[None]]:
    """They come by a Unix socket, and so depend on no name or certificate."""
    endpoint = f"unix:/proc/self/fd/{os.open(settings.data, os.O_RDONLY)}/workers.sock"  # a short path
    server.add_insecure_port(endpoint)
    shutil.rmtree(settings.data / "work", ignore_errors=True)  # what they left, if they were killed
    services, key = entry_points(group="kernelfarm.private_farm"), settings.door.key
    return [
        services[name].load()(
            Address(endpoint, token=keyring.lend(role) if keyring else None), settings.data, None, [key] if key else []
        )
        for name, role in OWN_WORKERS.items()
    ]


@contextlib.contextmanager
def _sole_use_of(data: Path) -> Iterator[None]:
    try:
        data.mkdir(mode=0o700, parents=True, exist_ok=True)
        # In case the folder was there already, and open to others. SQLite's other files take this one's mode.
        (data / DATABASE).touch(mode=0o600)
        (data / BLOBS).mkdir(mode=0o700, exist_ok=True)
        lock = (data / "tracker.lock").open("a")
    except OSError as error:
        raise UsageError(f"{data} can't hold the tracker's data: {error.strerror}. Pass another --data.") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FarmError(f"another tracker is using {data}. Stop it, or pass another --data.") from None
        yield


async def serve_private(address: Address, folder: Path) -> None:
    await serve(TrackerSettings(Door(address.endpoint), folder, Limits.of(), PRIVATE_GRACE_S, len(OWN_WORKERS)))
