"""Server-sent events between two aiohttp processes, on a Unix socket, with batched writes."""

import contextlib
from collections.abc import AsyncIterator

import aiohttp
import msgspec
from aiohttp import web

from .model import Question, Read, batches, reading, ready_for_ever, worker

to_json = msgspec.json.Encoder().encode


async def serve(folder: str) -> None:
    parse = msgspec.json.Decoder(Question).decode

    async def reply(request: web.BaseRequest) -> web.StreamResponse:
        question = parse(await request.read())
        await (response := web.StreamResponse()).prepare(request)
        async for batch in batches(question.load, question.count):
            await response.write(b"".join([b"data: %b\n\n" % to_json(text) for text in batch]))
        return response

    await (runner := web.ServerRunner(web.Server(reply, access_log=None))).setup()
    await web.UnixSite(runner, f"{folder}/http", backlog=4096).start()
    await ready_for_ever()


@contextlib.asynccontextmanager
async def host(folder: str) -> AsyncIterator[tuple[int, Read]]:
    parse = msgspec.json.Decoder(str).decode

    async def stream(load: str, count: int) -> AsyncIterator[str]:
        async with session.post("http://worker/", data=to_json(Question.of(load, count))) as answer:
            unfinished = b""
            while data := await answer.content.readany():
                *events, unfinished = (unfinished + data).split(b"\n\n")
                texts = [parse(event[len("data: ") :]) for event in events]
                for text in ["".join(texts)] if load == "merged" else texts:
                    yield text

    with worker("event_stream", folder) as pid:
        async with aiohttp.ClientSession(
            connector=aiohttp.UnixConnector(f"{folder}/http", limit=0, keepalive_timeout=300),
            timeout=aiohttp.ClientTimeout(),
            cookie_jar=aiohttp.DummyCookieJar(),
            read_bufsize=1 << 20,
        ) as session:
            yield pid, reading(stream)
