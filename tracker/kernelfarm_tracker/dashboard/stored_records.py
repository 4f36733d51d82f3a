"""Answers the render worker's questions. Each answer comes in parts, and no result is decoded here."""

from collections.abc import AsyncIterator, Sequence

from kernelfarm.model.command import Printed
from kernelfarm.model.overview import RunSummary
from kernelfarm.model.records import Excerpt
from kernelfarm_tracker import history_reader
from kernelfarm_tracker.dashboard_link import DashboardLink
from kernelfarm_tracker.engine import Engine
from kernelfarm_tracker.excerpts import read_excerpt
from kernelfarm_tracker.result_batches import result_batches
from kernelfarm_tracker.run_filter import RunFilter


class StoredRecords:
    def __init__(self, engine: Engine, link: DashboardLink) -> None:
        self._engine, self._journal, self._link = engine, engine.journal, link

    async def summary(self, run: str) -> AsyncIterator[RunSummary]:
        if found := await self._journal.read(lambda store: store.summary(run)):
            yield self._link.added_to(found)

    async def runs(self, limit: int, wanted: RunFilter) -> AsyncIterator[list[RunSummary]]:
        yield await self._journal.read(lambda store: store.latest_runs(limit, wanted))

    async def conclusion(self, run: str) -> AsyncIterator[bytes]:
        yield await self._journal.read(lambda store: store.conclusion(run))

    def results(self, run: str) -> AsyncIterator[list[bytes]]:
        return result_batches(self._journal, run)

    async def jobs(self, run: str, positions: Sequence[int]) -> AsyncIterator[list[bytes]]:
        """Yield the jobs, and then their lists of headers."""
        for part in await self._journal.read(lambda store: store.submitted_jobs(run, positions)):
            yield part

    def past_results(self, wanted: RunFilter, runs: int) -> AsyncIterator[tuple[RunSummary, list[bytes]]]:
        return history_reader.past_results(self._journal, wanted, runs)

    async def excerpt(self, digest: str, head_bytes: int, tail_bytes: int) -> AsyncIterator[Excerpt]:
        yield await read_excerpt(self._engine.blobs, digest, head_bytes, tail_bytes)

    async def printed(self, run: str) -> AsyncIterator[list[Printed]]:
        position = 0
        while (transcript := self._engine.transcripts.get(run)) and (pieces := transcript.batch_from(position)):
            position += len(pieces)
            yield pieces
