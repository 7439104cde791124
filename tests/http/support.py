"""Events of each dialect, and a loopback endpoint that plays them."""

import asyncio
import contextlib
import json
from dataclasses import dataclass, field

import pytest

pytest.importorskip("aiohappyeyeballs")
from seqlane import StreamError
from seqlane.http import Endpoint

PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}
ASK = {"model": "m", "stream": True}
COUNTS = {"prompt_tokens": 3, "completion_tokens": 4, "total_tokens": 7}
DONE = b"data: [DONE]\n\n"


def event(**members):
    return f"data: {json.dumps(members, ensure_ascii=False)}\n\n".encode()


def typed(kind, **members):
    return f"event: {kind}\n".encode() + event(type=kind, **members)


def delta(**members):
    return event(choices=[{"index": 0, "delta": members, "finish_reason": None}])


def finish(reason="stop", index=0, **members):
    return event(choices=[{"index": index, "delta": {}, "finish_reason": reason}], **members)


ROLE, HI = delta(role="assistant", content=""), delta(content="hi")

_PART = {"type": "output_text", "text": "", "annotations": []}
_ITEM = {"type": "message", "id": "msg_1", "role": "assistant", "content": []}
_RESPONSE = {"id": "resp_1", "object": "response", "error": None, "output": []}
_PLACE = {"item_id": "msg_1", "output_index": 0, "content_index": 0}
_MESSAGE = {"id": "msg_1", "type": "message", "role": "assistant", "content": [], "model": "m"}
_CACHED = {"input_tokens": 3, "input_tokens_details": {"cached_tokens": 2}, "output_tokens": 4}
# For each dialect: the events that say nothing yet, one that says "hi", and the rest of a reply.
REPLIES = {
    "chat": ([ROLE], HI, [finish(), event(choices=[], usage=COUNTS), DONE]),
    "responses": (
        [
            typed("response.created", response=_RESPONSE),
            typed("response.in_progress", response=_RESPONSE),
            typed("response.output_item.added", output_index=0, item=_ITEM),
            typed("response.content_part.added", **_PLACE, part=_PART),
        ],
        typed("response.output_text.delta", **_PLACE, delta="hi"),
        [typed("response.completed", response=_RESPONSE | {"usage": _CACHED})],
    ),
    "messages": (
        [
            typed(
                "message_start",
                message=_MESSAGE | {"usage": {"input_tokens": 1, "cache_read_input_tokens": 2}},
            ),
            typed("content_block_start", index=0, content_block={"type": "text", "text": ""}),
            typed("ping"),
        ],
        typed("content_block_delta", index=0, delta={"type": "text_delta", "text": "hi"}),
        [
            typed("content_block_stop", index=0),
            typed("message_delta", delta={"stop_reason": "end_turn"}, usage={"output_tokens": 4}),
            typed("message_stop"),
        ],
    ),
}


def whole(dialect):
    quiet, content, rest = REPLIES[dialect]
    return [*quiet, content, *rest]


@dataclass
class Exchange:
    """One request, as the endpoint sees it."""

    target: str
    headers: dict
    body: bytes
    writer: asyncio.StreamWriter
    closed: asyncio.Event

    def begin(self, status=200, headers=()):
        headers = {"Content-Type": "text/event-stream", **dict(headers)}
        lines = [f"HTTP/1.1 {status} X", "Transfer-Encoding: chunked"]
        lines += [f"{name}: {value}" for name, value in headers.items()]
        self.writer.write("\r\n".join([*lines, "", ""]).encode())

    def write(self, *pieces):
        """An empty piece ends the body."""
        self.writer.write(b"".join(b"%x\r\n%s\r\n" % (len(piece), piece) for piece in pieces))

    def answer(self, *pieces, status=200, headers=()):
        self.begin(status, headers)
        self.write(*filter(None, pieces), b"")

    def break_off(self, *pieces):
        self.begin()
        self.write(*filter(None, pieces))
        self.writer.close()


@dataclass
class Upstream:
    scheme: str = "http"
    address: str = ""
    exchanges: asyncio.Queue = field(default_factory=asyncio.Queue)
    connections: dict = field(default_factory=dict)

    @property
    def base_url(self):
        return f"{self.scheme}://{self.address}/v1"

    def url(self, dialect="chat"):
        return f"{self.scheme}://{self.address}{PATHS[dialect]}"

    async def request(self):
        """The next request. It is the test's to answer."""
        return await self.exchanges.get()

    async def serve(self, reader, writer):
        self.connections[writer], closed = asyncio.current_task(), asyncio.Event()
        with contextlib.suppress(asyncio.IncompleteReadError, OSError):
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1")
                start, *lines = head.strip().split("\r\n")
                headers = {k.lower(): v for k, v in (line.split(": ", 1) for line in lines)}
                body = await reader.readexactly(int(headers.get("content-length", 0)))
                self.exchanges.put_nowait(Exchange(start.split()[1], headers, body, writer, closed))
        closed.set()


@contextlib.asynccontextmanager
async def upstream(tls=None):
    endpoint = Upstream(scheme="https" if tls else "http")
    server = await asyncio.start_server(endpoint.serve, "127.0.0.1", 0, backlog=512, ssl=tls)
    endpoint.address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
    try:
        yield endpoint
    finally:
        server.close()
        for writer in endpoint.connections:
            writer.transport.abort()
        await asyncio.gather(*endpoint.connections.values())
        await server.wait_closed()


@contextlib.asynccontextmanager
async def connected(dialect="chat", tls=None, **options):
    """A server and its `Endpoint`. With `tls`, the fixture of that name, they speak HTTPS."""
    if tls is not None:
        options.setdefault("ssl", tls.client())
    async with (
        upstream(tls and tls.server()) as server,
        Endpoint(server.url(dialect), **options) as endpoint,
    ):
        yield server, endpoint


@dataclass
class Result:
    """What a reader got: the events, written out again, and how they ended."""

    events: list = field(default_factory=list)
    error: StreamError | None = None
    usage: object = None


async def read(opening):
    result, stream = Result(), None
    try:
        async with opening as stream:
            async for chunk in stream:
                name = f"event: {chunk.name}\n" if chunk.name else ""
                result.events.append(f"{name}data: {chunk.text}\n\n".encode())
    except StreamError as error:
        result.error = error
    result.usage = stream and stream.usage
    return result


async def asked(server, endpoint, body=ASK, **options):
    """The task that reads a reply, and the request that the endpoint has got for it."""
    reading = asyncio.create_task(read(endpoint.stream(body, **options)))
    return reading, await server.request()


async def relayed(*pieces, dialect="chat", body=ASK, breaks=False, **answer):
    async with connected(dialect) as (server, endpoint):
        reading, exchange = await asked(server, endpoint, body)
        exchange.break_off(*pieces) if breaks else exchange.answer(*pieces, **answer)
        return await reading
