"""Event streams, and a loopback endpoint that plays them."""

import asyncio
import contextlib
import json
import re
from dataclasses import dataclass, field

from seqlane import Chunk, Reply, StreamError
from seqlane.openai._deltas import DeltaReader

DONE = b"data: [DONE]\n\n"
COUNTS = {"prompt_tokens": 3, "completion_tokens": 4, "total_tokens": 7}


def event(**members):
    return f"data: {json.dumps(members, ensure_ascii=False)}\n\n".encode()


def delta(**members):
    return event(choices=[{"index": 0, "delta": members, "finish_reason": None}])


def finish(reason="stop", **members):
    return event(choices=[{"index": 0, "delta": {}, "finish_reason": reason}], **members)


def parsed(*pieces, limit=1 << 20, for_a_client=False):
    """The chunks that the events of a whole reply are translated to, and the error, if any."""
    reader, items, failure = DeltaReader(limit, for_a_client=for_a_client), [], None
    try:
        items.extend(reader.read([Chunk("event", data) for data in data_of(b"".join(pieces))]))
        items.extend(reader.finish(None))
    except StreamError as error:
        failure = error
    return [Chunk("text", item) if isinstance(item, str) else item for item in items], failure


def data_of(body):
    return [data.decode() for data in re.findall(rb"^data: (.*)", body, re.MULTILINE)]


def reply_to(*pieces):
    chunks, error = parsed(*pieces)
    assert error is None
    return Reply.from_chunks(chunks)


@dataclass
class Exchange:
    """One request, as the endpoint sees it."""

    target: str
    headers: dict
    body: dict
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    def begin(self, status=200, headers=()):
        headers = {"Content-Type": "text/event-stream", **dict(headers)}
        lines = [f"HTTP/1.1 {status} X", "Transfer-Encoding: chunked"]
        lines += [f"{name}: {value}" for name, value in headers.items()]
        self.writer.write("\r\n".join([*lines, "", ""]).encode())

    def write(self, *pieces):
        """An empty piece ends the body."""
        self.writer.write(b"".join(b"%x\r\n%s\r\n" % (len(piece), piece) for piece in pieces))

    def answer(self, *pieces, status=200, headers=()):
        self.begin(status, {"Connection": "close", **dict(headers)})
        self.write(*filter(None, pieces), b"")

    async def closed(self):
        with contextlib.suppress(ConnectionError):
            await self.reader.read()


@dataclass
class Upstream:
    address: str = ""
    exchanges: asyncio.Queue = field(default_factory=asyncio.Queue)
    connections: set = field(default_factory=set)

    @property
    def url(self):
        return f"http://{self.address}/v1"

    async def request(self):
        """The next request. It is the test's to answer."""
        reader, writer, head = await self.exchanges.get()
        start, *lines = head.decode().strip().split("\r\n")
        headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
        body = json.loads(await reader.readexactly(int(headers.get("content-length", 0))) or "{}")
        return Exchange(start.split()[1], headers, body, reader, writer)

    async def accept(self, reader, writer):
        """Wait for a request on this connection."""
        self.connections.add(writer)
        self.exchanges.put_nowait((reader, writer, await reader.readuntil(b"\r\n\r\n")))


@contextlib.asynccontextmanager
async def upstream(tls=None):
    endpoint = Upstream()
    server = await asyncio.start_server(endpoint.accept, "127.0.0.1", 0, backlog=512, ssl=tls)
    endpoint.address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
    try:
        yield endpoint
    finally:
        server.close()
        for writer in endpoint.connections:
            writer.transport.abort()
        await server.wait_closed()
