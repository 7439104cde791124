"""A stream as server-sent events, for any web framework."""

from collections.abc import AsyncGenerator

from ._core import event_reads
from ._stream import Stream
from ._values.checks import check_type
from .http._events import EventStream

__all__ = ["events"]


def events(stream: Stream, *, heartbeat: float | None = 15.0) -> AsyncGenerator[bytes, None]:
    """The stream as server-sent events, with a comment after each `heartbeat` seconds of silence.

    An `event` chunk goes as it is. Any other is named by its type, with a JSON object as its data.
    A failure is a last event named `error`. Closing the result cancels the stream, started or not.
    """
    return EventStream(stream, event_reads(check_type("stream", stream, Stream)), heartbeat)
