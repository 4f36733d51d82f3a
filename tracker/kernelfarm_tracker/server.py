"""Puts the tracker together."""

import asyncio
import contextlib
import dataclasses
import functools
import os
import shutil
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from typing import TYPE_CHECKING

import grpc

from kernelfarm.model.access import TokenRole
from kernelfarm.model.errors import FarmError
from kernelfarm.model.limits import Limits
from kernelfarm.transport.address import Address
from kernelfarm.transport.channels import SERVER_OPTIONS
from kernelfarm.v1 import access_pb2_grpc, blobs_pb2_grpc, farm_pb2_grpc, records_pb2_grpc, worker_pb2_grpc
from kernelfarm_tracker.access.admission import Admission
from kernelfarm_tracker.access.interceptor import CallInterceptor
from kernelfarm_tracker.access.keyring import Keyring
from kernelfarm_tracker.access.listen_options import ListenOptions
from kernelfarm_tracker.access.listener import Listener
from kernelfarm_tracker.baselines import Baselines
from kernelfarm_tracker.blob_store import BlobStore
from kernelfarm_tracker.dashboard_link import DashboardLink
from kernelfarm_tracker.engine import Engine
from kernelfarm_tracker.journal import Journal
from kernelfarm_tracker.monitoring.activity import Activity
from kernelfarm_tracker.objects.interface import ObjectStoreUnavailableError
from kernelfarm_tracker.replicas.agreement import agree_on_blobs
from kernelfarm_tracker.retention import Retention
from kernelfarm_tracker.services.access import AccessService
from kernelfarm_tracker.services.blobs import BlobService
from kernelfarm_tracker.services.farm import FarmService
from kernelfarm_tracker.services.records import RecordsService
from kernelfarm_tracker.services.workers import WorkerService
from kernelfarm_tracker.storage import BLOBS, STAGING, Storage
from kernelfarm_tracker.store.database import open_sqlite
from kernelfarm_tracker.store.store import Store

if TYPE_CHECKING:
    from kernelfarm_tracker.monitoring.metrics import Metrics

OWN_WORKERS = {"builder": TokenRole.BUILDER, "device-server": TokenRole.DEVICE}
# A private farm knows how many workers it has, and waits for them as long as a cold driver may take to load.
PRIVATE_GRACE_S = 900.0


@dataclass(frozen=True)
class TrackerSettings:
    listen_options: ListenOptions
    storage: Storage
    limits: Limits
    grace_s: float
    expected_workers: int | None = None
    with_workers: bool = False
    # HOST:PORT.
    metrics: str | None = None
    dashboard: str | None = None
    dashboard_url: str | None = None
    # Of a private farm: the group of the workers that start with it.
    group: str = ""
    keep_runs_s: float | None = None


async def serve(settings: TrackerSettings) -> None:
    """Serve until cancelled."""
    with settings.storage.exclusive_use():
        await _Tracker(settings).run()


class _Tracker:
    """The state that outlives a term as leader. A tracker on SQLite has one term, and a replica any number."""

    def __init__(self, settings: TrackerSettings) -> None:
        self._settings, self._storage = settings, settings.storage
        self._listener = Listener(settings.listen_options, self._storage.data, replicated=self._storage.is_shared)
        self._metrics: Metrics | None = None

    async def run(self) -> None:
        database, objects = self._storage.database, self._storage.objects
        async with contextlib.AsyncExitStack() as ending:
            ending.push_async_callback(self._listener.close)
            if objects:
                ending.callback(objects.close)
            if isinstance(database, Path):
                await self._watch(ending, lambda: None if self._metrics and self._metrics.engine else "it is starting")
                # Fences start at the time in microseconds, which outruns any count of tasks, so none recurs in a new
                # database.
                await self._lead(lambda: self._open_own_store(database), time.time_ns() // 1000)
            else:
                from kernelfarm_tracker.replicas.replica import Replica

                assert objects
                alike = {
                    "--keep-runs": self._settings.keep_runs_s,
                    "the tokens of --keys": sorted(each.id for each in self._listener.first_tokens.given.values()),
                    **{f"the limit {name}": each for name, each in dataclasses.asdict(self._settings.limits).items()},
                }
                replica = Replica(
                    database, objects, self._listener, alike, reset_ca=self._settings.listen_options.reset_ca
                )
                await self._watch(ending, lambda: replica.trouble)
                await replica.run(self._lead)

    async def _watch(self, ending: contextlib.AsyncExitStack, trouble: Callable[[], str | None]) -> None:
        if endpoint := self._settings.metrics:
            from kernelfarm_tracker.monitoring.metrics import Metrics
            from kernelfarm_tracker.monitoring.site import serving_probes

            self._metrics = Metrics()
            await ending.enter_async_context(serving_probes(endpoint, self._metrics, trouble))

    def _open_own_store(self, path: Path) -> Store:
        connection = open_sqlite(path)
        try:
            agree_on_blobs(connection, self._storage.objects)
        except ObjectStoreUnavailableError as error:
            raise FarmError(f"{error}.") from None
        return Store(connection)

    async def _lead(self, open_store: Callable[[], Store], first_fence: int) -> None:
        journal = Journal(open_store, shared=self._storage.is_shared)
        committing = asyncio.create_task(journal.run())
        serving = asyncio.create_task(self._serve(journal, first_fence))
        try:
            await asyncio.wait([serving, committing], return_when=asyncio.FIRST_COMPLETED)
        finally:
            serving.cancel()
            await asyncio.wait([serving])
            failure = None if serving.cancelled() else serving.exception()
            journal.close()
            await committing
        if failure:
            raise failure

    async def _serve(self, journal: Journal, first_fence: int) -> None:
        settings, listener = self._settings, self._listener
        options, limits = settings.listen_options, settings.limits
        activity = None if options.is_private else Activity(self._metrics)
        engine = Engine(journal, await self._open_blobs(journal), settings.grace_s, settings.expected_workers, activity)
        await engine.restore(first_fence)
        baselines = await Baselines.load(journal, engine.blobs)
        keyring = Keyring(journal, await journal.read(Store.tokens)) if options.tokens else None
        admission = Admission(engine, limits, await journal.read(Store.quotas))

        interceptor = CallInterceptor(keyring, limits.requests_per_s, settings.group)
        server = grpc.aio.server(options=SERVER_OPTIONS, interceptors=[interceptor])
        farm = FarmService(engine, admission, wait_for_workers=settings.expected_workers is not None)
        farm_pb2_grpc.add_FarmServicer_to_server(farm, server)
        link = DashboardLink(settings.dashboard_url, options.advertised)
        records_pb2_grpc.add_RecordsServicer_to_server(RecordsService(journal, engine.blobs, baselines, link), server)
        worker_pb2_grpc.add_WorkersServicer_to_server(WorkerService(engine), server)
        blobs_pb2_grpc.add_BlobsServicer_to_server(BlobService(engine.blobs, engine.apply), server)
        access_pb2_grpc.add_AccessServicer_to_server(
            AccessService(engine, keyring, admission, options.advertised), server
        )
        if not options.is_private:
            from kernelfarm_tracker.monitoring import health

            await health.add_health(server, serving=True)
            health.add_reflection(server)

        # Whatever else is to run only on the leader goes here. Each is cancelled when the term ends.
        background: list[Callable[[], Awaitable[None]]] = [engine.run, engine.blobs.backend.run]
        if keyring:
            background.append(keyring.watch_expiry)
        if settings.keep_runs_s:
            background.append(
                Retention(journal, settings.keep_runs_s, lambda: (each.run for each in baselines.summaries)).run
            )
        if endpoint := settings.dashboard:
            from kernelfarm_tracker.dashboard.site import serve_dashboard

            background.append(
                functools.partial(serve_dashboard, engine, keyring, baselines, endpoint, listener.identity, link)
            )
        if settings.with_workers:
            background += _own_workers(server, keyring, settings)

        tasks: list[asyncio.Future[None]] = []
        try:
            await listener.open(server)
            try:
                if keyring:
                    await listener.first_tokens.install(keyring, listener.contact())
            finally:
                await server.start()  # gRPC frees the port only of a server that has been started
            with self._metrics.leading(engine) if self._metrics else contextlib.nullcontext():
                listener.announce()
                tasks += [asyncio.ensure_future(start()) for start in background]
                for ended in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0]:
                    ended.result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await listener.close()

    async def _open_blobs(self, journal: Journal) -> BlobStore:
        data, objects, limits = self._storage.data, self._storage.objects, self._settings.limits
        if objects is None:
            return BlobStore(data / BLOBS, limits)
        from kernelfarm_tracker.blob_backends.indexed import IndexedBlobs

        return BlobStore(data / STAGING, limits, IndexedBlobs(objects, journal, await journal.read(Store.blobs)))


def _own_workers(
    server: grpc.aio.Server, keyring: Keyring | None, settings: TrackerSettings
) -> list[Callable[[], Awaitable[None]]]:
    """Return the workers of --with-workers. They connect by a Unix socket, so need no host name or certificate."""
    data, options, database = settings.storage.data, settings.listen_options, settings.storage.database
    endpoint = f"unix:{_short_path(data)}/workers.sock"
    server.add_insecure_port(endpoint)
    shutil.rmtree(data / "work", ignore_errors=True)  # left by workers that were killed
    services = entry_points(group="kernelfarm.private_farm")
    secrets = [each for each in (options.key, options.keys, database) if isinstance(each, Path)]
    return [
        functools.partial(
            services[name].load(), Address(endpoint, token=keyring.lend(role) if keyring else None), data, None, secrets
        )
        for name, role in OWN_WORKERS.items()
    ]


@functools.cache
def _short_path(folder: Path) -> str:
    return f"/proc/self/fd/{os.open(folder, os.O_RDONLY)}"


async def serve_private(address: Address, folder: Path) -> None:
    options, storage = ListenOptions(address.endpoint), Storage.of(folder)
    await serve(TrackerSettings(options, storage, Limits.of(), PRIVATE_GRACE_S, len(OWN_WORKERS), group=address.group))
