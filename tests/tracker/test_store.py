import contextlib
import dataclasses
import sqlite3

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from kernelfarm import FarmError, Result, Status
from kernelfarm.model.job import Probe
from kernelfarm.transport import wire
from kernelfarm_tracker.scheduler.records import Binding, Ceiling, JobRecord, LeaseRecord
from kernelfarm_tracker.store import tables
from kernelfarm_tracker.store.database import MIGRATIONS, open_sqlite
from kernelfarm_tracker.store.store import Changes, RunFilter, RunRecord, Store
from tests.support.jobs import device, job, product


@pytest.fixture
def path(tmp_path):
    return tmp_path / "100% odd? name.sqlite"


def commit(store, *records, run=None):
    changes = Changes(runs=[RunRecord(run, "bench", 1.0, False, "print")] if run else [])
    for record in records:
        changes.put_job(record, is_new=bool(run))
    store.commit(changes)


@contextlib.contextmanager
def first_revision(path):
    with sa.create_engine(sa.URL.create("sqlite", database=str(path)), poolclass=sa.NullPool).begin() as old:
        settings = Config(attributes={"connection": old})
        settings.set_main_option("script_location", str(MIGRATIONS))
        command.upgrade(settings, "0001")
        yield old


def test_the_migrations_build_exactly_the_declared_schema(path):
    assert ScriptDirectory(str(MIGRATIONS)).get_heads() == [tables.REVISION]
    with first_revision(path):
        pass
    with open_sqlite(path) as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []


def test_a_store_of_the_first_revision_opens_whole(path):
    with first_revision(path) as old:
        old.exec_driver_sql("INSERT INTO runs VALUES (1, 'a', 'bench', 1, 0, 'print')")
        old.exec_driver_sql(
            "INSERT INTO jobs (run, position, copy, attempts, job) VALUES ('a', 1, 0, 0, ?)", (wire.to_bytes(job()),)
        )
        old.exec_driver_sql("INSERT INTO builds VALUES ('key', 'gcc 12', 1, ?)", (wire.to_bytes(product()),))
    store = Store(open_sqlite(path))
    assert (store.unfinished().records, store.products(["key"])) == ([JobRecord("a-1", "a", job())], [[product()]])
    found = [[run.id for run in store.find_runs(5, RunFilter(benchmark=name))] for name in ("bench", "other")]
    assert found == [["a"], []]


def test_a_ceiling_replaces_its_own_and_no_other(path):
    store, first = Store(open_sqlite(path)), Ceiling("cpu", "Epyc", "d", Probe.BANDWIDTH, 1e9, 10.0)
    kept = [first._replace(probe=Probe.ARITHMETIC), first._replace(billions_per_s=20.0)]
    for ceiling in (first, *kept):
        store.commit(Changes(ceilings={ceiling[:4]: ceiling}))
    assert sorted(store.ceilings()) == kept


def test_a_newer_format_is_refused(path):
    open_sqlite(path).close()
    with sqlite3.connect(path) as raw:
        raw.execute("UPDATE alembic_version SET version_num = '9999'")
    raw.close()
    with pytest.raises(FarmError, match=r"format 9999.*Upgrade"):
        open_sqlite(path)


def test_a_file_that_is_no_database_is_named_and_left_alone(path):
    path.write_text("precious " * 100)
    with pytest.raises(FarmError, match="not a database"):
        open_sqlite(path)
    assert path.read_text() == "precious " * 100


def test_unfinished_jobs_come_back_whole_and_in_queue_order(path):
    draft = Result(job="z-2", name="bench", status=Status.OK, device=device())
    done = JobRecord("z-1", "z", job(), result=dataclasses.replace(draft, job="z-1", status=Status.CRASHED))
    waiting = [
        JobRecord("z-2", "z", job(), Binding("cpu", "Epyc"), 2, LeaseRecord(2**60, "worker", ("0", "1"), draft)),
        JobRecord("z-2.1", "z", job(), Binding("cpu", "Xeon")),
        JobRecord("z-10", "z", job("h100")),
        JobRecord("a-1", "a", job()),
    ]
    store = Store(open_sqlite(path))
    commit(store, *(JobRecord(each.id, "z", each.job) for each in reversed([done, *waiting[:3]])), run="z")
    commit(store, waiting[3], run="a")
    commit(store, done, *waiting)
    store.close()

    store = Store(open_sqlite(path))
    assert (store.unfinished().records, store.unfinished().totals) == (waiting, {"z": 4, "a": 1})
    assert store.results("z") == (4, [wire.to_bytes(done.result)])
    assert len(store.submitted_jobs("z")) == 3
    assert [(run.run, run.total, run.finished, run.failed) for run in store.latest_runs(5)] == [
        ("a", 1, 0, 0),
        ("z", 4, 1, 1),
    ]


def test_a_failed_commit_writes_nothing(path):
    store = Store(open_sqlite(path))
    with pytest.raises(sa.exc.IntegrityError):
        commit(store, JobRecord("other-1", "other", job()), run="a")
    assert store.run("a") is None


def test_each_compiler_has_one_cache_entry_for_a_key(path):
    store = Store(open_sqlite(path))
    for made in (product("gcc", "old"), product("clang"), product("gcc", "new")):
        store.commit(Changes(builds={("key", made.compiler): made}))
    assert store.products(["key", "other"]) == [[product("gcc", "new"), product("clang")], []]
