"""The contenders of `test_relay`, as FastAPI apps on one uvicorn: `proxy NAME URL PORT`.

`by-hand` is what a careful engineer would write without seqlane: it reads each event with msgspec
and writes it again. It has no outcomes, limits or redaction.
"""

import contextlib
import sys

import aiohttp
import msgspec
import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import StreamingResponse

PATH = "/v1/chat/completions"
DONE = b"data: [DONE]"


class Choice(msgspec.Struct, gc=False):
    index: int
    delta: msgspec.Raw
    finish_reason: str | None = None


class Event(msgspec.Struct, omit_defaults=True, gc=False):
    id: str
    object: str
    created: int
    model: str
    choices: list[Choice]
    usage: dict | None = None


def by_hand(url):
    decode, encode = msgspec.json.Decoder(Event).decode, msgspec.json.encode

    @contextlib.asynccontextmanager
    async def lifespan(app):
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"Content-Type": "application/json"},
        ) as app.state.session:
            yield

    def rewritten(event):
        return event if event == DONE else b"data: " + encode(decode(event[6:]))

    async def events(answer):
        unfinished = b""
        async with answer:
            async for data in answer.content.iter_any():
                *whole, unfinished = (unfinished + data).split(b"\n\n")
                if whole:
                    yield b"\n\n".join([*map(rewritten, whole), b""])

    app = FastAPI(lifespan=lifespan)

    @app.post(PATH)
    async def chat(http: Request):
        body = encode(msgspec.json.decode(await http.body()) | {"model": "model"})
        answer = await app.state.session.post(url, data=body)
        return StreamingResponse(events(answer), media_type="text/event-stream")

    return app


def with_seqlane(url):
    from seqlane.http import Endpoint
    from seqlane.starlette import EventResponse

    endpoint = Endpoint(url, model="model")

    @contextlib.asynccontextmanager
    async def lifespan(app):
        async with endpoint:
            yield

    app = FastAPI(lifespan=lifespan)

    @app.post(PATH)
    async def chat(http: Request):
        return EventResponse(endpoint.stream(await http.body()))

    return app


if __name__ == "__main__":
    name, url, port = sys.argv[1:]
    app = {"by-hand": by_hand, "seqlane": with_seqlane}[name](url)
    options = {"http": "httptools", "loop": "uvloop", "log_level": "warning"}
    uvicorn.run(app, host="127.0.0.1", port=int(port), timeout_keep_alive=600, **options)
