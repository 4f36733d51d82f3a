"""Runs the render worker. It is a process, since a thread would take the GIL and memory from the tracker."""

import asyncio
import contextlib
import pickle
import struct
import sys
from typing import TYPE_CHECKING, NamedTuple

from grpc import StatusCode

from kernelfarm.model.errors import UsageError
from kernelfarm_tracker.refusal import RefusalError

if TYPE_CHECKING:  # the worker imports this module, and needs nothing of the store
    from kernelfarm_tracker.dashboard.stored_records import StoredRecords

LENGTH = struct.Struct("<Q")
MOST_WAITING = 16
REQUEST_TIMEOUT_S = 120.0
# After this long with no request, the process is stopped to free its memory.
IDLE_S = 120.0
_WORKER = "kernelfarm_tracker.dashboard.render_worker"


class Subject(NamedTuple):
    """What a report is of."""

    id: str
    is_study: bool


class Question(NamedTuple):
    """The worker's call of a method of StoredRecords."""

    name: str
    arguments: tuple[object, ...]


class Renderer:
    """Calls the RenderWorker's methods by name, for one request at a time."""

    def __init__(self, records: "StoredRecords") -> None:
        self._records = records
        self._process: asyncio.subprocess.Process | None = None
        self._lock, self._waiting = asyncio.Lock(), 0
        self._idle_timer: asyncio.Task[None] | None = None

    async def render(self, method: str, *arguments: object) -> bytes:
        if self._waiting >= MOST_WAITING:
            raise RefusalError(StatusCode.UNAVAILABLE, "too many reports are being made. `kfarm report` makes its own.")
        self._waiting += 1
        try:
            async with self._lock, asyncio.timeout(REQUEST_TIMEOUT_S):
                answer = await self._converse(method, arguments)
        except TimeoutError:
            raise RefusalError(StatusCode.UNAVAILABLE, "that took too long. Use `kfarm report`.") from None
        except (ConnectionError, asyncio.IncompleteReadError):
            raise RefusalError(StatusCode.UNAVAILABLE, "the process that makes reports ended.") from None
        finally:
            self._waiting -= 1
            self._restart_idle_timer()
        if isinstance(answer, UsageError):
            raise answer
        return answer

    async def _converse(self, method: str, arguments: tuple[object, ...]) -> bytes | UsageError:
        if not self._process or self._process.returncode is not None:
            command, pipe = (sys.executable, "-P", "-m", _WORKER), asyncio.subprocess.PIPE
            self._process = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, process_group=0)
        outgoing, incoming = self._process.stdin, self._process.stdout
        assert outgoing
        assert incoming

        async def send(message: object) -> None:
            outgoing.write(pickle.dumps(message))
            await outgoing.drain()

        try:
            await send((method, arguments))
            while True:
                (length,) = LENGTH.unpack(await incoming.readexactly(LENGTH.size))
                message: bytes | UsageError | Question = pickle.loads(await incoming.readexactly(length))
                if not isinstance(message, Question):
                    return message
                async for part in getattr(self._records, message.name)(*message.arguments):
                    await send(part)
                await send(None)
        except BaseException:  # kill the process, or the rest of this exchange would go to the next request
            await self._stop()
            raise

    async def close(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
        await self._stop()

    def _restart_idle_timer(self) -> None:
        async def retire() -> None:
            await asyncio.sleep(IDLE_S)
            async with self._lock:
                await self._stop()

        if self._idle_timer:
            self._idle_timer.cancel()
        self._idle_timer = asyncio.create_task(retire())

    async def _stop(self) -> None:
        process, self._process = self._process, None
        if process:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.communicate()  # wait() could block on an unread answer in the pipe
