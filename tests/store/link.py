"""A slow network between a store and its Redis, on loopback."""

import asyncio
import contextlib
import math

from .server import LOOPBACK


class SlowLink:
    """A proxy whose connections share `bytes_a_second` each way. Each call waits for `delay`."""

    def __init__(self, server, bytes_a_second=math.inf, delay=0.0):
        self.server, self.bytes_a_second, self.delay = server, bytes_a_second, delay
        self._tasks = set()
        self._up, self._down = asyncio.Lock(), asyncio.Lock()

    async def __aenter__(self):
        self._listener = await asyncio.start_server(self._serve, LOOPBACK, 0)
        self.url = f"redis://{LOOPBACK}:{self._listener.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *exc_info):
        self._listener.close()
        await asyncio.gather(*self._tasks)

    async def _serve(self, reader, writer):
        """A connection stays with the server that the link led to when it was made."""
        self._tasks.add(asyncio.current_task())
        with contextlib.closing(writer):
            answers, requests = await asyncio.open_connection(LOOPBACK, self.server.port)
            await asyncio.gather(
                self._pass_on(reader, requests, self._up),
                self._pass_on(answers, writer, self._down),
            )

    async def _pass_on(self, reader, writer, wire):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(32 << 10):
                async with wire:
                    await asyncio.sleep(len(data) / self.bytes_a_second)
                await asyncio.sleep(self.delay if wire is self._up else 0)
                writer.write(data)
