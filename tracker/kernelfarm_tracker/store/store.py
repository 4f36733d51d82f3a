"""The store's reads and its one write. Every call blocks, and all must come from one thread."""

import contextlib
import dataclasses
import itertools
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import sqlalchemy as sa

from kernelfarm.model.access import Quota, Token
from kernelfarm.model.job import Job, Probe
from kernelfarm.model.overview import Context, RunSummary
from kernelfarm.model.records import Baseline
from kernelfarm.model.result import Result, Status, job_position
from kernelfarm.model.tasks import Product
from kernelfarm.model.validation import DIGEST
from kernelfarm.transport import wire
from kernelfarm_tracker.scheduler.records import Binding, Ceiling, JobRecord, LeaseRecord, Owner
from kernelfarm_tracker.store.tables import (
    baselines,
    blobs,
    builds,
    ceilings,
    drains,
    jobs,
    leadership,
    name_key,
    quotas,
    runs,
    tokens,
)

# Built once: making a statement costs more than running it.
_INSERT = {table: table.insert() for table in (runs, jobs, builds, ceilings, tokens, quotas, baselines, drains, blobs)}
_DELETE = {
    table: table.delete().where(*(column == sa.bindparam(column.name) for column in table.primary_key))
    for table in _INSERT
}
_UPDATE_JOB = jobs.update().where(*(column == sa.bindparam(f"its_{column.name}") for column in jobs.primary_key))
_DELETE_EVICTED = builds.delete().where(builds.c.binary == sa.bindparam("digest"))
_END_RUN = runs.update().where(runs.c.id == sa.bindparam("run"))
_EXPIRE = [column.table.delete().where(column == sa.bindparam("expired")) for column in (jobs.c.run, runs.c.id)]
_HOLD_EPOCH = (
    sa.select(leadership.c.epoch)
    .where(leadership.c.epoch == sa.bindparam("epoch"))
    .with_for_update(read=True, key_share=True)
)
_RUNS_PER_BATCH = 200
_RUN = sa.select(runs).where(runs.c.id == sa.bindparam("run"))
# Labels are inside each run's context, so a search for them reads that many.
_MOST_SEARCHED = 10_000
_PRODUCTS = sa.select(builds).where(builds.c.key == sa.bindparam("key")).order_by(builds.c.created.desc())


class DeposedError(Exception):
    """Another tracker has begun a later epoch. Nothing was written."""


class BlobRecord(NamedTuple):
    digest: str
    # Of its object.
    name: str
    size_bytes: int
    used: float


@dataclass(frozen=True)
class RunRecord:
    id: str
    title: str
    submitted: float
    attached: bool
    fingerprint: str
    user: str = ""
    priority: int = 0
    context: Context = Context()


@dataclass(frozen=True, slots=True, kw_only=True)
class RunFilter:
    user: str | None = None
    kinds: Sequence[str] = ()
    benchmark: str | None = None
    branch: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    # Runs' ids: only older ones pass, or for `until` that one too.
    before: str | None = None
    until: str | None = None


@dataclass(slots=True)
class Changes:
    """One transaction. A job that changes twice in it is written once."""

    runs: list[RunRecord] = field(default_factory=list)
    new_jobs: dict[str, JobRecord] = field(default_factory=dict)
    changed_jobs: dict[str, JobRecord] = field(default_factory=dict)
    builds: dict[tuple[str, str], Product] = field(default_factory=dict)
    ceilings: dict[tuple[str, ...], Ceiling] = field(default_factory=dict)
    # By the digest of its secret. Here and below, None deletes one.
    tokens: dict[str, Token | None] = field(default_factory=dict)
    quotas: dict[str, Quota] = field(default_factory=dict)
    evicted: list[str] = field(default_factory=list)
    baselines: dict[str, Baseline | None] = field(default_factory=dict)
    drains: dict[str, bool] = field(default_factory=dict)
    blobs: dict[str, BlobRecord | None] = field(default_factory=dict)
    # Runs: when each ended, and those to delete.
    ended: dict[str, float] = field(default_factory=dict)
    expired: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return any(getattr(self, name) for name in self.__slots__)

    def put_job(self, record: JobRecord, is_new: bool) -> None:
        (self.new_jobs if is_new or record.id in self.new_jobs else self.changed_jobs)[record.id] = record


@dataclass(frozen=True, slots=True)
class Unfinished:
    runs: list[RunRecord]
    totals: dict[str, int]
    records: list[JobRecord]


class Store:
    def __init__(self, connection: sa.Connection, epoch: int | None = None) -> None:
        """With an epoch, it writes only while that is the latest."""
        self._connection, self._epoch = connection, epoch

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        with self._connection.begin():
            if self._epoch is not None and not self._connection.scalar(_HOLD_EPOCH, {"epoch": self._epoch}):
                raise DeposedError
            yield

    def close(self) -> None:
        self._connection.close()

    def commit(self, changes: Changes) -> None:
        new_jobs = [
            {**_key_of(each), **_state_of(each), "job": wire.to_bytes(each.job), "name": name_key(each.job.name)}
            for each in changes.new_jobs.values()
        ]
        changed_jobs = [{**_key_of(record, "its_"), **_state_of(record)} for record in changes.changed_jobs.values()]
        replaced: dict[sa.Table, list[dict[str, Any]]] = {
            builds: [_build_row(key, product) for (key, _), product in changes.builds.items()],
            ceilings: [{**each._asdict(), "probe": each.probe.value} for each in changes.ceilings.values()],
            quotas: [{"user": user, "quota": wire.to_bytes(quota)} for user, quota in changes.quotas.items()],
        }
        writes: list[tuple[sa.Executable, list[dict[str, Any]]]] = [
            (_INSERT[runs], [_run_row(run) for run in changes.runs]),
            (_INSERT[jobs], new_jobs),
            (_UPDATE_JOB, changed_jobs),
            (_DELETE_EVICTED, [{"digest": digest} for digest in changes.evicted]),
            *((each[table], rows) for table, rows in replaced.items() for each in (_DELETE, _INSERT)),
            (_DELETE[baselines], [{"name": name} for name in changes.baselines]),
            (_INSERT[baselines], [_baseline_row(each) for each in changes.baselines.values() if each]),
            (_DELETE[drains], [{"name": name} for name in changes.drains]),
            (_INSERT[drains], [{"name": name} for name, drained in changes.drains.items() if drained]),
            (_DELETE[tokens], [{"digest": digest} for digest in changes.tokens]),
            (_INSERT[tokens], [{"digest": at, "token": wire.to_bytes(it)} for at, it in changes.tokens.items() if it]),
            (_DELETE[blobs], [{"digest": digest} for digest in changes.blobs]),
            (_INSERT[blobs], [each._asdict() for each in changes.blobs.values() if each]),
            (_END_RUN, [{"run": run, "ended": when} for run, when in changes.ended.items()]),
            *((statement, [{"expired": run} for run in changes.expired]) for statement in _EXPIRE),
        ]
        with self.writing():
            for statement, rows in writes:
                if rows:
                    self._connection.execute(statement, rows)

    def unfinished(self) -> Unfinished:
        """Return what a starting tracker must carry on with, in queue order."""
        open_runs = sa.select(jobs.c.run).where(jobs.c.status.is_(None))
        waiting = sa.select(jobs, runs.c.user, runs.c.priority).join(runs).where(jobs.c.status.is_(None))
        counts = sa.select(jobs.c.run, sa.func.count()).where(jobs.c.run.in_(open_runs)).group_by(jobs.c.run)
        return Unfinished(
            [_run_of(row) for row in self._read(sa.select(runs).where(runs.c.id.in_(open_runs)))],
            {run: count for run, count in self._read(counts)},  # noqa: C416 (rows aren't pairs to mypy)
            [_record_of(row) for row in self._read(waiting.order_by(runs.c.sequence, jobs.c.position, jobs.c.copy))],
        )

    def ceilings(self) -> list[Ceiling]:
        return [Ceiling(*row)._replace(probe=Probe(row.probe)) for row in self._read(sa.select(ceilings))]

    def tokens(self) -> dict[str, Token]:
        return {row.digest: wire.from_bytes(Token, row.token) for row in self._read(sa.select(tokens))}

    def quotas(self) -> list[Quota]:
        return [wire.from_bytes(Quota, row.quota) for row in self._read(sa.select(quotas))]

    def blobs(self) -> list[BlobRecord]:
        return [BlobRecord(*row) for row in self._read(sa.select(blobs))]

    def old_runs(self, before: float, kept: Collection[str], most_jobs: int) -> list[str]:
        """Return the first few that ended before then: one, or as many as have that many jobs."""
        query = sa.select(runs.c.id).where(runs.c.ended < before).order_by(runs.c.ended)
        chosen, count = list[str](), 0
        for (run,) in self._read(query.limit(_RUNS_PER_BATCH + len(kept))):
            if run not in kept:
                count += self._read(sa.select(sa.func.count()).where(jobs.c.run == run))[0][0]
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
        return next(map(_run_of, self._read(_RUN, run=run)), None)

    def results(self, run: str) -> tuple[int, list[bytes]]:
        """Return how many jobs a run has, and the serialised results of those that have ended."""
        query = sa.select(jobs.c.status, jobs.c.result).where(jobs.c.run == run)
        rows = self._read(query.order_by(jobs.c.position, jobs.c.copy))
        return len(rows), [row.result for row in rows if row.status]

    def results_after(self, run: str, benchmark: str | None, after: tuple[int, int], most: int) -> Sequence[Any]:
        """Return the position, copy and serialised result of the next jobs that have ended."""
        order = jobs.c.position, jobs.c.copy
        query = sa.select(*order, jobs.c.result).where(jobs.c.run == run, jobs.c.status.is_not(None))
        if benchmark is not None:
            query = query.where(jobs.c.name == name_key(benchmark))
        return self._read(query.where(sa.tuple_(*order) > after).order_by(*order).limit(most))

    def submitted_jobs(self, run: str) -> list[bytes]:
        query = sa.select(jobs.c.job).where(jobs.c.run == run, jobs.c.copy == 0).order_by(jobs.c.position)
        return [row.job for row in self._read(query)]

    def products(self, keys: Sequence[str]) -> list[list[Product]]:
        """Return the cache's entries for each key, newest first."""
        return [list(_readable_products(self._read(_PRODUCTS, key=key))) for key in keys]

    def find_runs(self, limit: int, wanted: RunFilter) -> list[RunRecord]:
        """Return the latest that pass, newest first."""

        def sequence_of(run: str) -> sa.ScalarSelect[int]:
            return sa.select(runs.c.sequence).where(runs.c.id == run).correlate(None).scalar_subquery()

        query = sa.select(runs).order_by(runs.c.sequence.desc())
        if wanted.user is not None:
            query = query.where(runs.c.user == wanted.user)
        if wanted.kinds:
            query = query.where(runs.c.kind.in_(wanted.kinds))
        if wanted.benchmark is not None:
            query = query.where(runs.c.id.in_(sa.select(jobs.c.run).where(jobs.c.name == name_key(wanted.benchmark))))
        if wanted.before:
            query = query.where(runs.c.sequence < sequence_of(wanted.before))
        if wanted.until:
            query = query.where(runs.c.sequence <= sequence_of(wanted.until))
        found = map(_run_of, self._read(query.limit(_MOST_SEARCHED if wanted.labels or wanted.branch else limit)))
        passing = (
            run
            for run in found
            if wanted.branch in (None, run.context.branch) and wanted.labels.items() <= run.context.labels.items()
        )
        return list(itertools.islice(passing, limit))

    def summaries(self, found: Sequence[RunRecord]) -> list[RunSummary]:
        counts = (
            sa.func.count(),
            sa.func.count(jobs.c.status),
            sa.func.count(sa.case((jobs.c.status != Status.OK.value, 1))),
        )
        query = sa.select(jobs.c.run, *counts).where(jobs.c.run.in_([run.id for run in found])).group_by(jobs.c.run)
        by_run = {run: (total, finished, failed) for run, total, finished, failed in self._read(query)}
        return [
            RunSummary(run.id, run.title, run.submitted, *by_run[run.id], run.user, run.priority, run.context)
            for run in found
            if run.id in by_run
        ]

    def latest_runs(self, limit: int, wanted: RunFilter | None = None) -> list[RunSummary]:
        """Their contexts lack the lists of added and removed jobs, which may be long."""
        return [
            dataclasses.replace(run, context=dataclasses.replace(run.context, added=(), removed=()))
            for run in self.summaries(self.find_runs(limit, wanted or RunFilter()))
        ]

    def summary(self, run: str) -> RunSummary | None:
        return next(iter(self.summaries([found] if (found := self.run(run)) else [])), None)

    def _read(self, query: sa.Executable, **parameters: object) -> Sequence[Any]:
        with self._connection.begin():
            return self._connection.execute(query, parameters).all()


def _run_of(row: Any) -> RunRecord:
    context = wire.from_bytes(Context, row.context) if row.context else Context()
    return RunRecord(row.id, row.title, row.submitted, row.attached, row.fingerprint, row.user, row.priority, context)


def _run_row(run: RunRecord) -> dict[str, object]:
    return {**vars(run), "kind": run.context.kind, "context": wire.to_bytes(run.context)}


def _baseline_row(baseline: Baseline) -> dict[str, object]:
    return {"name": baseline.summary.name, "baseline": wire.to_bytes(baseline)}


def _build_row(key: str, product: Product) -> dict[str, object]:
    described = {"product": wire.to_bytes(product), "binary": product.artifacts[0].digest}
    return {"key": key, "compiler": product.compiler, "created": time.time(), **described}


def _readable_products(rows: Sequence[Any]) -> Iterator[Product]:
    """A damaged entry is a miss, and the next build replaces it."""
    for row in rows:
        with contextlib.suppress(wire.WireError, TypeError):
            product = wire.from_bytes(Product, row.product)
            digests = [each.digest for each in product.artifacts]
            if digests and all(map(DIGEST.fullmatch, digests)) and row.binary in (None, digests[0]):
                yield product


def _key_of(record: JobRecord, prefix: str = "") -> dict[str, object]:
    position, copy = (*job_position(record.id), 0)[:2]
    return {f"{prefix}run": record.run, f"{prefix}position": position, f"{prefix}copy": copy}


def _state_of(record: JobRecord) -> dict[str, object]:
    lease, binding = record.lease, record.binding
    result = lease.draft if lease else record.result
    return {
        "status": record.result.status.value if record.result else None,
        "attempts": record.attempts,
        "family": record.family,
        "backend": binding.backend if binding else None,
        "model": binding.model if binding else None,
        "fence": lease.fence if lease else None,
        "worker": lease.worker if lease else None,
        "units": lease.units if lease else None,
        "result": wire.to_bytes(result) if result else None,
    }


def _record_of(row: Any) -> JobRecord:
    lease = None
    if row.fence is not None:
        lease = LeaseRecord(row.fence, row.worker, tuple(row.units), wire.from_bytes(Result, row.result))
    return JobRecord(
        f"{row.run}-{row.position}" + f".{row.copy}" * bool(row.copy),
        row.run,
        wire.from_bytes(Job, row.job),
        Binding(row.backend, row.model) if row.backend else None,
        row.attempts,
        lease,
        owner=Owner(row.user, row.priority),
        family=row.family,
    )
