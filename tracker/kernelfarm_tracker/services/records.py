"""The Records service."""

import asyncio
import dataclasses
from typing import Any

from grpc import StatusCode

from kernelfarm.model.overview import RunSummary
from kernelfarm.model.records import SaveBaselineRequest, validate_baseline_name
from kernelfarm.model.studies import LONGEST_HEADLINE, Conclusion
from kernelfarm.model.validation import RUN_ID
from kernelfarm.transport import wire
from kernelfarm.v1 import farm_pb2, records_pb2, records_pb2_grpc
from kernelfarm_tracker import history_reader
from kernelfarm_tracker.access.interceptor import CALLER
from kernelfarm_tracker.baselines import Baselines
from kernelfarm_tracker.blob_store import BlobStore
from kernelfarm_tracker.dashboard_link import DashboardLink
from kernelfarm_tracker.excerpts import read_excerpt
from kernelfarm_tracker.journal import Journal
from kernelfarm_tracker.refusal import RefusalError, no_such_run
from kernelfarm_tracker.run_filter import HISTORY_KINDS, RunFilter
from kernelfarm_tracker.store.rows import RunRecord

USUAL_RUNS, MOST_RUNS = 50, 1000


class RecordsService(records_pb2_grpc.RecordsServicer):
    def __init__(self, journal: Journal, blobs: BlobStore, baselines: Baselines, link: DashboardLink) -> None:
        self._journal, self._blobs, self._baselines, self._link = journal, blobs, baselines, link

    async def GetRun(self, request: farm_pb2.RunId, context: Any) -> Any:
        return wire.encode(self._link.added_to(await self._summary(request.run)))

    async def ListRuns(self, request: records_pb2.ListRunsRequest, context: Any) -> records_pb2.RunSummaries:
        wanted = RunFilter(
            user=CALLER.get().token.name if request.own_runs else None,
            kinds=[request.kind] if request.kind else (),
            labels={label.name: label.value for label in request.labels},
            before=request.before,
            study=_as_id(request.study),
            id_prefix=_as_id(request.id_prefix),
        )
        runs = await self._journal.read(lambda store: store.latest_runs(_bounded(request.limit, USUAL_RUNS), wanted))
        return records_pb2.RunSummaries(runs=map(wire.encode, runs))

    async def Conclude(self, request: records_pb2.ConcludeRequest, context: Any) -> records_pb2.ConcludeResponse:
        if not (latest := await latest_run_of(self._journal, _as_id(request.study))):
            raise no_such_run(request.study)
        try:
            conclusion = await asyncio.to_thread(wire.decode, Conclusion, request.conclusion)
        except ValueError as error:
            raise RefusalError(StatusCode.INVALID_ARGUMENT, str(error)) from None
        headline = conclusion.headline.replace("\0", "")[:LONGEST_HEADLINE]
        self._journal.changes.conclusions[latest.id] = dataclasses.replace(conclusion, headline=headline)
        await self._journal.durable()
        return records_pb2.ConcludeResponse()

    async def GetConclusion(self, request: farm_pb2.RunId, context: Any) -> records_pb2.Conclusion:
        run = _as_id(request.run)
        return records_pb2.Conclusion.FromString(await self._journal.read(lambda store: store.conclusion(run)))

    async def GetExcerpt(self, request: records_pb2.GetExcerptRequest, context: Any) -> Any:
        return wire.encode(await read_excerpt(self._blobs, request.digest, request.head_bytes, request.tail_bytes))

    async def GetHistory(self, request: records_pb2.GetHistoryRequest, context: Any) -> records_pb2.History:
        wanted = RunFilter(
            kinds=HISTORY_KINDS,
            benchmark=request.name,
            branch=request.branch or None,
            labels={label.name: label.value for label in request.labels},
            until=request.until,
        )
        timings = await history_reader.past_timings(
            self._journal, wanted, _bounded(request.runs, history_reader.DEFAULT_RUNS)
        )
        return records_pb2.History(timings=map(wire.encode, timings))

    async def SaveBaseline(self, request: records_pb2.SaveBaselineRequest, context: Any) -> Any:
        try:
            asked = wire.decode(SaveBaselineRequest, request)
            validate_baseline_name(asked.name)
        except ValueError as error:
            raise RefusalError(StatusCode.INVALID_ARGUMENT, str(error)) from None
        run = await self._summary(asked.run)
        return wire.encode(await self._baselines.save(asked, run, CALLER.get()))

    async def GetBaseline(self, request: records_pb2.BaselineName, context: Any) -> records_pb2.Baseline:
        return records_pb2.Baseline.FromString(await self._baselines.serialised(request.name))

    async def ListBaselines(
        self, request: records_pb2.ListBaselinesRequest, context: Any
    ) -> records_pb2.BaselineSummaries:
        return records_pb2.BaselineSummaries(baselines=map(wire.encode, self._baselines.summaries))

    async def DeleteBaseline(self, request: records_pb2.BaselineName, context: Any) -> Any:
        return wire.encode(await self._baselines.delete(request.name, CALLER.get()))

    async def _summary(self, run: str) -> RunSummary:
        if (found := await self._journal.read(lambda store: store.summary(run))) is None:
            raise no_such_run(run)
        return found


async def latest_run_of(journal: Journal, study: str) -> RunRecord | None:
    """Return the latest run of one of the caller's studies, and refuse another user's."""
    found = await journal.read(lambda store: store.find_runs(1, RunFilter(study=study))) if study else []
    if found and found[0].user != CALLER.get().token.name:
        raise RefusalError(StatusCode.PERMISSION_DENIED, f"the study {study} belongs to '{found[0].user}'.")
    return next(iter(found), None)


def _as_id(text: str) -> str:
    if text and not RUN_ID.fullmatch(text):
        raise no_such_run(text)
    return text


def _bounded(asked: int, usual: int) -> int:
    return min(max(asked, 0), MOST_RUNS) or usual
