"""An OpenAI-compatible gateway in front of a pool of sidecars.

    pip install fastapi uvicorn
    uvicorn gateway:app --app-dir docs/examples --timeout-graceful-shutdown 8

SIDECAR is the command to run (by default the demo), and PLUGIN its plugin id. A request's `model`
is a ref, such as plugin/demo/fake/x. Leave TLS, keys and limits on bodies to a proxy in front.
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

import anyio
from fastapi import FastAPI, Request
from fastapi.responses import Response, StreamingResponse
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

import seqlane
from seqlane.openai import completion, error_response, events, to_request

PLUGIN = os.getenv("PLUGIN", "demo")
COMMAND = shlex.split(os.getenv("SIDECAR", "")) or [sys.executable, "-m", "seqlane.demo"]
POOL_SIZE = int(os.getenv("POOL_SIZE", "1"))  # For each of uvicorn's workers.
HEARTBEAT_SECONDS = float(os.getenv("HEARTBEAT_SECONDS", "15"))
GRACE_SECONDS = float(os.getenv("GRACE_SECONDS", "5"))
LIMITS = seqlane.Limits(read_ahead_bytes=1 << 20)  # A slow client slows its own stream.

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
    """uvicorn waits for every open reply. Closing the pool ends each with an error."""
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
    return json_response({"object": "list", "data": data})


@app.post("/v1/chat/completions")
async def chat_completions(http: Request) -> Response:
    async def cancel_when_the_client_leaves() -> None:
        await http.receive()
        tasks.cancel_scope.cancel()

    response = Response(status_code=499)  # For the access log, if the client leaves.
    try:
        text = await http.body()
    except ClientDisconnect:
        return response
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(cancel_when_the_client_leaves)
        try:
            response = await answer(json.loads(text))
        except (seqlane.SeqlaneError, ValueError, RecursionError) as error:
            status, headers, body = error_response(error)
            response = json_response(body, status, headers)
        tasks.cancel_scope.cancel()
    return response


async def answer(body: dict) -> Response:
    request = to_request(body)
    provider = resolver.resolve(body.get("model") or "", effort=body.get("reasoning_effort"))
    # With retries, the open waits for the first chunk, so a failure can still choose the status.
    stream = await provider.stream(request, retries=2)
    if not body.get("stream"):
        async with stream:
            return json_response(completion(await stream.collect(), model=provider.ref))
    usage = bool((body.get("stream_options") or {}).get("include_usage"))
    return EventResponse(
        events(stream, model=provider.ref, include_usage=usage, heartbeat=HEARTBEAT_SECONDS),
        headers={"Cache-Control": "no-cache", "X-Accel-Buffering": "no"},
    )


class EventResponse(StreamingResponse):
    media_type = "text/event-stream"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Starlette leaves an unfinished body to the garbage collector, and the model would run on.
        async with contextlib.aclosing(self.body_iterator):
            await super().__call__(scope, receive, send)


def json_response(body: dict, status: int = 200, headers: dict | None = None) -> Response:
    return Response(json.dumps(body), status, headers, "application/json")
