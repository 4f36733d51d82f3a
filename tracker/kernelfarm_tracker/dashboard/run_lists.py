"""The lists of stored runs."""

import dataclasses
from collections import Counter
from typing import NamedTuple

from kernelfarm.model.overview import RunSummary
from kernelfarm.model.result import Result
from kernelfarm.reports.rows import RowOutcome, rows_of
from kernelfarm.transport import wire
from kernelfarm.v1 import result_pb2
from kernelfarm_tracker.journal import Journal
from kernelfarm_tracker.result_batches import result_batches
from kernelfarm_tracker.run_filter import RunFilter

# A list shows no verdicts for a run of more jobs than this, since counting them would be slow.
_MOST_TALLIED = 2000
_MOST_REMEMBERED = 4096


class Listed(NamedTuple):
    summary: RunSummary
    verdicts: dict[str, int]
    # For a study, which its latest run stands for: what it has concluded.
    headline: str


class RunLists:
    """Lists runs with the counts of their verdicts, which summaries lack. A finished run's counts are cached."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._verdicts: dict[tuple[str, float], dict[str, int]] = {}

    async def latest(self, limit: int, wanted: RunFilter) -> list[Listed]:
        wanted = dataclasses.replace(wanted, folds_studies=True)
        summaries = await self._journal.read(lambda store: store.latest_runs(limit, wanted))
        headlines = await self._journal.read(lambda store: store.headlines([each.run for each in summaries]))
        return [Listed(each, await self._verdicts_of(each), headlines.get(each.run, "")) for each in summaries]

    async def _verdicts_of(self, run: RunSummary) -> dict[str, int]:
        if run.context.a is None or run.context.study or run.finished < run.total or run.total > _MOST_TALLIED:
            return {}
        if (known := self._verdicts.get(key := (run.run, run.submitted))) is None:
            whole = await self._journal.read(lambda store: store.run(run.run))
            counts = Counter[str](missing=len(whole.context.unaccepted) if whole else 0)
            async for batch in result_batches(self._journal, run.run):
                results = map(result_pb2.Result.FromString, batch)
                counts.update(_outcome_of(each) for each in results if each.status == result_pb2.STATUS_OK)
            if len(self._verdicts) >= _MOST_REMEMBERED:
                del self._verdicts[next(iter(self._verdicts))]
            known = self._verdicts[key] = {str(it): counts[it] for it in ("missing", *RowOutcome) if counts[it]}
        return known


def _outcome_of(result: result_pb2.Result) -> RowOutcome:
    """Return the word that the run's report has. Decoding is slow, so it is skipped for a plain `same`."""
    if not result.HasField("versus"):
        return RowOutcome.NEW
    if result.versus.verdict == result_pb2.VERDICT_SAME and not result.versus.HasField("waiver"):
        return RowOutcome.SAME
    result.ClearField("timing")
    result.versus.baseline.ClearField("timing")
    return rows_of([wire.decode(Result, result)], paired=True)[0].outcome
