"""A benchmark's past timings."""

import functools

from kernelfarm.model.overview import RunSummary
from kernelfarm.model.records import PastTiming, sighting_of
from kernelfarm.model.result import Result
from kernelfarm.transport import wire
from kernelfarm_tracker.journal import Journal
from kernelfarm_tracker.store.store import RunFilter, Store

# Comparisons and searches time experiments, which would look like steps.
KINDS = ("run", "baseline", "regress")
DEFAULT_RUNS = 200
MOST_TIMINGS = 50_000


async def past_timings(journal: Journal, wanted: RunFilter, runs: int = DEFAULT_RUNS) -> list[PastTiming]:
    """Return them oldest first. Each run is a read of its own, so that commits go on in between."""
    found: list[PastTiming] = []
    for run in await journal.read(lambda store: store.latest_runs(runs, wanted)):
        found[:0] = await journal.read(functools.partial(_timings_of, run, wanted.benchmark or ""))
        if len(found) >= MOST_TIMINGS:
            break
    return found


def _timings_of(run: RunSummary, benchmark: str, store: Store) -> list[PastTiming]:
    results = (wire.from_bytes(Result, each) for each in store.timed_results(run.run, benchmark))
    origin = run.context.branch, run.context.dirty, run.context.labels
    return [
        PastTiming(each.case, each.sizes, each.defines, each.timing.cache, sighting_of(each, run), *origin)
        for each in results
        if each.timing
    ]
