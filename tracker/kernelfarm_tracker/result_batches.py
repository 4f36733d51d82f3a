"""Reads a run's results a few at a time. Reads share a thread with the commits, so none is decoded there."""

import functools
from collections.abc import AsyncIterator

from kernelfarm_tracker.journal import Journal
from kernelfarm_tracker.store.store import Store

RESULTS_IN_A_READ = 200


async def result_batches(journal: Journal, run: str, benchmark: str | None = None) -> AsyncIterator[list[bytes]]:
    """Yield the serialised results of the jobs that have ended, in order."""
    after = 0, 0
    next_results = functools.partial(Store.results_after, run=run, benchmark=benchmark, most=RESULTS_IN_A_READ)
    while rows := await journal.read(functools.partial(next_results, after=after)):
        yield [row.result for row in rows]
        if len(rows) < RESULTS_IN_A_READ:
            return
        after = rows[-1].position, rows[-1].copy
