"""What every stream of server-sent events has: a heartbeat, an event for a failure, and a close."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine
from typing import Any

from .._core import StreamIterator, dumps
from .._errors import SeqlaneError, error_response
from .._stream import Stream
from .._values.checks import check_seconds

# With no blank line: after an `id:`, OpenAI's client would take that for an event with no data.
HEARTBEAT = b": heartbeat\n"


class EventStream(AsyncGenerator[bytes, None]):
    """Yields `opening`, each of a stream's `reads`, and then `ending()` or an error event.

    `encode` makes bytes of a read, if it is not bytes already, and may give none. A comment follows
    each `heartbeat` seconds in which nothing was sent. Closing cancels the stream, started or not,
    which a bare generator would not do.
    """

    def __init__(
        self,
        stream: Stream,
        reads: "StreamIterator[Any]",
        heartbeat: float | None,
        *,
        opening: bytes = b"",
        encode: Callable[[Any], bytes] | None = None,
        ending: Callable[[], bytes] = bytes,
    ) -> None:
        check_seconds("heartbeat", heartbeat)
        self._stream = stream
        self._pieces = _pieces(stream, reads, heartbeat, opening, encode, ending)

    def __aiter__(self) -> AsyncGenerator[bytes, None]:
        """`async for` goes straight to the generator, which saves a call for each read."""
        return self._pieces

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


class _Heart:
    """Has `reads` give `None` when `sent_at` is `seconds` old. A read costs it no timer.

    It uses the loop's own clock, as a blocked loop is silent to its clients too.
    """

    def __init__(self, reads: "StreamIterator[Any]", seconds: float | None) -> None:
        self._loop = asyncio.get_running_loop()
        self.now = self._loop.time
        self.sent_at = self.now()
        self._reads = reads
        self._timer = None if seconds is None else self._plan(self.sent_at, seconds)

    def stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()

    def _plan(self, since: float, seconds: float) -> asyncio.TimerHandle:
        return self._loop.call_at(since + seconds, self._beat, since, seconds)

    def _beat(self, since: float, seconds: float) -> None:
        if self.sent_at <= since:
            self._reads.wake_for_heartbeat()
            self.sent_at = self.now()
        self._timer = self._plan(self.sent_at, seconds)


async def _pieces(
    stream: Stream,
    reads: "StreamIterator[Any]",
    heartbeat: float | None,
    opening: bytes,
    encode: Callable[[Any], bytes] | None,
    ending: Callable[[], bytes],
) -> AsyncGenerator[bytes]:
    heart = _Heart(reads, heartbeat)
    try:
        if opening:
            yield opening
        async for read in reads:
            if piece := HEARTBEAT if read is None else encode(read) if encode else read:
                heart.sent_at = heart.now()
                yield piece
        last = ending()
    except SeqlaneError as error:
        # Nothing follows it: a client that skips the error must not think the reply whole.
        last = _error_event(error, stream.cursor)
    finally:
        heart.stop()
        stream.cancel()
    if last:
        yield last


def _error_event(error: SeqlaneError, cursor: str | None) -> bytes:
    _, _, body = error_response(error)
    head = b"" if cursor is None else b"id: %b\n" % cursor.encode()
    return b"%bevent: error\ndata: %b\n\n" % (head, dumps(body))
