"""Reads a benchmark's past timings from the store."""

import asyncio
from collections.abc import AsyncIterator

from kernelfarm.model.overview import RunSummary
from kernelfarm.model.records import PastTiming
from kernelfarm_tracker.journal import Journal
from kernelfarm_tracker.past_timings import timings_in
from kernelfarm_tracker.result_batches import result_batches
from kernelfarm_tracker.run_filter import RunFilter

DEFAULT_RUNS = 200
MOST_TIMINGS = 50_000


async def past_results(journal: Journal, wanted: RunFilter, runs: int) -> AsyncIterator[tuple[RunSummary, list[bytes]]]:
    """Yield serialised results in batches, the latest run's first. The summaries have no counts."""
    count = 0
    for run in await journal.read(lambda store: store.find_runs(runs, wanted)):
        origin = RunSummary(run.id, run.title, run.submitted, 0, 0, 0, run.user, context=run.context)
        async for batch in result_batches(journal, run.id, wanted.benchmark):
            yield origin, batch
            count += len(batch)
        if count >= MOST_TIMINGS:
            return


async def past_timings(journal: Journal, wanted: RunFilter, runs: int = DEFAULT_RUNS) -> list[PastTiming]:
    """Return the timings, oldest first."""
    by_run: dict[str, list[PastTiming]] = {}
    async for run, batch in past_results(journal, wanted, runs):
        by_run.setdefault(run.run, []).extend(await asyncio.to_thread(timings_in, run, batch))
    return [timing for timings in reversed(by_run.values()) for timing in timings]
