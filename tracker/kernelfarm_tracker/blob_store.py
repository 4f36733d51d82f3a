"""The tracker's blobs, kept under a cap on their size."""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from pathlib import Path

from kernelfarm.model.limits import Limits
from kernelfarm.model.validation import DIGEST
from kernelfarm.transport.blob_folder import BlobFolder, sync_folder
from kernelfarm.transport.blob_usage import BlobUsage

log = logging.getLogger(__name__)

UPLOADS = "uploads"
# Finding what is needed walks every unfinished job, so each eviction makes room for more than one blob.
_EVICT_DOWN_TO = 0.9
# Handing such a read to a thread takes longer than the read.
_READ_AT_ONCE_BYTES = 64 << 10


class BlobStore:
    """Unfinished uploads take room too, and are evicted like blobs. Use it only from the event loop."""

    def __init__(self, root: Path, limits: Limits) -> None:
        self.root, self._limits = root, limits
        self._folder = BlobFolder(root, durable=True)
        self._usage = BlobUsage()
        # Each names blobs that must stay.
        self.keepers: list[Callable[[], Iterable[str]]] = []
        self.on_evicted: Callable[[list[str]], None] = lambda _: None
        (root / UPLOADS).mkdir(exist_ok=True)
        with os.scandir(root) as blobs, os.scandir(root / UPLOADS) as uploads:
            found = [(each.stat(), each.name) for each in blobs if DIGEST.fullmatch(each.name)]
            found += [(each.stat(), f"{UPLOADS}/{each.name}") for each in uploads]
        for status, name in sorted(found, key=lambda each: each[0].st_mtime):
            self._usage.record(name, status.st_size, min(status.st_mtime, time.time()))

    def __contains__(self, digest: str) -> bool:
        """Asking counts as a use, since whoever asks is about to rely on the answer."""
        if digest not in self._folder:
            self._usage.forget(digest)
            return False
        self.record(digest, self.size_of(digest))
        return True

    @property
    def total_bytes(self) -> int:
        return self._usage.total_bytes

    def path(self, digest: str) -> Path:
        return self._folder.path(digest)

    def size_of(self, digest: str) -> int:
        known = self._usage.size_of(digest)
        return self.path(digest).stat().st_size if known is None else known

    def record(self, name: str, size_bytes: int) -> None:
        self._usage.record(name, size_bytes, time.time())

    def discard(self, name: str) -> None:
        self._usage.forget(name)
        (self.root / name).unlink(missing_ok=True)

    async def add_all(self, blobs: Mapping[str, bytes]) -> None:
        """Store small blobs, or mend those that have been cut short."""
        if new := {at: data for at, data in blobs.items() if at not in self or self._folder.size_of(at) != len(data)}:
            self.make_room(sum(map(len, new.values())), max(map(len, new.values())))
            await asyncio.to_thread(self._folder.add_all, new)
            for digest, data in new.items():
                self.record(digest, len(data))

    async def add(self, digest: str, data: bytes) -> None:
        await self.add_all({digest: data})

    async def keep(self, digest: str, file: Path, size_bytes: int) -> None:
        """Store a file under `root` that has been checked against its digest. It may be left there."""

        def move() -> None:
            with file.open("ab") as stream:
                os.fsync(stream.fileno())
            file.replace(self.path(digest))
            sync_folder(self.root)

        await asyncio.to_thread(move)
        self.record(digest, size_bytes)

    async def read(self, digest: str, chunk_bytes: int) -> AsyncGenerator[bytes, None]:
        """The last chunk is the only short one. Raise FileNotFoundError if the blob has gone."""
        with self.path(digest).open("rb") as stream:
            if os.fstat(stream.fileno()).st_size < min(_READ_AT_ONCE_BYTES, chunk_bytes):
                yield stream.read()
                return
            while len(data := await asyncio.to_thread(stream.read, chunk_bytes)) == chunk_bytes:
                yield data
            yield data

    async def run(self) -> None:
        """Do the store's housekeeping until cancelled. A folder needs none."""
        await asyncio.Event().wait()

    def make_room(self, more_bytes: int, blob_bytes: int) -> None:
        """Evict what must go for that many more bytes, of a blob of that size, or raise LimitError."""
        limits, usage = self._limits, self._usage
        limits.require("blob_bytes", blob_bytes, "there are", "Make the array on the device's host, with an init.")
        if usage.total_bytes + more_bytes > limits.store_bytes >= more_bytes:
            kept = {name for keeper in self.keepers for name in keeper()}
            goal = _EVICT_DOWN_TO * limits.store_bytes - more_bytes
            if victims := usage.choose_victims(goal, kept, time.time() - limits.store_grace_s):
                for name in victims:
                    with contextlib.suppress(OSError):
                        self.discard(name)
                self.on_evicted(victims)
                log.info("evicted %d blobs, leaving %d bytes", len(victims), usage.total_bytes)
        remedy = "The rest are in use. Try again when some jobs have ended, or have the tracker's operator raise it."
        limits.require("store_bytes", usage.total_bytes + more_bytes, "there would be", remedy)
