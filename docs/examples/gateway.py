"""An OpenAI-compatible gateway in front of a pool of sidecars.

    pip install fastapi uvicorn
    uvicorn gateway:app --app-dir docs/examples --timeout-graceful-shutdown 8

SIDECAR is the command to run (by default the demo), and PLUGIN its plugin id. A request's `model`
is a ref, such as plugin/demo/fake/x. Leave TLS and keys to a proxy in front.
"""

import asyncio
import contextlib
import json
import logging
import os
import shlex
import signal
import sys
from collections.abc import AsyncIterator
from functools import partial

from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse, Response
from starlette.requests import ClientDisconnect

import seqlane
from seqlane.openai import completion, error_response, events, to_request
from seqlane.starlette import EventResponse

PLUGIN = os.getenv("PLUGIN", "demo")
COMMAND = shlex.split(os.getenv("SIDECAR", "")) or [sys.executable, "-m", "seqlane.demo"]
POOL_SIZE = int(os.getenv("POOL_SIZE", "1"))  # For each of uvicorn's workers.
HEARTBEAT_SECONDS = float(os.getenv("HEARTBEAT_SECONDS", "15"))
GRACE_SECONDS = float(os.getenv("GRACE_SECONDS", "5"))
LIMITS = seqlane.Limits(
    idle_timeout=float(os.getenv("IDLE_SECONDS", "300")), read_ahead_bytes=1 << 20
)

# WARNING tells why a sidecar was lost.
logging.basicConfig(level=os.getenv("LOG_LEVEL", "ERROR"))
resolver = seqlane.Resolver()


@contextlib.asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with seqlane.Pool(
        lambda: seqlane.Sidecar(PLUGIN, COMMAND, limits=LIMITS), size=POOL_SIZE
    ) as pool:
        resolver.add(pool)
        closer = asyncio.create_task(close_after_sigterm(pool))
        yield
        closer.cancel()


async def close_after_sigterm(pool: seqlane.Pool) -> None:
    """Ends the open replies with an error a while after SIGTERM, as uvicorn waits for them all."""
    loop, stopping = asyncio.get_running_loop(), asyncio.Event()

    def on_sigterm(*arguments: object) -> None:
        loop.call_soon_threadsafe(stopping.set)
        stop_server(*arguments)

    if callable(stop_server := signal.getsignal(signal.SIGTERM)):
        signal.signal(signal.SIGTERM, on_sigterm)
    await stopping.wait()
    await asyncio.sleep(GRACE_SECONDS)
    await pool.aclose()


app = FastAPI(lifespan=lifespan)


@app.get("/v1/models")
async def models() -> Response:
    listed = {"object": "model", "created": 0, "owned_by": PLUGIN}
    data = [{"id": each.ref} | listed for each in await resolver.catalog()]
    return JSONResponse({"object": "list", "data": data})


@app.post("/v1/chat/completions")
async def chat_completions(http: Request) -> Response:
    # Any web page can make a browser post plain text to this address, but not JSON.
    if not http.headers.get("content-type", "").lower().startswith("application/json"):
        raise HTTPException(415, "the body must be application/json")
    try:
        text = bytearray()
        async for piece in http.stream():
            text += piece
            if len(text) > 2 * LIMITS.max_frame_bytes:  # Clients escape more than a frame does.
                raise seqlane.ProviderFailedError("the request is too large", status=413)
        return answer(json.loads(text, parse_constant=refuse_constant))
    except ClientDisconnect:
        return Response(status_code=499)
    except (seqlane.SeqlaneError, ValueError, RecursionError) as error:
        status, headers, body = error_response(error)
        return JSONResponse(body, status, headers)


def refuse_constant(word: str) -> None:
    raise seqlane.BadRequestError(f"the body is not valid JSON: {word} is no number")


def answer(body: dict) -> Response:
    request, replies = to_request(body), []
    provider = resolver.resolve(body.get("model") or "", effort=body.get("reasoning_effort"))

    async def opened() -> seqlane.Stream:
        """The stream at its first chunk. All attempts share one wait for that."""
        try:
            async with asyncio.timeout(LIMITS.idle_timeout):
                stream = await provider.stream(request, retries=2)
        except TimeoutError:
            raise seqlane.StreamInterruptedError(reason="idle") from None
        if not body.get("stream"):
            async with stream:
                replies.append(await stream.collect())
        return stream

    async def whole(_: seqlane.Stream) -> AsyncIterator[bytes]:
        yield json.dumps(completion(replies[0], model=provider.ref)).encode()

    if not body.get("stream"):
        return EventResponse(opened(), encode=whole, headers={"Content-Type": "application/json"})
    usage = bool((body.get("stream_options") or {}).get("include_usage"))
    encode = partial(events, model=provider.ref, include_usage=usage, heartbeat=HEARTBEAT_SECONDS)
    # As an `Opening`, it gets heartbeats while the model is slow to start.
    return EventResponse(seqlane.Opening(opened()), encode=encode)
