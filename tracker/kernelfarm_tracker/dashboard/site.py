"""The dashboard's port, and what every answer has in common."""

import asyncio
import logging
from collections.abc import Callable

from aiohttp import web
from aiohttp.typedefs import Handler
from grpc import StatusCode

from kernelfarm.model.errors import UsageError
from kernelfarm.transport.http_server import listening
from kernelfarm_tracker.access.certificates import Identity
from kernelfarm_tracker.access.keyring import Keyring
from kernelfarm_tracker.baselines import Baselines
from kernelfarm_tracker.dashboard.cookies import Cookies
from kernelfarm_tracker.dashboard.endpoint import read_endpoint
from kernelfarm_tracker.dashboard.farm_pages import FarmPages
from kernelfarm_tracker.dashboard.layout import dashboard_pages, respond
from kernelfarm_tracker.dashboard.record_pages import RecordPages
from kernelfarm_tracker.dashboard.renderer import Renderer
from kernelfarm_tracker.dashboard.run_lists import RunLists
from kernelfarm_tracker.dashboard.sign_in import SignIn, loopback_only
from kernelfarm_tracker.dashboard.stored_records import StoredRecords
from kernelfarm_tracker.dashboard.tls import renewing_context
from kernelfarm_tracker.dashboard_link import DashboardLink
from kernelfarm_tracker.engine import Engine
from kernelfarm_tracker.refusal import RefusalError

log = logging.getLogger(__name__)

# The only body is the sign-in form, which may have a login line with several CAs.
_LARGEST_BODY = 64 << 10
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Server": "kernelfarm",
}


async def serve_dashboard(
    engine: Engine,
    keyring: Keyring | None,
    baselines: Baselines,
    endpoint: str,
    identity: Callable[[], Identity] | None = None,
    link: DashboardLink | None = None,
) -> None:
    """Serve at HOST:PORT until cancelled. `identity` returns today's certificate and key, for HTTPS."""
    link = link or DashboardLink()
    host, port = read_endpoint(endpoint, tokens=keyring is not None)
    await asyncio.to_thread(dashboard_pages().compile_all)
    sign_in = keyring and SignIn(keyring, await Cookies.load(engine.journal))
    renderer, lists = Renderer(StoredRecords(engine, link)), RunLists(engine.journal)
    middlewares = [_explain_errors, sign_in.admit if sign_in else loopback_only]
    app = web.Application(middlewares=middlewares, client_max_size=_LARGEST_BODY)
    app.on_response_prepare.append(_add_headers)
    app.add_routes(sign_in.routes if sign_in else ())
    app.add_routes(FarmPages(engine, lists).routes)
    app.add_routes(RecordPages(engine, baselines, lists, renderer).routes)
    try:
        async with listening(app, "--dashboard", host, port, tls=identity and renewing_context(identity)) as url:
            link.note_listening(url)
            log.info("dashboard on %s", url)
            await asyncio.Event().wait()
    finally:
        await renderer.close()


@web.middleware
async def _explain_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPError as error:
        problem = {404: "There is no such page.", 405: "The dashboard is read-only."}.get(error.status, error.text)
        response = _error_page(request, error.status, error.reason, problem or "")
        response.headers.extend((name, error.headers[name]) for name in ["Allow"] if name in error.headers)
        return response
    except UsageError as error:
        return _error_page(request, 400, "Bad request", str(error))
    except RefusalError as refusal:
        status, reason = (404, "Not found") if refusal.code == StatusCode.NOT_FOUND else (503, "Try again")
        return _error_page(request, status, reason, str(refusal))


def _error_page(request: web.Request, status: int, reason: str, problem: str) -> web.Response:
    return respond(request, "error.html", {"reason": reason.capitalize(), "problem": problem}, status)


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
    response.headers["Content-Security-Policy"] = f"{dashboard_pages().policy}; frame-ancestors 'none'"
