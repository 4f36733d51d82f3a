"""The plain HTTP port for probes and Prometheus."""

import contextlib
import logging
from collections.abc import AsyncIterator, Callable

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST

from kernelfarm.model.errors import FarmError
from kernelfarm.transport.address import join_host_and_port, split_host_and_port
from kernelfarm_tracker.monitoring.metrics import Metrics

log = logging.getLogger(__name__)


@contextlib.asynccontextmanager
async def serving_probes(endpoint: str, metrics: Metrics, trouble: Callable[[], str | None]) -> AsyncIterator[None]:
    """`trouble` says why the tracker could neither lead nor take over."""

    def probe(path: str, complaint: Callable[[], str | None]) -> web.RouteDef:
        async def answer(_: web.Request) -> web.Response:
            problem = complaint()
            return web.Response(status=503 if problem else 200, text=f"{problem or 'ok'}\n")

        return web.get(path, answer)

    async def scrape(_: web.Request) -> web.Response:
        return web.Response(body=await metrics.render(), headers={"Content-Type": CONTENT_TYPE_LATEST})

    app = web.Application()
    app.add_routes(
        [
            probe("/livez", lambda: None),
            probe("/readyz", trouble),
            probe("/leader", lambda: None if metrics.engine else "standby"),
            web.get("/metrics", scrape),
        ]
    )
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1.0)
    await runner.setup()
    try:
        host, port = split_host_and_port(endpoint)
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise FarmError(f"--metrics can't listen on {endpoint}: {error.strerror}.") from None
        log.info("metrics on http://%s", join_host_and_port(host, runner.addresses[0][1]))
        yield
    finally:
        await runner.cleanup()
