"""Each of these runs on SQLite and on PostgreSQL."""

import asyncio
import contextlib
import dataclasses
import functools
import time

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from kernelfarm import FarmError, Result, Status
from kernelfarm.model.access import Quota, Token, TokenRole
from kernelfarm.model.job import Probe
from kernelfarm.model.overview import Context
from kernelfarm.model.studies import Conclusion
from kernelfarm.transport import wire
from kernelfarm_tracker.journal import Journal
from kernelfarm_tracker.retention import Retention
from kernelfarm_tracker.run_filter import RunFilter
from kernelfarm_tracker.scheduler.saved_state import Binding, JobRecord, LeaseRecord, PeakRate
from kernelfarm_tracker.store import tables
from kernelfarm_tracker.store.changes import Changes
from kernelfarm_tracker.store.database import MIGRATIONS, migrate, open_sqlite, setup_transaction
from kernelfarm_tracker.store.postgres import Postgres
from kernelfarm_tracker.store.rows import BlobRecord, RunRecord
from kernelfarm_tracker.store.store import Store
from tests.reports import made_up
from tests.support.jobs import device, job, product, with_headers


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.needs("postgresql"))])
def connect(request, tmp_path):
    """Opens another connection to this test's database."""
    if request.param == "sqlite":
        bare = functools.partial(open_sqlite, tmp_path / "100% odd? name.sqlite", migrating=False)
    else:
        bare = Postgres(request.getfixturevalue("postgres").new_database()).connect

    def open_one(migrating=True):
        connection = opened.enter_context(bare())
        if migrating:
            with setup_transaction(connection):
                migrate(connection, "the database")
        return connection

    with contextlib.ExitStack() as opened:
        yield open_one


def commit(store, *records, run=None):
    changes = Changes(runs=[RunRecord(run, "bench", 1.0, False, "print")] if run else [])
    for record in records:
        changes.put_job(record, is_new=bool(run))
    store.commit(changes)


@contextlib.contextmanager
def first_revision(connect):
    with (old := connect(migrating=False)).begin():
        settings = Config(attributes={"connection": old})
        settings.set_main_option("script_location", str(MIGRATIONS))
        command.upgrade(settings, "0001")
        yield old


def test_the_migrations_build_exactly_the_declared_schema(connect):
    assert ScriptDirectory(str(MIGRATIONS)).get_heads() == [tables.REVISION]
    with first_revision(connect):
        pass
    with connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []


def test_a_store_of_the_first_revision_opens_whole(connect):
    with first_revision(connect) as old:
        for statement in (
            "runs VALUES (1, 'a', 'bench', 1, false, 'print'), (2, 'done', 'other', 5, false, 'print')",
            "jobs (run, position, copy, attempts, job) VALUES ('a', 1, 0, 0, :job)",
            "jobs (run, position, copy, attempts, job, status) VALUES ('done', 1, 0, 1, :nothing, 'ok')",
            "builds VALUES ('key', 'gcc 12', 1, :product)",
        ):
            values = {"job": wire.to_bytes(job()), "product": wire.to_bytes(product()), "nothing": b""}
            old.execute(sa.text(f"INSERT INTO {statement}"), values)
    store = Store(connect())
    assert (store.unfinished().records, store.products(["key"])) == ([JobRecord("a-1", "a", job())], [[product()]])
    found = [[run.id for run in store.find_runs(5, RunFilter(benchmark=name))] for name in ("bench", "other")]
    assert (found, store.old_runs(10, (), 100)) == ([["a"], []], ["done"])


def test_a_peak_rate_replaces_its_own_and_no_other(connect):
    store, first = Store(connect()), PeakRate("cpu", "Epyc", "d", Probe.BANDWIDTH, 1e9, 10.0)
    kept = [first._replace(probe=Probe.ARITHMETIC), first._replace(billions_per_s=20.0)]
    for peak in (first, *kept):
        store.commit(Changes(peak_rates={peak[:4]: peak}))
    assert sorted(store.peak_rates()) == kept


def test_a_newer_schema_is_refused(connect):
    with (raw := connect()).begin():
        raw.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(FarmError, match=r"schema 9999.*Upgrade"):
        connect()


def test_a_file_that_is_no_database_is_named_and_left_alone(tmp_path):
    (path := tmp_path / "notes").write_text("precious " * 100)
    with pytest.raises(FarmError, match="not a database"):
        open_sqlite(path)
    assert path.read_text() == "precious " * 100


def test_unfinished_jobs_come_back_whole_and_in_queue_order(connect):
    draft = Result(job="z-2", name="bench", status=Status.OK, device=device())
    done = JobRecord("z-1", "z", job(), result=dataclasses.replace(draft, job="z-1", status=Status.CRASHED))
    waiting = [
        JobRecord("z-2", "z", job(), Binding("cpu", "Epyc"), 2, LeaseRecord(2**60, "worker", ("0", "1"), draft)),
        JobRecord("z-2.1", "z", job(), Binding("cpu", "Xeon")),
        JobRecord("z-10", "z", job("h100")),
        JobRecord("a-1", "a", job()),
    ]
    store = Store(connect())
    commit(store, *(JobRecord(each.id, "z", each.job) for each in reversed([done, *waiting[:3]])), run="z")
    commit(store, waiting[3], run="a")
    commit(store, done, *waiting)
    store.close()

    store = Store(connect())
    assert (store.unfinished().records, store.unfinished().totals) == (waiting, {"z": 4, "a": 1})
    assert (store.count_jobs("z"), store.results_after("z", None, (0, 0), 9)) == (
        4,
        [(1, 0, wire.to_bytes(done.result))],
    )
    assert len(store.submitted_jobs("z").jobs) == 3
    assert [(run.run, run.total, run.finished, run.failed) for run in store.latest_runs(5)] == [
        ("a", 1, 0, 0),
        ("z", 4, 1, 1),
    ]


def test_a_failed_commit_writes_nothing(connect):
    store = Store(connect())
    with pytest.raises(sa.exc.IntegrityError):
        commit(store, JobRecord("other-1", "other", job()), run="a")
    assert store.run("a") is None


def test_each_compiler_has_one_cache_entry_for_a_key(connect):
    store = Store(connect())
    for made in (product("gcc", "old"), product("clang"), product("gcc", "new")):
        store.commit(Changes(builds={("key", made.compiler): made}))
    assert store.products(["key", "other"]) == [[product("gcc", "new"), product("clang")], []]


def test_any_text_of_a_users_comes_back_as_it_was(connect):
    store, names = Store(connect()), ["a\0b", "a\x010b", "a\x01b", "ab", "AB", "%s :x \\ ' \U0001f600"]
    store.commit(Changes(runs=[RunRecord(f"r{at}", name, 1.0, False, "", name) for at, name in enumerate(names)]))
    store.commit(Changes(quotas={name: Quota(name) for name in names}, drains=dict.fromkeys(names, True)))
    for name in names:
        assert [(run.title, run.user) for run in store.find_runs(9, RunFilter(user=name))] == [(name, name)]
    assert (len(store.quotas()), store.drained(), store.run("r0\0")) == (len(names), set(names), None)


@pytest.mark.parametrize("migrated", [False, True])
def test_numbers_may_have_more_than_32_bits(connect, migrated):
    if migrated:
        with first_revision(connect):
            pass
    store, blob = Store(connection := connect()), BlobRecord("digest", "name", 5 << 40, 1798000000.123456)
    commit(store, run="old")
    with connection.begin():
        connection.execute(tables.runs.update().values(sequence=1 << 40))
        if connection.dialect.name == "postgresql":
            connection.exec_driver_sql(f"SELECT setval('runs_sequence_seq', {1 << 40})")
    commit(store, run="new")
    store.commit(Changes(blobs={"digest": blob}))
    assert ([run.id for run in store.find_runs(5, RunFilter())], store.blobs()) == (["new", "old"], [blob])


def test_tokens_are_replaced_and_deleted(connect):
    store, token = Store(connect()), Token("id", TokenRole.USER, "ada")
    store.commit(Changes(tokens={"a": token, "b": token}))
    store.commit(Changes(tokens={"a": None, "b": (revoked := dataclasses.replace(token, revoked=True))}))
    assert store.tokens() == {"b": revoked}


def test_retention_takes_whole_runs_by_their_end_in_batches(connect, monkeypatch):
    monkeypatch.setattr("kernelfarm_tracker.retention.JOBS_PER_BATCH", 4)
    store, now = Store(connect()), time.time()
    ends = {"baseline": 1.0, "large": 2.0, "a": 3.0, "b": 4.0, "c": 5.0, "recent": now - 50, "unfinished": None}
    for run in ends:  # all were submitted long ago
        commit(store, *(JobRecord(f"{run}-{at}", run, job()) for at in range(9 if run == "large" else 2)), run=run)
    store.commit(Changes(ended={run: end for run, end in ends.items() if end}))

    async def clean():
        journal, batches = Journal(lambda: Store(connect())), []
        journal.on_commit, committing = batches.append, asyncio.create_task(journal.run())
        deleted = await Retention(journal, 100, lambda: ["baseline"]).delete_old()
        journal.close()
        await committing
        return deleted, len(batches)

    assert asyncio.run(clean()) == (4, 3)
    assert {run: store.count_jobs(run) for run in ends if store.run(run)} == dict.fromkeys(
        ["baseline", "recent", "unfinished"], 2
    )


def test_a_list_of_headers_lasts_as_long_as_any_run_that_has_it(connect):
    store, shared = Store(connection := connect()), with_headers(job(), 9)
    for run in "ab":
        commit(store, JobRecord(f"{run}-1", run, shared), JobRecord(f"{run}-2", run, shared), run=run)
    store.commit(Changes(new_jobs={"a-1.1": JobRecord("a-1.1", "a", shared)}))
    assert [each.job for each in store.unfinished().records] == [shared] * 5
    for run, left in (("a", 1), ("b", 0)):
        assert store.submitted_jobs(run).decoded() == [shared] * 2
        store.commit(Changes(expired=[run]))
        with connection.begin():
            assert connection.scalar(sa.select(sa.func.count()).select_from(tables.file_lists)) == left


def test_an_earlier_stores_searches_and_names_are_found(connect):
    def stored(run, kind, name, result, labels=()):
        context = wire.to_bytes(Context(kind, labels=dict(labels)))
        row = {"id": run, "title": name, "submitted": 1, "attached": False, "fingerprint": "", "kind": kind}
        old.execute(tables.runs.insert().values(**row, context=context))
        content = {"job": wire.to_bytes(dataclasses.replace(job(), name=name)), "result": wire.to_bytes(result)}
        key = {"run": run, "position": 1, "copy": 0, "name": tables.name_key(name)}
        old.execute(tables.jobs.insert().values(**key, **content, attempts=1, status=result.status.value))

    with first_revision(connect) as old:
        settings = Config(attributes={"connection": old})
        settings.set_main_option("script_location", str(MIGRATIONS))
        command.upgrade(settings, "0005")
        stored("a", "run", "Größe", made_up.timed())
        stored("b", "run", "Größe", made_up.timed(timing=None))
        stored("c", "run", "broken", made_up.failed())
        for run in "de":
            stored(run, "tune", "searched", made_up.timed(), {"tune.search": "5eed"})
    store = Store(connect())
    assert (store.timed_benchmarks("", 9), store.timed_benchmarks("GRÖSS", 9)) == (["Größe"], ["Größe"])
    assert [(run.id, run.context.study) for run in store.find_runs(2, RunFilter(folds_studies=True))] == [
        ("e", "5eed"),
        ("c", ""),
    ]
    assert [run.id for run in store.find_runs(9, RunFilter(id_prefix="5e"))] == ["e", "d"]


def test_retention_takes_a_runs_conclusion_and_its_names(connect):
    store = Store(connect())
    commit(store, JobRecord("a-1", "a", job()), run="a")
    store.commit(Changes(conclusions=dict.fromkeys(("a", "deleted"), Conclusion("won")), timed={"bench": "a"}))
    assert (store.headlines(["a", "deleted"]), store.timed_benchmarks("%", 9)) == ({"a": "won"}, [])
    assert store.timed_benchmarks("ENC", 9) == ["bench"]
    store.commit(Changes(expired=["a"]))
    assert (store.conclusion("a"), store.timed_benchmarks("", 9)) == (b"", [])
