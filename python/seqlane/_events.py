"""Turns a stream into server-sent events, with heartbeats and with events for a failure."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable
from typing import Any

from ._core import StreamIterator, dumps, failure_events
from ._errors import SeqlaneError, describe, error_response
from ._stream import Stream
from ._values.checks import check_seconds

# This SSE comment has no blank line after it. Following an `id:`, OpenAI's client would take a
# blank line for an event with no data.
HEARTBEAT = b": heartbeat\n"
# A web server waits for ever on a client that has stopped reading, and the model would wait too.
_STALL_SECONDS = 600.0


def event_stream(
    stream: Stream,
    reads: "StreamIterator[Any]",
    heartbeat: float | None,
    encode: Callable[[Any], bytes] | None = None,
    last_events: Callable[[], bytes] = bytes,
    catches: type[Exception] = SeqlaneError,
) -> AsyncGenerator[bytes, None]:
    """Make a response body: each of `reads`, and then `last_events()` or the events for a failure.

    `encode` turns a read into bytes, possibly empty; without it, the reads are bytes already. An
    SSE comment is sent after every `heartbeat` seconds of silence. `catches` is the kind of
    exception that is reported in events; one that is not seqlane's is then raised too. Closing the
    generator cancels the stream.
    """
    check_seconds("heartbeat", heartbeat)
    return started(_pieces(stream, reads, heartbeat, encode, last_events, catches))


def started(generator: AsyncGenerator[bytes, None]) -> AsyncGenerator[bytes, None]:
    """Runs `generator` to its first `yield`, which must come before any wait and is dropped.

    A generator that has not started skips its `finally` when it is closed.
    """
    with contextlib.suppress(StopIteration):
        generator.asend(None).send(None)
    return generator


def events_for(error: Exception, stream: Stream | None, dialect: str | None = None) -> bytes:
    """The last events of a failed reply, in the dialect of its stream or else in `dialect`."""
    if not isinstance(error, SeqlaneError):  # Not even a `ValueError` is the client's fault here.
        error = SeqlaneError(describe(error))
    _, _, body = error_response(error)
    return failure_events(dumps(body["error"]).decode(), stream, dialect)


class _HeartbeatTimer:
    """A timer that makes `reads` yield `None` when `sent_at` is `seconds` old, and that cancels
    the stream if not even those heartbeats have been taken for a long time.

    A read only updates `sent_at`, and sets no new timer. This uses the loop's own time and not the
    clock for deadlines, as a blocked loop is silent to its clients too.
    """

    def __init__(self, stream: Stream, reads: "StreamIterator[Any]", seconds: float | None) -> None:
        self._loop = asyncio.get_running_loop()
        self.now = self._loop.time
        self.sent_at = self.now()
        self._stream, self._reads = stream, reads
        self._timer = None if seconds is None else self._plan(self.sent_at, seconds)

    def stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()

    def _plan(self, since: float, seconds: float) -> asyncio.TimerHandle:
        return self._loop.call_at(since + seconds, self._beat, since, seconds)

    def _beat(self, since: float, seconds: float) -> None:
        if self.sent_at > since:
            self._timer = self._plan(self.sent_at, seconds)
        # A kept reply's reader holds nothing up, and its store has a limit of its own.
        elif since - self.sent_at >= _STALL_SECONDS and self._stream.cursor is None:
            self._stream.cancel()
        else:
            self._reads.wake_for_heartbeat()
            self._timer = self._plan(self.now(), seconds)


async def _pieces(
    stream: Stream,
    reads: "StreamIterator[Any]",
    heartbeat: float | None,
    encode: Callable[[Any], bytes] | None,
    last_events: Callable[[], bytes],
    catches: type[Exception],
) -> AsyncGenerator[bytes]:
    timer = None
    try:
        yield b""
        timer = _HeartbeatTimer(stream, reads, heartbeat)
        async for read in reads:
            if piece := HEARTBEAT if read is None else encode(read) if encode else read:
                timer.sent_at = timer.now()
                if isinstance(piece, bytes):
                    yield piece
                else:  # A large event comes in slices.
                    for each in piece:
                        timer.sent_at = timer.now()
                        yield each
        if last := last_events():
            yield last
    except catches as error:
        stream.cancel()
        # Nothing follows these, as a client that skips an error must not think the reply whole.
        yield events_for(error, stream)
        if not isinstance(error, SeqlaneError):
            raise
    finally:
        if timer is not None:
            timer.stop()
        stream.cancel()
