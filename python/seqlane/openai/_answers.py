"""A reply as a chat completion: streamed as server-sent events, or in one body."""

import asyncio
import secrets
import time
from collections.abc import AsyncGenerator, Coroutine
from typing import Any

from .._core import Chunk, dumps
from .._dialects.refusals import error_response
from .._streams.stream import Stream
from .._values import ChunkType, Reply, Usage
from .._values.checks import check_number, check_str, check_type
from .._values.errors import StreamError
from .._wire.protocol import Json
from ._calls import write_call
from ._content import signed_detail
from ._finish_reasons import write_finish_reason
from ._usage import write_usage

_HEARTBEAT = b": heartbeat\n\n"
_LINE_BREAKS = [(each.encode(), b"\\u%04x" % ord(each)) for each in "\x85\u2028\u2029"]


def completion(reply: Reply, *, model: str) -> Json:
    """The body of an answer that is not streamed."""
    check_type("reply", reply, Reply)
    message: Json = {"role": "assistant", "content": reply.text}
    if reply.reasoning:
        message["reasoning_content"] = reply.reasoning
    if reply.signature:
        message["reasoning_details"] = [signed_detail(reply.reasoning, reply.signature)]
    if reply.tool_calls:
        message["content"] = reply.text or None
        message["tool_calls"] = [write_call(call) for call in reply.tool_calls]
    reason = write_finish_reason(reply.finish_reason, has_calls=bool(reply.tool_calls))
    body = _head(f"chatcmpl-{secrets.token_hex(12)}", "chat.completion", model)
    body["choices"] = [{"index": 0, "message": message, "finish_reason": reason}]
    if reply.usage:
        body["usage"] = write_usage(reply.usage)
    return body


def events(
    stream: Stream, *, model: str, include_usage: bool = False, heartbeat: float | None = 15.0
) -> AsyncGenerator[bytes, None]:
    """The stream as server-sent events, with a comment after each `heartbeat` seconds of silence.

    A failure becomes an error event. Closing the result cancels the stream, started or not.
    """
    check_type("stream", stream, Stream)
    if heartbeat is not None and not check_number("heartbeat", heartbeat):
        raise ValueError("heartbeat must be above zero")
    return _Events(stream, _read(stream, _EventWriter(stream.id, model, include_usage), heartbeat))


class _Events(AsyncGenerator[bytes, None]):
    """A bare generator would run no clean-up until it had started."""

    def __init__(self, stream: Stream, pieces: AsyncGenerator[bytes]) -> None:
        self._stream = stream
        self._pieces = pieces

    def __anext__(self) -> Coroutine[Any, Any, bytes]:
        return self._pieces.__anext__()

    def asend(self, value: None) -> Coroutine[Any, Any, bytes]:
        return self._pieces.asend(value)

    def athrow(self, *exception: Any) -> Coroutine[Any, Any, bytes]:
        self._stream.cancel()
        return self._pieces.athrow(*exception)

    async def aclose(self) -> None:
        self._stream.cancel()
        await self._pieces.aclose()


class _EventWriter:
    def __init__(self, stream_id: str, model: str, include_usage: bool) -> None:
        self._head = _head(stream_id, "chat.completion.chunk", model)
        self._include_usage = include_usage
        self._calls = 0
        self._signatures = 0
        # Text is most of a reply, and all but the text is the same in each of its events.
        self._before_text, _, self._after_text = self._delta({"content": ""}).rpartition(b'""')

    def opening(self) -> bytes:
        return self._delta({"role": "assistant", "content": ""})

    def chunk(self, chunk: Chunk) -> bytes:
        if chunk.type is ChunkType.TEXT and chunk.text:
            return self._before_text + _dumps_line(chunk.text) + self._after_text
        delta: Json = {}
        if chunk.type is ChunkType.REASONING and chunk.text:
            delta["reasoning_content"] = chunk.text
        # Clients join the strings of items that share an index, so each gets its own.
        if chunk.signature:
            detail = signed_detail("", chunk.signature)
            delta["reasoning_details"] = [{"index": self._signatures} | detail]
            self._signatures += 1
        if chunk.type is ChunkType.TOOL_CALL and chunk.tool_call:
            delta["tool_calls"] = [{"index": self._calls} | write_call(chunk.tool_call)]
            self._calls += 1
        return self._delta(delta) if delta else b""

    def ending(self, usage: Usage | None) -> bytes:
        said = usage.finish_reason if usage else ""
        ending = self._delta({}, write_finish_reason(said, has_calls=self._calls > 0))
        if usage and self._include_usage:
            ending += _event(self._head | {"choices": [], "usage": write_usage(usage)})
        return ending + b"data: [DONE]\n\n"

    def _delta(self, delta: Json, finish_reason: str | None = None) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return _event(self._head | {"choices": [choice]})


async def _read(
    stream: Stream, writer: _EventWriter, heartbeat: float | None
) -> AsyncGenerator[bytes]:
    batches = stream.batches()
    async with stream:
        piece = writer.opening()
        while True:
            yield piece
            try:
                # Chunks that make no event, such as a call's progress, must not delay a heartbeat.
                async with asyncio.timeout(heartbeat):
                    while not (piece := b"".join(map(writer.chunk, await anext(batches)))):
                        pass
            except TimeoutError:
                piece = _HEARTBEAT
            except StopAsyncIteration:
                piece = writer.ending(stream.usage)
                break
            except StreamError as error:
                # No [DONE] follows: a client that skips the error must not think the reply whole.
                _, _, body = error_response(error)
                piece = _event(body)
                break
    yield piece


def _head(answer_id: str, kind: str, model: str) -> Json:
    check_str("model", model)
    return {"id": answer_id, "object": kind, "created": int(time.time()), "model": model}


def _event(data: Json) -> bytes:
    return b"data: " + _dumps_line(data) + b"\n\n"


def _dumps_line(value: object) -> bytes:
    """JSON allows three more line breaks in a string, at which `iter_lines` would cut an event."""
    line = dumps(value)
    if not line.isascii():
        for raw, escaped in _LINE_BREAKS:
            line = line.replace(raw, escaped)
    return line
