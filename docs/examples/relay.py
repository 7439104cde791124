"""A gateway for OpenAI's and Anthropic's clients: `uvicorn relay:app`.

UPSTREAMS lists base URLs in order of preference. The key of the first is in KEY_1, and so on.
"""

import contextlib
import os

from fastapi import FastAPI, HTTPException, Request, Response
from starlette.requests import ClientDisconnect

from seqlane import Fallback
from seqlane.http import Endpoint
from seqlane.starlette import EventResponse

URLS = os.environ["UPSTREAMS"].split()
UPSTREAMS = [(url.rstrip("/"), os.getenv(f"KEY_{n}")) for n, url in enumerate(URLS, 1)]
MAX_BODY_BYTES = 32 << 20
PASSED_HEADERS = ("anthropic-version", "anthropic-beta")
fallbacks = {}


@contextlib.asynccontextmanager
async def lifespan(app):
    async with contextlib.AsyncExitStack() as stack:
        for path in ("chat/completions", "responses", "messages"):
            endpoints = [Endpoint(f"{url}/{path}", api_key=key) for url, key in UPSTREAMS]
            fallbacks[path] = Fallback([await stack.enter_async_context(e) for e in endpoints])
        yield


app = FastAPI(lifespan=lifespan)
app.add_exception_handler(ClientDisconnect, lambda *_: Response(status_code=499))


@app.post("/v1/{path:path}")
async def relay(path: str, http: Request):
    if path not in fallbacks:
        raise HTTPException(404)
    # A page of any site can make a browser post the other types here.
    if http.headers.get("content-type", "").split(";")[0].strip().lower() != "application/json":
        raise HTTPException(415, "the body must be application/json")
    body = bytearray()
    async for piece in http.stream():
        body += piece
        if len(body) > MAX_BODY_BYTES:
            raise HTTPException(413, f"the body is over {MAX_BODY_BYTES} bytes")
    passed = (name for name in PASSED_HEADERS if name in http.headers)
    headers = {name: ",".join(http.headers.getlist(name)) for name in passed}
    return EventResponse(fallbacks[path].stream(body, headers=headers))
