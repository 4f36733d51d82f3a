"""A TCP proxy on loopback that can delay, cut or silence its connections, or end TLS.

Given several URLs, it is a balancer: each connection goes to any one of them.
"""

import asyncio
import contextlib
import random
import threading


class Proxy:
    def __init__(self, url, delay_s=0.0, tls=None):
        scheme, self.delay_s = url.partition("://")[0], delay_s
        self._ports = [int(each.rpartition(":")[2]) for each in url.split(",")]
        # Bytes from clients, and the counts at which to cut every connection.
        self.sent, self.cut_at, self.cuts = 0, [], 0
        self.refusing = self.dropping_answers = False
        self._writers, self._silenced = set(), set()
        self._loop = asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=tls))
        self.url = f"{'grpcs' if tls else scheme}://localhost:{self._server.sockets[0].getsockname()[1]}"
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def cut(self):
        self._loop.call_soon_threadsafe(self._cut)

    def silence(self):
        """Keep today's connections open and pass nothing on, as after a laptop has changed networks."""
        self._loop.call_soon_threadsafe(lambda: self._silenced.update(self._writers))

    def __enter__(self):
        return self

    def __exit__(self, *error):
        async def stop():
            self._server.close()
            self._cut()
            await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)

        self.refusing = True
        asyncio.run_coroutine_threadsafe(stop(), self._loop).result(30)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _cut(self):
        self.cuts += 1
        for writer in self._writers:
            writer.transport.abort()

    async def _serve(self, from_client, to_client):
        ends = {to_client}
        with contextlib.suppress(OSError):
            from_server, to_server = await asyncio.open_connection("127.0.0.1", random.choice(self._ports))
            ends.add(to_server)
            self._writers |= ends
            if not self.refusing:
                await asyncio.gather(
                    self._pass_on(from_client, to_server, True), self._pass_on(from_server, to_client, False)
                )
        self._writers -= ends
        for writer in ends:
            writer.transport.abort()

    async def _pass_on(self, reader, writer, upwards):
        with contextlib.suppress(OSError):
            while (data := await reader.read(1 << 18)) and not writer.is_closing():
                await asyncio.sleep(self.delay_s)
                self.sent += len(data) * upwards
                if self.cut_at and self.sent >= self.cut_at[0]:
                    del self.cut_at[0]
                    self._cut()
                elif writer not in self._silenced and (upwards or not self.dropping_answers):
                    writer.write(data)
                    await writer.drain()
        if writer not in self._silenced:
            writer.close()
