"""What a host needs to answer OpenAI's clients: their requests in, and its replies out."""

import functools
import secrets
import time
from collections.abc import AsyncGenerator
from typing import Any

from .._core import DeltaWriter, completion_body, read_chat_request
from .._events import event_stream
from .._stream import Stream
from .._values import Reply, Request
from .._values.checks import check_str, check_type


def to_request(body: dict[str, Any]) -> Request:
    """Read a chat-completions body. Parameters with no field of their own become `options`.

    What is invalid, or cannot be honoured, is a `BadRequestError` that names the field.
    """
    return read_chat_request(body)


def events(
    stream: Stream, *, model: str, include_usage: bool = False, heartbeat: float | None = 15.0
) -> AsyncGenerator[bytes, None]:
    """The stream as server-sent events, with a comment after each `heartbeat` seconds of silence.

    A failure becomes an error event. Closing the result cancels the stream, started or not.
    """
    check_type("stream", stream, Stream)
    writer = DeltaWriter(stream.id, int(time.time()), check_str("model", model))
    return event_stream(
        stream,
        stream.__aiter__(),
        heartbeat,
        functools.partial(writer.write, stream),
        lambda: writer.finish(stream.usage, bool(include_usage)),
    )


def completion(reply: Reply, *, model: str) -> dict[str, Any]:
    """The body of an answer that is not streamed."""
    check_type("reply", reply, Reply)
    answer_id = f"chatcmpl-{secrets.token_hex(12)}"
    return completion_body(reply, answer_id, int(time.time()), check_str("model", model))
