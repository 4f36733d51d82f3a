"""A running command's two streams: kept whole for its result, and relayed as they come."""

import asyncio
import contextlib
import fcntl
import os
from collections.abc import Callable
from pathlib import Path

from kernelfarm.model.command import OUTPUT_FILES, Printed

_PIECE_BYTES, _PIPE_BYTES = 64 << 10, 1 << 20
# A command that prints a line at a time would otherwise cost the tracker a message for each.
_GATHERING_S = 0.02


class Output:
    def __init__(self, folder: Path, most_bytes: int, relay: Callable[[Printed], None], held: contextlib.ExitStack):
        self._most_bytes, self._relay, self._loop = most_bytes, relay, asyncio.get_running_loop()
        self.paths = {name: folder / name for name in OUTPUT_FILES.values()}
        self._files = {
            stream: held.enter_context((folder / name).open("wb", 0)) for stream, name in OUTPUT_FILES.items()
        }
        pipes = {stream: os.pipe() for stream in OUTPUT_FILES}
        self._readers = {stream: reader for stream, (reader, _) in pipes.items()}
        # For the command.
        self.writers = [writer for _, writer in pipes.values()]
        # Set, to words that follow "it was killed for", once there is no room for more.
        self.offence: asyncio.Future[str] = self._loop.create_future()
        self._resuming: dict[int, asyncio.TimerHandle] = {}
        for stream, reader in self._readers.items():
            os.set_blocking(reader, False)
            with contextlib.suppress(OSError):
                fcntl.fcntl(reader, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
            self._listen(stream)
        held.callback(self._close)

    def drain(self) -> None:
        """Take the rest, once the command has ended."""
        for stream in self._readers:
            while self._take(stream):
                pass

    def _listen(self, stream: int) -> None:
        self._loop.add_reader(self._readers[stream], self._on_readable, stream)

    def _on_readable(self, stream: int) -> None:
        if self._take(stream) < _PIECE_BYTES:
            self._loop.remove_reader(self._readers[stream])
            self._resuming[stream] = self._loop.call_later(_GATHERING_S, self._listen, stream)

    def _take(self, stream: int) -> int:
        if self.offence.done():
            return 0
        room = self._most_bytes - sum(file.tell() for file in self._files.values())
        try:
            data = os.read(self._readers[stream], _PIECE_BYTES)
            self._relay(Printed(stream, self._files[stream].tell(), data[:room]))
            self._files[stream].write(data[:room])
        except BlockingIOError:
            return 0
        except OSError as error:
            self.offence.set_result(f"printing more than its server can keep: {error.strerror}")
            return 0
        if len(data) > room:
            self.offence.set_result(f"printing over {self._most_bytes} bytes, the worker's --output-limit")
        return len(data)

    def _close(self) -> None:
        for timer in self._resuming.values():
            timer.cancel()
        for reader in self._readers.values():
            self._loop.remove_reader(reader)
        for descriptor in (*self._readers.values(), *self.writers):
            os.close(descriptor)
