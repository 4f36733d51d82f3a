"""The store's reads and its one write. Every call blocks, and all must come from one thread."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from kernelfarm.model.job import Job, Probe
from kernelfarm.model.overview import RunSummary
from kernelfarm.model.result import Result, Status, job_position
from kernelfarm.model.tasks import Product
from kernelfarm.transport import wire
from kernelfarm_tracker.scheduler.records import Binding, Ceiling, JobRecord, LeaseRecord
from kernelfarm_tracker.store.tables import builds, ceilings, jobs, runs

# Built once: making a statement costs more than running it.
_INSERT_RUN, _INSERT_JOB, _INSERT_BUILD, _INSERT_CEILING = (table.insert() for table in (runs, jobs, builds, ceilings))
_UPDATE_JOB = jobs.update().where(*(column == sa.bindparam(f"its_{column.name}") for column in jobs.primary_key))
_DELETE_BUILD, _DELETE_CEILING = (
    table.delete().where(*(column == sa.bindparam(column.name) for column in table.primary_key))
    for table in (builds, ceilings)
)
_FINGERPRINT = sa.select(runs.c.fingerprint).where(runs.c.id == sa.bindparam("run"))
_PRODUCTS = sa.select(builds.c.product).where(builds.c.key == sa.bindparam("key")).order_by(builds.c.created.desc())


@dataclass(frozen=True)
class RunRecord:
    id: str
    title: str
    submitted: float
    attached: bool
    fingerprint: str


@dataclass(slots=True)
class Changes:
    """One transaction. A job that changes twice in it is written once."""

    runs: list[RunRecord] = field(default_factory=list)
    new_jobs: dict[str, JobRecord] = field(default_factory=dict)
    changed_jobs: dict[str, JobRecord] = field(default_factory=dict)
    builds: dict[tuple[str, str], Product] = field(default_factory=dict)
    ceilings: dict[tuple[str, ...], Ceiling] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.runs or self.new_jobs or self.changed_jobs or self.builds or self.ceilings)

    def put_job(self, record: JobRecord, is_new: bool) -> None:
        (self.new_jobs if is_new or record.id in self.new_jobs else self.changed_jobs)[record.id] = record


@dataclass(frozen=True, slots=True)
class Unfinished:
    runs: list[RunRecord]
    totals: dict[str, int]
    records: list[JobRecord]


class Store:
    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection

    def close(self) -> None:
        self._connection.close()

    def commit(self, changes: Changes) -> None:
        new_jobs = [
            {**_key_of(record), **_state_of(record), "job": wire.to_bytes(record.job)}
            for record in changes.new_jobs.values()
        ]
        changed_jobs = [{**_key_of(record, "its_"), **_state_of(record)} for record in changes.changed_jobs.values()]
        products = [
            {"key": key, "compiler": compiler, "created": time.time(), "product": wire.to_bytes(product)}
            for (key, compiler), product in changes.builds.items()
        ]
        measured = [{**each._asdict(), "probe": each.probe.value} for each in changes.ceilings.values()]
        writes: list[tuple[sa.Executable, list[dict[str, Any]]]] = [
            (_INSERT_RUN, [vars(run) for run in changes.runs]),
            (_INSERT_JOB, new_jobs),
            (_UPDATE_JOB, changed_jobs),
            (_DELETE_BUILD, products),
            (_INSERT_BUILD, products),
            (_DELETE_CEILING, measured),
            (_INSERT_CEILING, measured),
        ]
        with self._connection.begin():
            for statement, rows in writes:
                if rows:
                    self._connection.execute(statement, rows)

    def unfinished(self) -> Unfinished:
        """Return what a starting tracker must carry on with, in queue order."""
        open_runs = sa.select(jobs.c.run).where(jobs.c.status.is_(None))
        waiting = sa.select(jobs).join(runs).where(jobs.c.status.is_(None))
        counts = sa.select(jobs.c.run, sa.func.count()).where(jobs.c.run.in_(open_runs)).group_by(jobs.c.run)
        return Unfinished(
            [
                RunRecord(row.id, row.title, row.submitted, row.attached, row.fingerprint)
                for row in self._read(sa.select(runs).where(runs.c.id.in_(open_runs)))
            ],
            {run: count for run, count in self._read(counts)},  # noqa: C416 (rows aren't pairs to mypy)
            [_record_of(row) for row in self._read(waiting.order_by(runs.c.sequence, jobs.c.position, jobs.c.copy))],
        )

    def ceilings(self) -> list[Ceiling]:
        return [Ceiling(*row)._replace(probe=Probe(row.probe)) for row in self._read(sa.select(ceilings))]

    def fingerprint(self, run: str) -> str | None:
        return next((row.fingerprint for row in self._read(_FINGERPRINT, run=run)), None)

    def results(self, run: str) -> tuple[int, list[bytes]]:
        """Return how many jobs a run has, and the serialised results of those that have ended."""
        query = sa.select(jobs.c.status, jobs.c.result).where(jobs.c.run == run)
        rows = self._read(query.order_by(jobs.c.position, jobs.c.copy))
        return len(rows), [row.result for row in rows if row.status]

    def submitted_jobs(self, run: str) -> list[bytes]:
        query = sa.select(jobs.c.job).where(jobs.c.run == run, jobs.c.copy == 0).order_by(jobs.c.position)
        return [row.job for row in self._read(query)]

    def products(self, keys: Sequence[str]) -> list[list[Product]]:
        """Return the cache's entries for each key, newest first."""
        return [[wire.from_bytes(Product, row.product) for row in self._read(_PRODUCTS, key=key)] for key in keys]

    def latest_runs(self, limit: int) -> list[RunSummary]:
        latest = sa.select(runs).order_by(runs.c.sequence.desc()).limit(limit).subquery()
        failed = sa.func.count(sa.case((jobs.c.status != Status.OK.value, 1)))
        shown = (latest.c.id, latest.c.title, latest.c.submitted)
        query = sa.select(*shown, sa.func.count(), sa.func.count(jobs.c.status), failed)
        query = query.join(jobs, jobs.c.run == latest.c.id).group_by(*shown, latest.c.sequence)
        return [RunSummary(*row) for row in self._read(query.order_by(latest.c.sequence.desc()))]

    def _read(self, query: sa.Executable, **parameters: object) -> Sequence[Any]:
        with self._connection.begin():
            return self._connection.execute(query, parameters).all()


def _key_of(record: JobRecord, prefix: str = "") -> dict[str, object]:
    position, copy = (*job_position(record.id), 0)[:2]
    return {f"{prefix}run": record.run, f"{prefix}position": position, f"{prefix}copy": copy}


def _state_of(record: JobRecord) -> dict[str, object]:
    lease, binding = record.lease, record.binding
    result = lease.draft if lease else record.result
    return {
        "status": record.result.status.value if record.result else None,
        "attempts": record.attempts,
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
    )
