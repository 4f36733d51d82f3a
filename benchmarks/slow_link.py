"""A relay on loopback that delays whatever passes through it."""

import asyncio
import contextlib
import multiprocessing
from collections.abc import Iterator
from multiprocessing.connection import Connection


@contextlib.contextmanager
def delayed(url: str, round_trip_s: float) -> Iterator[str]:
    """Yield another URL for a tracker on loopback."""
    spawn = multiprocessing.get_context("spawn")
    ours, theirs = spawn.Pipe()
    relay = spawn.Process(target=_host, args=(int(url.rpartition(":")[2]), round_trip_s / 2, theirs), daemon=True)
    relay.start()
    try:
        yield f"{url.rpartition(':')[0]}:{ours.recv()}"
    finally:
        relay.kill()
        relay.join()


def _host(port: int, delay_s: float, parent: Connection) -> None:
    async def pass_on(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        loop = asyncio.get_running_loop()
        while data := await source.read(1 << 16):
            loop.call_later(delay_s, sink.write, data)
        loop.call_later(delay_s, sink.close)

    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(pass_on(reader, far_writer), pass_on(far_reader, writer), return_exceptions=True)

    async def serve() -> None:
        server = await asyncio.start_server(relay, "127.0.0.1", 0)
        parent.send(server.sockets[0].getsockname()[1])
        await server.serve_forever()

    asyncio.run(serve())
