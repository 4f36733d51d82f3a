import asyncio
import contextlib
import sqlite3

import pytest

from kernelfarm import FarmError
from kernelfarm_tracker.journal import Journal
from kernelfarm_tracker.store.database import open_sqlite
from kernelfarm_tracker.store.rows import RunRecord
from kernelfarm_tracker.store.store import Store


def write_runs(path, names, seen):
    def look_from_outside():
        with contextlib.closing(sqlite3.connect(path)) as raw:
            seen.append([name for (name,) in raw.execute("SELECT id FROM runs")])

    async def write():
        journal = Journal(lambda: Store(open_sqlite(path)))
        for name in names:
            journal.changes.runs.append(RunRecord(name, "", 0.0, False, ""))
            journal.then(look_from_outside)
        journal.close()
        await journal.run()

    asyncio.run(write())


def test_effects_wait_for_one_shared_commit(tmp_path):
    write_runs(tmp_path / "db", ["a", "b"], seen := [])
    assert seen == [["a", "b"], ["a", "b"]]


def test_a_failed_commit_has_no_effects_and_stops_the_tracker(tmp_path):
    with pytest.raises(FarmError, match="can't write its database"):
        write_runs(tmp_path / "db", ["twin", "twin"], seen := [])
    assert seen == []
