"""Replies with every member that the SDKs and frameworks read, and a server that plays scripts."""

import asyncio
import contextlib
import json
import socket
import struct

import pytest

pytest.importorskip("httpx2")
from seqlane import StreamError

from ..http.support import DONE, event, typed, upstream

JSON = {"Content-Type": "application/json"}

_CHAT = {"id": "chat_1", "created": 1, "model": "m"}
_CHAT_USAGE = {"prompt_tokens": 3, "completion_tokens": 4, "total_tokens": 7}
_PART = {"type": "output_text", "text": "Hello there", "annotations": []}
_ITEM = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
_PLACE = {"item_id": "msg_1", "output_index": 0, "content_index": 0}
_RESPONSE = {"id": "resp_1", "object": "response", "created_at": 1, "model": "m", "output": []}
_MESSAGE = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "content": []}
_MESSAGE |= {"usage": {"input_tokens": 3, "output_tokens": 4}}
_MESSAGE_TEXT = {"role": "assistant", "content": "Hello there"}

ANSWERS = {
    "chat": _CHAT
    | {"object": "chat.completion", "usage": _CHAT_USAGE}
    | {"choices": [{"index": 0, "message": _MESSAGE_TEXT, "finish_reason": "stop"}]},
    "responses": _RESPONSE | {"status": "completed", "output": [_ITEM | {"content": [_PART]}]},
    "messages": _MESSAGE
    | {"content": [{"type": "text", "text": "Hello there"}], "stop_reason": "end_turn"},
}


def _chat(reason=None, **delta):
    choice = {"index": 0, "delta": delta, "finish_reason": reason}
    return event(**_CHAT, object="chat.completion.chunk", choices=[choice])


def _responses(text):
    return typed("response.output_text.delta", **_PLACE, delta=text, logprobs=[])


def _messages(text):
    return typed("content_block_delta", index=0, delta={"type": "text_delta", "text": text})


# For each dialect: the events that say nothing yet, the one that says "Hello", and the rest.
EVENTS = {
    "chat": (
        _chat(role="assistant", content=""),
        _chat(content="Hello"),
        _chat(content=" there") + _chat("stop") + DONE,
    ),
    "responses": (
        typed("response.created", response=_RESPONSE | {"status": "in_progress"})
        + typed("response.output_item.added", output_index=0, item=_ITEM | {"content": []})
        + typed("response.content_part.added", **_PLACE, part=_PART | {"text": ""}),
        _responses("Hello"),
        _responses(" there") + typed("response.completed", response=ANSWERS["responses"]),
    ),
    "messages": (
        typed("message_start", message=_MESSAGE)
        + typed("content_block_start", index=0, content_block={"type": "text", "text": ""}),
        _messages("Hello"),
        _messages(" there")
        + typed("content_block_stop", index=0)
        + typed("message_delta", delta={"stop_reason": "end_turn"}, usage={"output_tokens": 4})
        + typed("message_stop"),
    ),
}

_ERROR = {"type": "server_error", "code": "server_error", "message": "The model fell over"}
ERROR_EVENTS = {
    "chat": event(error=_ERROR),
    "responses": typed(
        "response.failed", response=_RESPONSE | {"status": "failed", "error": _ERROR}
    ),
    "messages": typed("error", error=_ERROR | {"type": "overloaded_error"}),
}


def dialect_of(exchange):
    return exchange.target.partition("?")[0].rpartition("/")[2].replace("completions", "chat")


def _send(exchange, choose):
    """Begin a 200 with `choose(quiet, hello, rest)`. A whole answer has its halves for those."""
    dialect = dialect_of(exchange)
    if json.loads(exchange.body).get("stream"):
        exchange.begin()
        parts = EVENTS[dialect]
    else:
        exchange.begin(headers=JSON)
        answer = json.dumps(ANSWERS[dialect]).encode()
        parts = b"", *answer.partition(b" there")[:1], answer[answer.index(b" there") :]
    exchange.write(*filter(None, choose(*parts)))


def answering(*pieces, **options):
    return lambda exchange: exchange.answer(*pieces, **options)


def whole(exchange):
    _send(exchange, lambda *parts: parts)
    exchange.write(b"")


def half(exchange):
    _send(exchange, lambda quiet, hello, rest: [quiet, hello])


def cut(exchange):
    """The body ends early but in good order, as it does behind a proxy whose server has died."""
    half(exchange)
    exchange.write(b"")


def reset(exchange):
    half(exchange)
    no_linger = struct.pack("ii", 1, 0)
    sock = exchange.writer.get_extra_info("socket")
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)
    exchange.writer.transport.abort()


def fails(exchange, *, has_content=True):
    dialect = dialect_of(exchange)
    quiet, hello, _ = EVENTS[dialect]
    if json.loads(exchange.body).get("stream"):
        exchange.answer(quiet, hello * has_content, ERROR_EVENTS[dialect])
    else:
        exchange.answer(json.dumps({"error": _ERROR}).encode(), headers=JSON)


def fails_at_once(exchange):
    fails(exchange, has_content=False)


def rate_limited(exchange):
    body = json.dumps({"error": {"type": "rate_limit_error", "message": "Slow down"}}).encode()
    exchange.answer(body, status=429, headers=JSON | {"retry-after-ms": "1"})


@contextlib.asynccontextmanager
async def playing(*scripts):
    """A server that answers with each script in turn, and then stays silent.

    Its `seen` has the requests.
    """

    async def play():
        remaining = iter(scripts)
        while True:
            server.seen.append(exchange := await server.request())
            next(remaining, id)(exchange)

    async with upstream() as server:
        server.seen, task = [], asyncio.create_task(play())
        try:
            yield server
        finally:
            task.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await task


def causes(error):
    """The error, and each one that it was raised from."""
    return [error, *causes(error.__cause__)] if error else []


def stream_error_in(error):
    [found] = (each for each in causes(error) if isinstance(each, StreamError))
    return found
