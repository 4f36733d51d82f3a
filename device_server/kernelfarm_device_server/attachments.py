"""The files that go to the tracker with an outcome. They are sent once the device is free again."""

import contextlib
import os
from pathlib import Path

from kernelfarm.memory_file import memory_file
from kernelfarm.model.job import File
from kernelfarm.model.text import from_bytes
from kernelfarm.worker.blob_cache import BlobCache
from kernelfarm.worker.children import Child

_MOST_READ_BYTES = 64 << 20


class Attachments:
    """Each lasts as long as `held`, even once its child's folder has gone."""

    def __init__(self, held: contextlib.ExitStack) -> None:
        self.held, self._files = held, dict[str, Path]()
        # Of --save.
        self.arrays: Path | None = None

    def take(self, name: str, child: Child, pattern: str) -> None:
        """Keep the file that matches in the folder of a child that has ended, if there is one."""
        if found := max(child.folders.home.glob(pattern), key=lambda each: each.lstat().st_size, default=None):
            self._files[name] = child.folders.take(found, self.held)

    def add(self, name: str, text: str) -> None:
        self.held.callback(os.close, descriptor := memory_file(name))
        self._files[name] = Path(f"/proc/self/fd/{descriptor}")
        self._files[name].write_text(text, "utf-8", "replace")

    def text_of(self, name: str) -> str:
        if name not in self._files:
            return ""
        with self._files[name].open("rb") as stream:
            return from_bytes(stream.read(_MOST_READ_BYTES))

    async def publish(self, blobs: BlobCache) -> tuple[File, ...]:
        return tuple(map(File, self._files, await blobs.publish(self._files.values()))) if self._files else ()
