"""What the tracker asks of a store of objects."""

import re
import secrets
from pathlib import Path
from typing import Protocol

# The object that holds the ids of the farm and the database that own this store, on a line each.
MARKER = "farm-id"
OBJECT_NAME = re.compile(r"[0-9a-f]{64}\.[0-9a-f]{16}")


def new_name(digest: str) -> str:
    """No name is used twice, so a deletion that comes late, from a former leader, can't hit a later copy."""
    return f"{digest}.{secrets.token_hex(8)}"


class ObjectStoreUnavailableError(Exception):
    """The store can't be used just now."""

    def __init__(self, message: str, *, refused: bool = False) -> None:
        super().__init__(message)
        # Whether the store answered and rejected the credentials or the bucket, so that waiting won't help.
        self.refused = refused


class Reader(Protocol):
    def read(self, size: int, /) -> bytes:
        """Return fewer bytes only at the end."""

    def close(self) -> None: ...


class ObjectStore(Protocol):
    """Every call blocks, may come from any thread, and may raise ObjectStoreUnavailableError. str() gives its URL."""

    def put(self, name: str, content: Path | bytes) -> None:
        """The object appears whole or not at all, and is durable."""

    def open(self, name: str) -> Reader:
        """This or a read raises FileNotFoundError if the object is gone for good."""

    def delete(self, name: str) -> None:
        """Remove the object if it exists."""

    def names(self) -> list[str]:
        """Return the names that match OBJECT_NAME."""

    def unfinished(self) -> list[tuple[str, str]]:
        """Return the name and a handle of each put that has begun and not ended."""

    def abandon(self, name: str, handle: str) -> None: ...

    def close(self) -> None:
        """Break off long puts."""
