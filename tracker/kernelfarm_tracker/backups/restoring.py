"""Fills an empty farm from a backup. The tables come last, in one transaction, so a failure leaves it empty."""

import contextlib
import dataclasses
import functools
import hashlib
import shutil
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import sqlalchemy as sa

from kernelfarm.atomic_file import write_private
from kernelfarm.model.errors import FarmError, UsageError
from kernelfarm.model.result import Result, Status
from kernelfarm.transport.blob_client import CHUNK_BYTES
from kernelfarm_tracker.backups.backing_up import needed_blobs
from kernelfarm_tracker.backups.contents import KEYS, Contents, digest_of
from kernelfarm_tracker.backups.copying import TRANSFERS, copy_tables, copy_verified, is_empty
from kernelfarm_tracker.objects.interface import new_name
from kernelfarm_tracker.replicas.agreement import agree_on_blobs
from kernelfarm_tracker.storage import BLOBS, DATABASE, Storage
from kernelfarm_tracker.store import tables
from kernelfarm_tracker.store.changes import Changes
from kernelfarm_tracker.store.database import migrate, open_sqlite, setup_transaction
from kernelfarm_tracker.store.rows import BlobRecord
from kernelfarm_tracker.store.store import StaleEpochError, Store


def verify(backup: Path, scratch: Path) -> Contents:
    """Read every file, and work out from the tables themselves which blobs it lacks."""
    contents = Contents.load_verified(backup)
    with _brought_up_to_date(backup, scratch) as source:
        lacking = needed_blobs(Store(source)).difference(contents.names_in(BLOBS))
    return dataclasses.replace(contents, lost=sorted(lacking))


def restore(backup: Path, storage: Storage, keys: Path) -> Contents:
    contents = Contents.load_verified(backup)
    for name in contents.names_in(KEYS):
        if digest_of(keys / name) not in (None, contents.files[f"{KEYS}/{name}"]):
            raise UsageError(
                f"{keys / name} isn't the backup's, and won't be overwritten. Pass a new folder as --keys."
            )
    with (
        storage.exclusive_use(),
        _brought_up_to_date(backup, storage.data) as source,
        _empty_farm(storage) as (target, epoch),
    ):
        _end_commands(Store(source))
        agree_on_blobs(target, storage.objects)
        files = [backup / BLOBS / digest for digest in contents.names_in(BLOBS)]
        with ThreadPoolExecutor(TRANSFERS) as threads:
            index = list(filter(None, threads.map(functools.partial(_store_blob, storage), files)))
        for name in contents.names_in(KEYS):
            if not (keys / name).exists():
                write_private(keys / name, (backup / KEYS / name).read_bytes())
        try:
            with source.begin(), Store(target, epoch).writing():
                copy_tables(source, target)
                if index:
                    target.execute(tables.blobs.insert(), [each._asdict() for each in index])
                # Later fences must exceed the restored ones, which came from another host's clock.
                fence = source.scalar(sa.select(sa.func.max(tables.jobs.c.fence))) or 0
                first = tables.leadership.c.first_fence
                target.execute(tables.leadership.update().where(first < fence).values(first_fence=fence))
        except StaleEpochError:
            raise FarmError(f"a tracker started on {storage.database} meanwhile. Stop it, and restore again.") from None
    return contents


def _end_commands(store: Store) -> None:
    """A command may not be repeatable, and one that was unfinished in the backup may have run since."""
    message = "the farm was restored from a backup. The command may have run, so it was not started."
    changes = Changes()
    for record in (each for each in store.unfinished().records if each.job.command):
        result = Result(job=record.id, name=record.job.name, status=Status.LOST, message=message)
        changes.put_job(dataclasses.replace(record, lease=None, result=result), is_new=False)
        changes.ended[record.run] = time.time()
    store.commit(changes)


@contextlib.contextmanager
def _brought_up_to_date(backup: Path, scratch: Path) -> Iterator[sa.Connection]:
    """Yield a migrated copy of the backup's database, so that the backup itself stays unchanged."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        shutil.copyfile(backup / DATABASE, Path(folder, DATABASE))
        with open_sqlite(Path(folder, DATABASE), migrating=False) as connection:
            with connection.begin():
                migrate(connection, str(backup))
            yield connection


@contextlib.contextmanager
def _empty_farm(storage: Storage) -> Iterator[tuple[sa.Connection, int | None]]:
    """Yield the empty database and an epoch. On PostgreSQL the restore wins an election, to keep trackers out."""
    database = storage.database
    with open_sqlite(database, migrating=False) if isinstance(database, Path) else database.connect() as target:
        with setup_transaction(target):
            if not is_empty(target):
                raise FarmError(f"{database} already holds a farm, and a restore overwrites nothing. Use an empty one.")
            migrate(target, str(database))
        if isinstance(database, Path):
            yield target, None
            return
        from kernelfarm_tracker.replicas.election import Election

        try:
            election = Election(database.connect(), "kfarm restore")
            if (term := election.try_to_lead()) is None:
                raise FarmError(f"the tracker {election.leader} is using {database}. Stop every replica first.")
            yield target, term.epoch
        finally:
            database.disconnect_all()


def _store_blob(storage: Storage, file: Path) -> BlobRecord | None:
    """Restore one blob. Return its row for the index, or None if blobs are plain files in --data."""
    if (objects := storage.objects) is None:
        with file.open("rb") as stream:
            copy_verified(stream, storage.data / BLOBS / file.name)
        return None
    record = BlobRecord(file.name, new_name(file.name), file.stat().st_size, time.time())
    objects.put(record.name, file)
    seen = hashlib.sha256()
    with contextlib.closing(objects.open(record.name)) as reader:
        while data := reader.read(CHUNK_BYTES):
            seen.update(data)
    if seen.hexdigest() != record.digest:
        raise FarmError(f"{objects} gives back other bytes than it was sent, for the blob {record.digest}.")
    return record
