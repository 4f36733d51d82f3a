"""What every tracker of one database must have in common: the blob store, and the CA."""

import contextlib
import hashlib
import json
import os
import secrets
from collections.abc import Mapping

import sqlalchemy as sa

from kernelfarm.model.errors import FarmError
from kernelfarm_tracker.access.tls import Trust
from kernelfarm_tracker.objects.interface import MARKER, ObjectStore, ObjectStoreUnavailableError
from kernelfarm_tracker.store.database import identity_of, setup_transaction
from kernelfarm_tracker.store.tables import facts, runs

_FARM, _BLOBS, _TRUST, _OPTIONS = "farm", "blobs", "trust", "options"
_MOVE = "`kfarm backup` and `kfarm restore` move a farm."


def blobs_url(connection: sa.Connection) -> str | None:
    """Return where the farm's objects were when it last started, if it has any."""
    return _read(connection, _BLOBS)


def agree_on_blobs(connection: sa.Connection, objects: ObjectStore | None) -> None:
    """Mark the store with the ids of the farm and its database, or check those. None is the folder in --data."""
    with setup_transaction(connection):
        known = blobs_url(connection)
        if objects is None:
            if known:
                raise FarmError(f"this farm's blobs are in {known}. Pass that as --blobs. {_MOVE}")
            return
        if not known and connection.scalar(sa.select(runs.c.id).limit(1)):
            raise FarmError(f"this farm's blobs are in its --data, and --blobs would leave them behind. {_MOVE}")
        if not _read(connection, _FARM):  # committed first, so that no crash leaves a marker with an unknown id
            _write(connection, _FARM, secrets.token_hex(16))
    with setup_transaction(connection):
        try:
            require_own_blobs(connection, objects)
            _claim(connection, objects)
        except OSError as error:
            raise ObjectStoreUnavailableError(f"{objects} can't be used: {error.strerror}", refused=True) from None
        _write(connection, _BLOBS, str(objects))


def require_own_blobs(connection: sa.Connection, objects: ObjectStore) -> bool:
    """Return whether the store is this farm's. False means that both are new, and any other mismatch raises."""
    farm, known, (marker, _) = _read(connection, _FARM), blobs_url(connection), _read_marker(objects)
    if marker and marker == farm:
        return True
    if known:
        raise FarmError(
            f"{objects} is not this farm's blob store, which was last at {known}. Every replica needs the same "
            f"--blobs. If that store is lost for good, put a file {MARKER} that holds {farm} in an empty one."
        )
    if marker:
        raise FarmError(
            f"{objects} has another farm's blobs, which this one would delete. To a new or restored database, "
            "any blobs are another farm's. Use another prefix or folder."
        )
    return False


def _claim(connection: sa.Connection, objects: ObjectStore) -> None:
    """A copy of the database has the farm's id too, and would delete every blob that was stored after it was made."""
    farm, (_, claimed) = _read(connection, _FARM), _read_marker(objects)
    own = hashlib.sha256(os.fsencode(identity_of(connection))).hexdigest()[:32]
    if not claimed:
        objects.put(MARKER, f"{farm}\n{own}\n".encode())
    elif claimed != own:
        raise FarmError(
            f"this database is a copy of the one that uses {objects}, and would delete that one's newer blobs. "
            f"{_MOVE} If it has replaced that one for good, as after pg_upgrade, replace the file {MARKER} there "
            f"with one that holds only {farm}."
        )


def _read_marker(objects: ObjectStore) -> tuple[str, str]:
    """Return the ids of the farm and of its database. Each is empty if the store doesn't have it."""
    with contextlib.suppress(FileNotFoundError), contextlib.closing(objects.open(MARKER)) as file:
        farm, _, database = file.read(100).decode(errors="replace").strip().partition("\n")
        return farm.strip(), database.strip()
    return "", ""


def agree_on_trust(connection: sa.Connection, trust: Trust, *, reset: bool) -> None:
    """Record the farm's CAs. A tracker with a known CA may add a new one or drop an old one, for a rotation."""
    with setup_transaction(connection):
        if not reset:
            require_trusted(connection, trust)
        _write(connection, _TRUST, json.dumps(sorted(trust.named)))


def require_trusted(connection: sa.Connection, trust: Trust) -> None:
    if (known := json.loads(_read(connection, _TRUST) or "[]")) and trust.signers.isdisjoint(known):
        raise FarmError(
            f"this tracker has {' and '.join(sorted(trust.signers))}, but the farm has {' and '.join(known)}. "
            "Give every replica the same --keys. To change the CA with no overlap, start one replica with --reset-ca."
        )


def differing_options(connection: sa.Connection, own: Mapping[str, object]) -> list[str]:
    """Return the options that differ from those of the last replica to start, and record these in their place."""
    texts = {name: str(value) for name, value in own.items()}
    with setup_transaction(connection):
        last = json.loads(_read(connection, _OPTIONS) or "{}")
        _write(connection, _OPTIONS, json.dumps(texts, sort_keys=True))
    return [name for name, text in texts.items() if last.get(name, text) != text]


def _read(connection: sa.Connection, name: str) -> str | None:
    value: str | None = connection.scalar(sa.select(facts.c.value).where(facts.c.name == name))
    return value


def _write(connection: sa.Connection, name: str, value: str) -> None:
    connection.execute(facts.delete().where(facts.c.name == name))
    connection.execute(facts.insert().values(name=name, value=value))
