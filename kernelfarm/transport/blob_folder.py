"""A folder of files, each named by the SHA-256 of its bytes."""

import hashlib
import os
import secrets
import shutil
from collections.abc import Mapping
from pathlib import Path
from types import TracebackType
from typing import Self

from kernelfarm.model.validation import DIGEST


class DigestError(ValueError):
    """A digest is malformed, or isn't that of the bytes."""


def checked(digest: str) -> str:
    if not DIGEST.fullmatch(digest):
        raise DigestError(f"'{digest[:80]}' is not a SHA-256 digest")
    return digest


def require_match(claimed: str, actual: str) -> None:
    if actual != claimed:
        raise DigestError(f"the bytes sent as {claimed} have the digest {actual}")


def sync_folder(path: Path) -> None:
    """Make a rename in it survive a power cut."""
    folder = os.open(path, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


class BlobFolder:
    """One process owns the folder. If `durable`, a blob survives a power cut once it is added."""

    def __init__(self, root: Path, *, durable: bool) -> None:
        self._root = root
        self._durable = durable
        self._incoming = root / "incoming"
        shutil.rmtree(self._incoming, ignore_errors=True)
        self._incoming.mkdir(parents=True)

    def path(self, digest: str) -> Path:
        return self._root / checked(digest)

    def __contains__(self, digest: str) -> bool:
        return os.access(f"{self._root}/{checked(digest)}", os.F_OK)  # several times a job, and Path is slow

    def writer(self, digest: str) -> "VerifiedWriter":
        return VerifiedWriter(self.path(digest), digest, durable=self._durable, staging=self._incoming)

    def size_of(self, digest: str) -> int:
        return os.stat(f"{self._root}/{checked(digest)}").st_size  # noqa: PTH116

    def add_all(self, blobs: Mapping[str, bytes]) -> None:
        try:
            for digest, data in blobs.items():
                with self.writer(digest) as writer:
                    writer.write(data)
                    writer.commit(sync_rename=False)
        finally:
            if self._durable:
                sync_folder(self._root)

    def discard(self, digest: str) -> None:
        self.path(digest).unlink(missing_ok=True)


class VerifiedWriter:
    """Writes a file that appears only when it is whole and matches its digest."""

    def __init__(self, path: Path, digest: str, *, durable: bool = False, staging: Path | None = None):
        self._path = path
        self._digest = digest
        self._durable = durable
        self._hash = hashlib.sha256()
        self._partial = (staging or path.parent) / f".{secrets.token_hex(8)}.part"
        self._file = self._partial.open("xb")

    def write(self, data: bytes) -> None:
        self._hash.update(data)
        self._file.write(data)

    def commit(self, *, sync_rename: bool = True) -> None:
        require_match(self._digest, self._hash.hexdigest())
        self._file.flush()
        if self._durable:
            os.fsync(self._file.fileno())
        self._file.close()
        self._partial.replace(self._path)
        if self._durable and sync_rename:
            sync_folder(self._path.parent)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        try:
            self._file.close()
        finally:
            self._partial.unlink(missing_ok=True)
