"""Server-sent events between two aiohttp processes, on a Unix socket, with batched writes."""

import contextlib
from collections.abc import AsyncIterator

import aiohttp
import msgspec
from aiohttp import web

from .common import Question, Reader, batches, serve_for_ever, worker
from .replies import Plan

to_json = msgspec.json.Encoder().encode


async def serve(folder: str) -> None:
    parse = msgspec.json.Decoder(Question).decode

    async def reply(request: web.BaseRequest) -> web.StreamResponse:
        question = parse(await request.read())
        await (response := web.StreamResponse()).prepare(request)
        async for batch in batches(question.plan()):
            await response.write(b"".join([b"data: %b\n\n" % to_json(text) for text in batch]))
        return response

    await (runner := web.ServerRunner(web.Server(reply, access_log=None))).setup()
    await web.UnixSite(runner, f"{folder}/http", backlog=4096).start()
    await serve_for_ever()


@contextlib.asynccontextmanager
async def host(folder: str) -> AsyncIterator[Reader]:
    parse = msgspec.json.Decoder(str).decode

    async def stream(plan: Plan) -> AsyncIterator[str]:
        async with session.post("http://worker/", data=to_json(Question.of(plan))) as answer:
            unfinished = b""
            while data := await answer.content.readany():
                *events, unfinished = (unfinished + data).split(b"\n\n")
                for event in events:
                    yield parse(event.removeprefix(b"data: "))

    with worker(__name__, folder) as pid:
        async with aiohttp.ClientSession(
            connector=aiohttp.UnixConnector(f"{folder}/http", limit=0, keepalive_timeout=300),
            timeout=aiohttp.ClientTimeout(),
            cookie_jar=aiohttp.DummyCookieJar(),
            read_bufsize=1 << 20,
        ) as session:
            yield Reader.of_stream(stream, pid)
