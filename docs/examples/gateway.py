"""An OpenAI-style streaming gateway in front of a sidecar.

    pip install fastapi uvicorn
    uvicorn gateway:app --workers 2

SIDECAR is the command to run (by default the demo), and `model` is a ref: plugin/demo/fake/x.
"""

import asyncio
import contextlib
import itertools
import json
import os
import shlex
import sys
import time
from collections.abc import AsyncIterator, Iterator
from typing import Any

from fastapi import FastAPI
from fastapi.responses import JSONResponse, Response, StreamingResponse

import seqlane

PLUGIN = os.getenv("PLUGIN", "demo")
COMMAND = shlex.split(os.getenv("SIDECAR", "")) or [sys.executable, "-m", "seqlane.demo"]
HEARTBEAT_SECONDS = float(os.getenv("HEARTBEAT_SECONDS", "15"))

Json = dict[str, Any]
resolver = seqlane.Resolver()


@contextlib.asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    # Each worker process starts a sidecar of its own.
    async with seqlane.Sidecar(PLUGIN, COMMAND) as sidecar:
        resolver.add(sidecar)
        yield
        await sidecar.drain(10)


app = FastAPI(lifespan=lifespan)


@app.post("/v1/chat/completions")
async def chat_completions(body: Json) -> Response:
    if not body.get("stream"):
        return refusal(400, "this gateway only streams: set stream to true")
    try:
        provider = resolver.resolve(body["model"], effort=body.get("reasoning_effort"))
        stream = await provider.stream(to_request(body))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        return refusal(400, f"invalid request: {error!r}")
    except seqlane.UnknownProviderError as error:
        return refusal(404, str(error))
    except seqlane.SeqlaneError as error:
        return refusal(502, str(error))
    return StreamingResponse(events(stream, provider.ref), media_type="text/event-stream")


def refusal(status: int, message: str) -> Response:
    return JSONResponse({"error": {"message": message}}, status)


def to_request(body: Json) -> seqlane.Request:
    messages = [
        seqlane.Message(
            turn["role"],
            turn.get("content") or "",
            tool_call_id=turn.get("tool_call_id", ""),
            tool_calls=[
                seqlane.ToolCall(call["id"], **call["function"])
                for call in turn.get("tool_calls", ())
            ],
        )
        for turn in body["messages"]
    ]
    functions = [tool["function"] for tool in body.get("tools", ())]
    return seqlane.Request(
        messages,
        tools=[
            seqlane.Tool(each["name"], each.get("description", ""), each.get("parameters", {}))
            for each in functions
        ],
        temperature=body.get("temperature"),
        max_tokens=body.get("max_tokens") or 0,
    )


async def events(stream: seqlane.Stream, model: str) -> AsyncIterator[str]:
    head = {
        "id": stream.id,
        "object": "chat.completion.chunk",
        "created": int(time.time()),
        "model": model,
    }
    batches, tool_indexes = stream.batches(), itertools.count()
    # When the client disconnects, leaving this block cancels the sidecar's stream.
    async with stream:
        while True:
            try:
                batch = await asyncio.wait_for(anext(batches), HEARTBEAT_SECONDS)
            except TimeoutError:  # A read that times out loses nothing.
                yield ": heartbeat\n\n"
            except seqlane.StreamError as error:
                yield event({"error": {"message": str(error), "code": error.reason}})
                return
            except StopAsyncIteration:
                break
            else:
                deltas = filter(None, (to_delta(chunk, tool_indexes) for chunk in batch))
                yield "".join(event(head | {"choices": [{"index": 0, "delta": d}]}) for d in deltas)
    yield event(head | ending(stream.usage)) + "data: [DONE]\n\n"


def to_delta(chunk: seqlane.Chunk, tool_indexes: Iterator[int]) -> Json | None:
    match chunk:
        case seqlane.Chunk("text", text):
            return {"content": text}
        case seqlane.Chunk("reasoning", text):
            return {"reasoning_content": text}
        case seqlane.Chunk("tool_call", tool_call=seqlane.ToolCall(id, name, arguments)):
            call = {
                "id": id,
                "type": "function",
                "function": {"name": name, "arguments": arguments},
            }
            return {"tool_calls": [call | {"index": next(tool_indexes)}]}
    return None


def ending(usage: seqlane.Usage | None) -> Json:
    choice = {"index": 0, "delta": {}, "finish_reason": (usage and usage.finish_reason) or "stop"}
    counts = ("prompt_tokens", "completion_tokens", "total_tokens")
    return {"choices": [choice], "usage": usage and {name: getattr(usage, name) for name in counts}}


def event(data: Json) -> str:
    return f"data: {json.dumps(data)}\n\n"
