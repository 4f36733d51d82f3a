import shutil

import pytest

from kernelfarm.model.errors import FarmError
from kernelfarm_tracker.objects.interface import MARKER
from kernelfarm_tracker.replicas.agreement import agree_on_blobs
from kernelfarm_tracker.storage import Storage
from kernelfarm_tracker.store.database import migrate, open_sqlite, setup_transaction
from kernelfarm_tracker.store.postgres import Postgres


def start_on(database, blobs):
    with Postgres(database).connect() if isinstance(database, str) else open_sqlite(database) as connection:
        with setup_transaction(connection):
            migrate(connection, "the database")
        agree_on_blobs(connection, Storage.of(blobs.parent, None, blobs.as_uri()).objects)


@pytest.mark.parametrize("kind", ["sqlite", pytest.param("postgresql", marks=pytest.mark.needs("postgresql"))])
def test_a_copy_of_the_database_is_kept_from_the_originals_blobs(tmp_path, request, kind):
    (blobs := tmp_path / "blobs").mkdir()
    server = request.getfixturevalue("postgres") if kind == "postgresql" else None
    start_on(original := server.new_database() if server else tmp_path / "original", blobs)
    if server:
        copy = server.new_database(f"TEMPLATE {original.rpartition('/')[2]}")
    else:
        copy = shutil.copy(original, tmp_path / "copy")
    with pytest.raises(FarmError, match="is a copy of the one that uses") as refusal:
        start_on(copy, blobs)
    start_on(original, blobs)

    # The message's remedy leaves the marker as version 0.1 wrote it.
    (blobs / MARKER).write_text(str(refusal.value).split()[-1].rstrip(".") + "\n")
    start_on(copy, blobs)
    with pytest.raises(FarmError, match="is a copy"):
        start_on(original, blobs)
