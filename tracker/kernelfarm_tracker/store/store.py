"""The store's reads and its one write. Every call blocks, and all must come from one thread."""

import contextlib
import dataclasses
import itertools
import json
import operator
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from kernelfarm.model.access import Quota, Token
from kernelfarm.model.job import Probe
from kernelfarm.model.overview import RunSummary
from kernelfarm.model.result import Status
from kernelfarm.model.tasks import Product
from kernelfarm.transport import wire
from kernelfarm_tracker.run_filter import RunFilter
from kernelfarm_tracker.scheduler.saved_state import JobRecord, PeakRate
from kernelfarm_tracker.store.changes import FOR_EVERY_JOB, Changes
from kernelfarm_tracker.store.conditions import conditions_of, has_part
from kernelfarm_tracker.store.rows import (
    BlobRecord,
    RunRecord,
    SignInRecord,
    SubmittedJobs,
    file_lists_of,
    job_of,
    readable_products,
    run_of,
)
from kernelfarm_tracker.store.tables import (
    baselines,
    benchmarks,
    blobs,
    builds,
    conclusions,
    drains,
    file_list_uses,
    file_lists,
    jobs,
    leadership,
    name_key,
    peak_rates,
    quotas,
    runs,
    sign_ins,
    tokens,
)

_HOLD_EPOCH = (
    sa.select(leadership.c.epoch)
    .where(leadership.c.epoch == sa.bindparam("epoch"))
    .with_for_update(read=True, key_share=True)
)
_RUNS_PER_BATCH = 200
_RUN = sa.select(runs).where(runs.c.id == sa.bindparam("run"))
_COUNT_JOBS = sa.select(sa.func.count()).where(jobs.c.run == sa.bindparam("run"))
# Labels, branches and commits are inside each run's serialised context, so a search by them reads this many runs.
_MOST_SEARCHED = 10_000
_PRODUCTS = sa.select(builds).where(builds.c.key == sa.bindparam("key")).order_by(builds.c.created.desc())


class StaleEpochError(Exception):
    """Another tracker has begun a later epoch. Nothing was written."""


@dataclass(frozen=True, slots=True)
class Unfinished:
    runs: list[RunRecord]
    totals: dict[str, int]
    records: list[JobRecord]


class Store:
    def __init__(self, connection: sa.Connection, epoch: int | None = None) -> None:
        """With an epoch, writes raise StaleEpochError once another tracker has begun a later one."""
        self._connection, self._epoch = connection, epoch
        self._compiled: dict[object, Any] = {}

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        with self._connection.begin():
            if self._epoch is not None and not self._connection.scalar(_HOLD_EPOCH, {"epoch": self._epoch}):
                raise StaleEpochError
            yield

    def close(self) -> None:
        self._connection.close()

    def commit(self, changes: Changes) -> None:
        writes = changes.writes()
        with self.writing():
            for statement, rows in writes:
                if statement in FOR_EVERY_JOB:
                    self._execute_plainly(statement, rows)
                else:
                    self._connection.execute(statement, rows)

    def _execute_plainly(self, statement: Any, rows: list[dict[str, Any]]) -> None:
        """SQLAlchemy takes longer over each row than SQLite does, so these go to the driver as they are."""
        if statement not in self._compiled:
            self._compiled[statement] = statement.compile(self._connection, column_keys=list(rows[0]))
        compiled = self._compiled[statement]
        plain = [{**row, "units": json.dumps(row["units"])} if row.get("units") else row for row in rows]
        ordered = list(map(operator.itemgetter(*compiled.positiontup), plain)) if compiled.positional else plain
        self._connection.exec_driver_sql(compiled.string, ordered)

    def unfinished(self) -> Unfinished:
        """Return what a starting tracker must carry on with, in queue order."""
        open_runs = sa.select(jobs.c.run).where(jobs.c.status.is_(None))
        waiting = sa.select(jobs, runs.c.user, runs.c.priority).join(runs).where(jobs.c.status.is_(None))
        counts = sa.select(jobs.c.run, sa.func.count()).where(jobs.c.run.in_(open_runs)).group_by(jobs.c.run)
        lists = file_lists_of(self._file_lists(open_runs))
        in_order = self._read(waiting.order_by(runs.c.sequence, jobs.c.position, jobs.c.copy))
        return Unfinished(
            [run_of(row) for row in self._read(sa.select(runs).where(runs.c.id.in_(open_runs)))],
            {run: count for run, count in self._read(counts)},  # noqa: C416 (rows aren't pairs to mypy)
            [job_of(row, lists) for row in in_order],
        )

    def peak_rates(self) -> list[PeakRate]:
        return [PeakRate(*row)._replace(probe=Probe(row.probe)) for row in self._read(sa.select(peak_rates))]

    def tokens(self) -> dict[str, Token]:
        return {row.digest: wire.from_bytes(Token, row.token) for row in self._read(sa.select(tokens))}

    def quotas(self) -> list[Quota]:
        return [wire.from_bytes(Quota, row.quota) for row in self._read(sa.select(quotas))]

    def sign_ins(self) -> dict[str, SignInRecord]:
        return {row.digest: SignInRecord(row.token, row.expires) for row in self._read(sa.select(sign_ins))}

    def blobs(self) -> list[BlobRecord]:
        return [BlobRecord(*row) for row in self._read(sa.select(blobs))]

    def old_runs(self, before: float, kept: Collection[str], most_jobs: int) -> list[str]:
        """Return the oldest runs that ended before `before`: at least one, and up to `most_jobs` jobs in all."""
        query = sa.select(runs.c.id).where(runs.c.ended < before).order_by(runs.c.ended)
        chosen, count = list[str](), 0
        for (run,) in self._read(query.limit(_RUNS_PER_BATCH + len(kept))):
            if run not in kept:
                count += self.count_jobs(run)
                if chosen and count > most_jobs:
                    break
                chosen.append(run)
        return chosen

    def drained(self) -> frozenset[str]:
        return frozenset(row.name for row in self._read(sa.select(drains)))

    def baseline_names(self) -> list[str]:
        return [row.name for row in self._read(sa.select(baselines.c.name))]

    def baseline(self, name: str) -> bytes | None:
        return next((row.baseline for row in self._read(sa.select(baselines).where(baselines.c.name == name))), None)

    def run(self, run: str) -> RunRecord | None:
        return next(map(run_of, self._read(_RUN, run=run)), None)

    def count_jobs(self, run: str) -> int:
        return int(self._read(_COUNT_JOBS, run=run)[0][0])

    def results_after(self, run: str, benchmark: str | None, after: tuple[int, int], most: int) -> Sequence[Any]:
        """Return the position, copy and serialised result of the next jobs that have ended."""
        order = jobs.c.position, jobs.c.copy
        query = sa.select(*order, jobs.c.result).where(jobs.c.run == run, jobs.c.status.is_not(None))
        if benchmark is not None:
            query = query.where(jobs.c.name == name_key(benchmark))
        return self._read(query.where(sa.tuple_(*order) > after).order_by(*order).limit(most))

    def submitted_jobs(self, run: str, positions: Collection[int] = ()) -> SubmittedJobs:
        query = sa.select(jobs.c.job).where(jobs.c.run == run, jobs.c.copy == 0).order_by(jobs.c.position)
        query = query.where(jobs.c.position.in_(positions)) if positions else query
        return SubmittedJobs([row.job for row in self._read(query)], self._file_lists([run]))

    def products(self, keys: Sequence[str]) -> list[list[Product]]:
        """Return the cache's entries for each key, newest first."""
        return [list(readable_products(self._read(_PRODUCTS, key=key))) for key in keys]

    def find_runs(self, limit: int, wanted: RunFilter) -> list[RunRecord]:
        """Return the latest runs that match the filter, newest first."""
        query = sa.select(runs).where(*conditions_of(wanted)).order_by(runs.c.sequence.desc())
        found = map(run_of, self._read(query.limit(_MOST_SEARCHED if wanted.reads_contexts else limit)))
        return list(itertools.islice((run for run in found if wanted.passes(run.context)), limit))

    def summaries(self, found: Sequence[RunRecord]) -> list[RunSummary]:
        query = sa.select(jobs.c.run, jobs.c.status, sa.func.count()).group_by(jobs.c.run, jobs.c.status)
        by_run = defaultdict[str, Counter[str | None]](Counter)
        for run, status, count in self._read(query.where(jobs.c.run.in_([run.id for run in found]))):
            by_run[run][status] = count
        return [_summary_of(run, by_run[run.id]) for run in found if run.id in by_run]

    def latest_runs(self, limit: int, wanted: RunFilter | None = None) -> list[RunSummary]:
        """Summarise the latest runs, without their lists of added and removed jobs, which may be long."""
        return [
            dataclasses.replace(run, context=dataclasses.replace(run.context, added=(), removed=(), missing=()))
            for run in self.summaries(self.find_runs(limit, wanted or RunFilter()))
        ]

    def summary(self, run: str) -> RunSummary | None:
        return next(iter(self.summaries([found] if (found := self.run(run)) else [])), None)

    def conclusion(self, run: str) -> bytes:
        """It is empty if no study ended with that run."""
        return b"".join(row.conclusion for row in self._read(sa.select(conclusions).where(conclusions.c.run == run)))

    def headlines(self, of_runs: Collection[str]) -> dict[str, str]:
        query = sa.select(conclusions.c.run, conclusions.c.headline).where(conclusions.c.run.in_(of_runs))
        return {row.run: row.headline for row in self._read(query)}

    def timed_benchmarks(self, part: str, limit: int) -> list[str]:
        """Return the names that have a history and contain `part` in any case, the most recently timed first."""
        query = sa.select(benchmarks.c.name).join(runs, runs.c.id == benchmarks.c.timed_in).where(has_part(part))
        exact_first = (benchmarks.c.key == name_key(part)).desc(), runs.c.sequence.desc(), benchmarks.c.key
        return [row.name for row in self._read(query.order_by(*exact_first).limit(limit))]

    def _file_lists(self, of_runs: Any) -> list[bytes]:
        used = sa.select(file_list_uses.c.digest).where(file_list_uses.c.run.in_(of_runs))
        return [row.file_list for row in self._read(sa.select(file_lists).where(file_lists.c.digest.in_(used)))]

    def _read(self, query: sa.Executable, **parameters: object) -> Sequence[Any]:
        with self._connection.begin():
            return self._connection.execute(query, parameters).all()


def _summary_of(run: RunRecord, statuses: Counter[str | None]) -> RunSummary:
    """A job that is unfinished has no status."""
    finished, cancelled = statuses.total() - statuses[None], statuses[Status.CANCELLED]
    counts = statuses.total(), finished, finished - statuses[Status.OK] - cancelled
    return RunSummary(run.id, run.title, run.submitted, *counts, run.user, run.priority, run.context, None, cancelled)
