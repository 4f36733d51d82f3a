"""The dashboard's templates, and the links between its pages."""

import functools
import math
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote, urlencode

from kernelfarm.model.errors import UsageError
from kernelfarm.model.studies import STUDY_NOUNS
from kernelfarm.reports.formats import FORMATS
from kernelfarm.reports.pages import Pages

if TYPE_CHECKING:  # the render worker doesn't need aiohttp
    from aiohttp import web

# The name on the request's token.
VIEWER = ContextVar[str | None]("viewer", default=None)
ROWS_IN_A_PAGE = 100


class Slice(NamedTuple):
    rows: Sequence[Any]
    total: int
    number: int
    last: int


@functools.cache
def dashboard_pages() -> Pages:
    pages = Pages(__package__ or "", styles=("dashboard.css",), script="live.js")
    pages.environment.globals.update(url=url, run_url=run_url, formats=list(FORMATS.values()), study_nouns=STUDY_NOUNS)
    return pages


def url(path: str, query: Mapping[str, object] | None = None, **changes: object) -> str:
    given = {name: value for name, value in {**(query or {}), **changes}.items() if value}
    return path + (f"?{urlencode(given, errors='replace')}" if given else "")


def run_url(run: str) -> str:
    return f"/runs/{quote(run, safe='')}"


def frame_of(request: "web.Request") -> dict[str, object]:
    """Return the values that every page's frame needs."""
    return {"viewer": VIEWER.get(), "path": request.path, "query": dict(request.query)}


def respond(request: "web.Request", template: str, values: Mapping[str, object], status: int = 200) -> "web.Response":
    from aiohttp import web

    text = dashboard_pages().render(template, {**frame_of(request), **values})
    return web.Response(status=status, text=text, content_type="text/html")


def slice_of(rows: Sequence[Any], query: Mapping[str, str]) -> Slice:
    asked, last = query.get("page", "1"), max(math.ceil(len(rows) / ROWS_IN_A_PAGE), 1)
    if not (asked.isdecimal() and len(asked) < 10):
        raise UsageError(f"page is a number, unlike '{asked[:40]}'.")
    number = min(max(int(asked), 1), last)
    return Slice(rows[(number - 1) * ROWS_IN_A_PAGE : number * ROWS_IN_A_PAGE], len(rows), number, last)
