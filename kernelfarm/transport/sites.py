"""The services' HTTP ports. aiohttp is slow to load, so import this only where one is asked for."""

import contextlib
import logging
import ssl
from collections.abc import AsyncIterator, Callable

from aiohttp import web
from aiohttp.http import HttpProcessingError

from kernelfarm.model.errors import FarmError, KernelfarmError
from kernelfarm.transport.address import join_host_and_port

_log = logging.getLogger(__name__)
# aiohttp's complaint about a malformed request quotes it, token and all.
_log.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)))


def probe(path: str, complaint: Callable[[], str | None] = lambda: None) -> web.RouteDef:
    """It answers 503, with the complaint, while there is one."""

    async def answer(_: web.Request) -> web.Response:
        problem = complaint()
        return web.Response(status=503 if problem else 200, text=f"{problem or 'ok'}\n")

    return web.get(path, answer)


@contextlib.asynccontextmanager
async def listening(
    app: web.Application,
    option: str,
    host: str,
    port: int,
    *,
    tls: ssl.SSLContext | None = None,
    failure: type[KernelfarmError] = FarmError,
) -> AsyncIterator[str]:
    """Yield the site's URL. If the port can't be had, `failure` names the option that asked for it."""
    runner = web.AppRunner(app, access_log=None, logger=_log, shutdown_timeout=0.5, handler_cancellation=True)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, ssl_context=tls).start()
        except OSError as error:
            raise failure(f"{option} can't listen on {join_host_and_port(host, port)}: {error.strerror}.") from None
        yield f"{'https' if tls else 'http'}://{join_host_and_port(host, runner.addresses[0][1])}"
    finally:
        await runner.cleanup()
