"""Reads a run's results a few at a time. Reads share a thread with the commits, so none is decoded there."""

import functools
from collections.abc import AsyncIterator, Sequence
from typing import Any

import sqlalchemy as sa

from kernelfarm_tracker.journal import Journal
from kernelfarm_tracker.store.store import Store
from kernelfarm_tracker.store.tables import jobs, name_key

RESULTS_IN_A_READ = 200


async def result_batches(journal: Journal, run: str, benchmark: str | None = None) -> AsyncIterator[list[bytes]]:
    """Yield the serialised results of the jobs that have ended, in order."""
    after = 0, 0
    while rows := await journal.read(functools.partial(_results_after, run, benchmark, after)):
        yield [row.result for row in rows]
        if len(rows) < RESULTS_IN_A_READ:
            return
        after = rows[-1].position, rows[-1].copy


def _results_after(run: str, benchmark: str | None, after: tuple[int, int], store: Store) -> Sequence[Any]:
    order = jobs.c.position, jobs.c.copy
    query = sa.select(*order, jobs.c.result).where(jobs.c.run == run, jobs.c.status.is_not(None))
    if benchmark is not None:
        query = query.where(jobs.c.name == name_key(benchmark))
    return store._read(query.where(sa.tuple_(*order) > after).order_by(*order).limit(RESULTS_IN_A_READ))
