"""The pages that show what the tracker remembers: runs and their reports, baselines and history."""

import dataclasses
import re

from aiohttp import hdrs, web

from kernelfarm.model.overview import Pending
from kernelfarm.model.run_ids import START_OF_AN_ID, complete_id
from kernelfarm.model.validation import RUN_ID
from kernelfarm.reports.formats import FORMATS
from kernelfarm_tracker.baselines import Baselines
from kernelfarm_tracker.dashboard.filters import filled_in, filter_of
from kernelfarm_tracker.dashboard.layout import frame_of, respond, slice_of
from kernelfarm_tracker.dashboard.renderer import Renderer, Subject
from kernelfarm_tracker.dashboard.run_lists import RunLists
from kernelfarm_tracker.engine import Engine
from kernelfarm_tracker.refusal import no_such_run
from kernelfarm_tracker.run_filter import HISTORY_KINDS, RunFilter
from kernelfarm_tracker.scheduler import views

RUNS_IN_A_PAGE = 25
_PENDING_IN_A_REPORT, _FURTHEST_PLACE = 10, 2000
_MOST_NAMES, _MOST_CANDIDATES = 300, 1000
_SIZES_AND_DEFINES = re.compile(r" \w+=.*")
_BY_EXTENSION = {each.extensions[0].lstrip("."): each for each in FORMATS.values()}


class RecordPages:
    def __init__(self, engine: Engine, baselines: Baselines, lists: RunLists, renderer: Renderer) -> None:
        self._engine, self._journal = engine, engine.journal
        self._baselines, self._lists, self._renderer = baselines, lists, renderer
        self.routes = [
            web.get("/runs", self._runs),
            web.get("/runs/{run}", self._run),
            web.get(f"/runs/{{run}}/report.{{extension:{'|'.join(_BY_EXTENSION)}}}", self._download),
            web.get("/baselines", self._baselines_page),
            web.get("/history", self._history),
        ]

    async def _runs(self, request: web.Request) -> web.Response:
        runs = await self._lists.latest(RUNS_IN_A_PAGE + 1, await filter_of(self._journal, filled_in(request)))
        return respond(request, "runs.html", {"runs": runs[:RUNS_IN_A_PAGE], "has_older": len(runs) > RUNS_IN_A_PAGE})

    async def _run(self, request: web.Request) -> web.Response:
        subject = await self._subject(request)
        return _page(await self._renderer.render("report_page", subject, self._pending(subject), frame_of(request)))

    async def _download(self, request: web.Request) -> web.Response:
        subject, extension = await self._subject(request), request.match_info["extension"]
        chosen = _BY_EXTENSION[extension]
        content = await self._renderer.render("report_file", subject, self._pending(subject), chosen.name)
        headers = {hdrs.CONTENT_DISPOSITION: f'attachment; filename="{subject.id}.{extension}"'}
        return web.Response(body=content, content_type=chosen.media_type, charset="utf-8", headers=headers)

    async def _baselines_page(self, request: web.Request) -> web.Response:
        return respond(request, "baselines.html", {"page": slice_of(self._baselines.summaries, request.query)})

    async def _history(self, request: web.Request) -> web.Response:
        query = filled_in(request)
        typed = query.get("name", "")
        names = await self._journal.read(lambda store: store.timed_benchmarks(typed, _MOST_NAMES))
        if not names and (typed := _SIZES_AND_DEFINES.sub("", typed)):  # it may be a job's whole title
            names = await self._journal.read(lambda store: store.timed_benchmarks(typed, _MOST_NAMES))
        if not (typed and names and (names[0] == typed or len(names) == 1)):
            return respond(request, "history.html", {"names": sorted(names, key=str.casefold)})
        chosen = await filter_of(self._journal, {name: query[name] for name in ("branch", "label") if name in query})
        wanted = dataclasses.replace(chosen, kinds=HISTORY_KINDS, benchmark=names[0])
        return _page(await self._renderer.render("history_page", wanted, frame_of(request)))

    async def _subject(self, request: web.Request) -> Subject:
        """Return the run or the study that the path names, by its id or by the first digits of that."""
        given = request.match_info["run"]
        if RUN_ID.fullmatch(given) and await self._journal.read(lambda store: store.run(given)) is not None:
            return Subject(given, is_study=False)
        if START_OF_AN_ID.fullmatch(prefix := given.lower()):
            runs = await self._journal.read(
                lambda store: store.latest_runs(_MOST_CANDIDATES, RunFilter(id_prefix=prefix))
            )
            found, latest = complete_id(prefix, runs)
            if latest:
                return Subject(found, is_study=found != latest.run)
        raise no_such_run(given)

    def _pending(self, subject: Subject) -> list[Pending]:
        places = views.QueuePositions(self._engine.scheduler, _FURTHEST_PLACE)
        return views.pending(self._engine.scheduler, _PENDING_IN_A_REPORT, subject.id, places)


def _page(body: bytes) -> web.Response:
    return web.Response(body=body, content_type="text/html", charset="utf-8")
