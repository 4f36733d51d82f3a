"""All that one transaction writes."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from kernelfarm.model.access import Quota, Token
from kernelfarm.model.file_lists import FileLists
from kernelfarm.model.records import Baseline
from kernelfarm.model.studies import Conclusion
from kernelfarm.model.tasks import Product
from kernelfarm.transport import wire
from kernelfarm_tracker.scheduler.saved_state import JobRecord, PeakRate
from kernelfarm_tracker.store.rows import (
    BlobRecord,
    RunRecord,
    SignInRecord,
    baseline_row,
    benchmark_row,
    build_row,
    changed_job_row,
    new_job_row,
    run_row,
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
    name_key,
    peak_rates,
    quotas,
    runs,
    sign_ins,
    tokens,
)

# Built once: making a statement costs more than running it.
_INSERT = {
    table: table.insert().inline()
    for table in (runs, jobs, builds, peak_rates, tokens, quotas, baselines, drains, blobs, conclusions, sign_ins)
}
_DELETE = {
    table: table.delete().where(*(column == sa.bindparam(column.name) for column in table.primary_key))
    for table in _INSERT
}
_UPDATE_JOB = jobs.update().where(*(column == sa.bindparam(f"its_{column.name}") for column in jobs.primary_key))
_DELETE_EVICTED = builds.delete().where(builds.c.binary == sa.bindparam("digest"))
_END_RUN = runs.update().where(runs.c.id == sa.bindparam("run"))
_NOTE_TIMED = benchmarks.update().where(benchmarks.c.key == sa.bindparam("its_key"))
_EXPIRE = [
    column.table.delete().where(column == sa.bindparam("expired"))
    for column in (jobs.c.run, file_list_uses.c.run, conclusions.c.run, runs.c.id)
]
_DELETE_UNUSED_LISTS = file_lists.delete().where(~sa.exists().where(file_list_uses.c.digest == file_lists.c.digest))
_DELETE_UNUSED_NAMES = benchmarks.delete().where(~sa.exists().where(jobs.c.name == benchmarks.c.key))


def _insert_if_absent(table: sa.Table, *conditions: sa.ColumnElement[bool]) -> sa.Insert:
    given = {each.name: sa.bindparam(each.name, type_=each.type) for each in table.columns if not each.nullable}
    is_there = sa.exists().where(*(column == given[column.name] for column in table.primary_key))
    return table.insert().from_select(list(given), sa.select(*given.values()).where(~is_there, *conditions))


_ADD = {table: _insert_if_absent(table) for table in (file_lists, file_list_uses, benchmarks)}
# Retention may have deleted the run since it was looked up.
_ADD_CONCLUSION = _insert_if_absent(conclusions, sa.exists().where(runs.c.id == sa.bindparam("run")))
FOR_EVERY_JOB = {_INSERT[runs], _INSERT[jobs], _UPDATE_JOB, _END_RUN, _ADD[benchmarks], _NOTE_TIMED}

Write = tuple[sa.Executable, list[dict[str, Any]]]


@dataclass(slots=True)
class Changes:
    """A job that changes twice is written once."""

    runs: list[RunRecord] = field(default_factory=list)
    new_jobs: dict[str, JobRecord] = field(default_factory=dict)
    changed_jobs: dict[str, JobRecord] = field(default_factory=dict)
    builds: dict[tuple[str, str], Product] = field(default_factory=dict)
    peak_rates: dict[tuple[str, ...], PeakRate] = field(default_factory=dict)
    # By the digest of each token's secret. In the dicts here and below, None deletes a row.
    tokens: dict[str, Token | None] = field(default_factory=dict)
    quotas: dict[str, Quota] = field(default_factory=dict)
    evicted: list[str] = field(default_factory=list)
    baselines: dict[str, Baseline | None] = field(default_factory=dict)
    drains: dict[str, bool] = field(default_factory=dict)
    blobs: dict[str, BlobRecord | None] = field(default_factory=dict)
    sign_ins: dict[str, SignInRecord | None] = field(default_factory=dict)
    # By run.
    conclusions: dict[str, Conclusion] = field(default_factory=dict)
    # By a benchmark's name: the run that has just added to its history.
    timed: dict[str, str] = field(default_factory=dict)
    # When each run ended, and the runs to delete.
    ended: dict[str, float] = field(default_factory=dict)
    expired: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return any(getattr(self, name) for name in self.__slots__)

    def put_job(self, record: JobRecord, is_new: bool) -> None:
        (self.new_jobs if is_new or record.id in self.new_jobs else self.changed_jobs)[record.id] = record

    def writes(self) -> list[Write]:
        """Return each statement with its rows, in the order in which they must run."""
        lists = defaultdict[str, FileLists](FileLists)
        names = {record.job.name for record in self.new_jobs.values()}
        writes: list[Write] = [
            (_INSERT[runs], [run_row(run) for run in self.runs]),
            (_INSERT[jobs], [new_job_row(record, lists[record.run]) for record in self.new_jobs.values()]),
            (_UPDATE_JOB, [changed_job_row(record) for record in self.changed_jobs.values()]),
            (_END_RUN, [{"run": run, "ended": when} for run, when in self.ended.items()]),
            (_ADD[benchmarks], list(map(benchmark_row, names))),
            (_NOTE_TIMED, [{"its_key": name_key(name), "timed_in": run} for name, run in self.timed.items()]),
        ]
        if distinct := {each.digest: each for own in lists.values() for each in own}:
            writes += [
                (_ADD[file_lists], [{"digest": at, "file_list": wire.to_bytes(it)} for at, it in distinct.items()]),
                (_ADD[file_list_uses], [{"run": run, "digest": it.digest} for run, own in lists.items() for it in own]),
            ]
        return [(statement, rows) for statement, rows in (*writes, *self._rarer_writes()) if rows]

    def _rarer_writes(self) -> Iterator[Write]:
        if self.evicted:
            yield _DELETE_EVICTED, [{"digest": digest} for digest in self.evicted]
        if self.builds:
            yield from _replacing(builds, [build_row(key, product) for (key, _), product in self.builds.items()])
        if self.peak_rates:
            rows = [{**each._asdict(), "probe": each.probe.value} for each in self.peak_rates.values()]
            yield from _replacing(peak_rates, rows)
        if self.quotas:
            rows = [{"user": user, "quota": wire.to_bytes(quota)} for user, quota in self.quotas.items()]
            yield from _replacing(quotas, rows)
        if self.baselines:
            yield _DELETE[baselines], [{"name": name} for name in self.baselines]
            yield _INSERT[baselines], [baseline_row(each) for each in self.baselines.values() if each]
        if self.drains:
            yield _DELETE[drains], [{"name": name} for name in self.drains]
            yield _INSERT[drains], [{"name": name} for name, drained in self.drains.items() if drained]
        if self.tokens:
            yield _DELETE[tokens], [{"digest": digest} for digest in self.tokens]
            yield _INSERT[tokens], [{"digest": at, "token": wire.to_bytes(it)} for at, it in self.tokens.items() if it]
        if self.blobs:
            yield _DELETE[blobs], [{"digest": digest} for digest in self.blobs]
            yield _INSERT[blobs], [each._asdict() for each in self.blobs.values() if each]
        if self.sign_ins:
            yield _DELETE[sign_ins], [{"digest": digest} for digest in self.sign_ins]
            yield _INSERT[sign_ins], [{"digest": at, **it._asdict()} for at, it in self.sign_ins.items() if it]
        for run, each in self.conclusions.items():
            row = {"run": run, "headline": each.headline, "conclusion": wire.to_bytes(each)}
            yield _DELETE[conclusions], [row]
            yield _ADD_CONCLUSION, [row]
        if self.expired:
            yield from ((statement, [{"expired": run} for run in self.expired]) for statement in _EXPIRE)
            yield _DELETE_UNUSED_LISTS, [{}]
            yield _DELETE_UNUSED_NAMES, [{}]


def _replacing(table: sa.Table, rows: list[dict[str, Any]]) -> list[Write]:
    return [(_DELETE[table], rows), (_INSERT[table], rows)]
