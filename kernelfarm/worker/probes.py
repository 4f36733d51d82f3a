"""A worker's /livez and /readyz, over plain HTTP. A probe that ran a command would disturb the timings."""

import contextlib
import logging
from collections.abc import AsyncIterator, Callable

from aiohttp import web

from kernelfarm.model.errors import UsageError
from kernelfarm.transport.address import join_host_and_port

log = logging.getLogger(__name__)


@contextlib.asynccontextmanager
async def answer_probes(host: str, port: int, why_not_ready: Callable[[], str | None]) -> AsyncIterator[None]:
    async def live(_request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def ready(_request: web.Request) -> web.Response:
        reason = why_not_ready()
        return web.Response(text=f"{reason or 'ok'}\n", status=503 if reason else 200)

    application = web.Application()
    application.add_routes([web.get("/livez", live), web.get("/readyz", ready)])
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise UsageError(f"--probes can't listen on {join_host_and_port(host, port)}: {error.strerror}.") from None
        log.info("answering probes at http://%s", join_host_and_port(host, runner.addresses[0][1]))
        yield
    finally:
        await runner.cleanup()
