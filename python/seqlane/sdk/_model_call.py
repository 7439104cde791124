"""One model call of an SDK: its timeouts, and its outcome as the response that the SDK expects."""

import math
import re
from collections.abc import AsyncIterator

import httpx2

from .._core import (
    Opening,
    Scheduler,
    endpoints_error_event,
    event_reads,
    is_whole_answer,
    take_answer,
)
from .._errors import BadRequestError, StreamError, error_response
from .._router.waits import Deadline
from .._stream import Stream
from .._values import Failure
from ..http._exchange import Exchange
from ._bodies import FRAMING, Body, transport_error

# The SDK would apply a target's values of these to its own base URL.
_ORIGIN_BOUND = ("set-cookie", "location")
# The comma that joins two cookies, unlike the one in a date, comes before a name and its `=`.
_COOKIE_SEPARATOR = re.compile(rb", (?=[^\s;,=]+=)")


class ModelCall:
    """One request of the SDK. It turns what became of the attempts into what the SDK expects."""

    def __init__(self, request: httpx2.Request, dialect: str, has_target: bool) -> None:
        self._dialect = dialect
        self._has_target = has_target
        self._exchanges: dict[str, Exchange] = {}
        timeouts = request.extensions.get("timeout", {})
        read = timeouts.get("read")
        # The SDK's time for connecting is too short for a target, which may first fetch a token.
        self._timer = _SilenceTimer(read if has_target else timeouts.get("connect"), read)

    def observe(self, stream_id: str, exchange: Exchange) -> None:
        self._exchanges[stream_id] = exchange
        self._timer.start(exchange)

    async def respond(self, opening: Opening) -> httpx2.Response:
        try:
            stream = await opening
        except BadRequestError as error:
            status, headers, document = error_response(error)
            return httpx2.Response(status, headers=headers, json=document)
        except StreamError as error:
            return self._respond_to_failure(error, opening.is_streamed)
        finally:
            self._timer.stop()
        exchange = self._exchanges[stream.id]
        if is_whole_answer(stream):
            return self._response(exchange, httpx2.ByteStream(b"".join(take_answer(stream))))
        return self._response(exchange, Body(self._events(stream, exchange), stream.aclose))

    def _respond_to_failure(self, error: StreamError, is_streamed: bool) -> httpx2.Response:
        if (exchange := self._exchanges.get(error.stream_id)) is not None:
            why, sent = exchange.rejected
            if why == "refused" and exchange.feed.status >= 300:
                # No compression was asked for, and a compressed body could not be masked.
                is_plain = exchange.headers.get("content-encoding", "identity") == "identity"
                body = self._masked(exchange, sent) if is_plain else b""
                return self._response(exchange, httpx2.ByteStream(body))
            if why == "error" and is_streamed:
                return self._response(exchange, Body(self._failure_events(error)))
            if why in ("error", "stray") and error.status and not error.retryable:
                # The error came as a 200's body. At a transport error, the SDK would ask again.
                body = self._masked(exchange, sent)
                return self._response(exchange, httpx2.ByteStream(body), error.status)
        raise transport_error(error) from error

    def _response(
        self, exchange: Exchange, body: httpx2.AsyncByteStream, status: int = 0
    ) -> httpx2.Response:
        status, headers = status or exchange.feed.status, []
        for name, joined in exchange.headers.items():
            if name in FRAMING or (self._has_target and name in _ORIGIN_BOUND):
                continue
            sent = joined.encode() if status < 300 else self._masked(exchange, joined.encode())
            values = _COOKIE_SEPARATOR.split(sent) if name == "set-cookie" else [sent]
            headers += [(name.encode(), value) for value in values]
        return httpx2.Response(status, headers=headers, stream=body)

    async def _events(self, stream: Stream, exchange: Exchange) -> AsyncIterator[bytes]:
        timer = self._timer
        try:
            # The first read is ready, so it needs no timer.
            async for read in event_reads(stream):
                timer.pause()
                for piece in (read,) if isinstance(read, bytes) else read:
                    yield piece
                timer.start(exchange)
        except StreamError as error:
            async for piece in self._failure_events(error):
                yield piece
        finally:
            timer.stop()

    async def _failure_events(self, error: StreamError) -> AsyncIterator[bytes]:
        """The endpoint's error event, if it sent one. An SDK that reads past it gets an error."""
        exchange = self._exchanges[error.stream_id]
        why, sent = exchange.rejected
        if why == "error":
            data = self._masked(exchange, sent)
            yield endpoints_error_event(self._dialect, data, error.delivered == 0)
        raise transport_error(error) from error

    def _masked(self, exchange: Exchange, sent: bytes) -> bytes:
        """What the endpoint sent, without the secrets of a target, which the SDK does not know."""
        return exchange.redact(sent.decode(errors="replace")).encode() if self._has_target else sent


class _SilenceTimer:
    """Fails an attempt if the SDK has waited too long for a connection, or for any byte.

    A wait only notes its start, and sets no new timer. `None` for either limit turns it off.
    """

    def __init__(self, connect_seconds: float | None, read_seconds: float | None) -> None:
        self._connect_seconds = math.inf if connect_seconds is None else connect_seconds
        self._read_seconds = math.inf if read_seconds is None else read_seconds
        self._now = Scheduler.running().now
        self._waiting_since: float | None = None
        self._deadline: Deadline | None = None

    def start(self, exchange: Exchange) -> None:
        self._exchange, self._waiting_since = exchange, self._now()
        if self._deadline is None:
            self._check()

    def pause(self) -> None:
        self._waiting_since = None

    def stop(self) -> None:
        deadline, self._deadline = self._deadline, None
        if deadline is not None:
            deadline.cancel()

    def _check(self) -> None:
        self._deadline, active_at = None, self._exchange.active_at
        if self._waiting_since is None:
            return
        limit = self._connect_seconds if active_at is None else self._read_seconds
        left = max(self._waiting_since, active_at or 0) + limit - self._now()
        if left <= 0:
            what = "no connection" if active_at is None else "no byte"
            self._exchange.feed.fail(
                Failure("idle", f"{what} within the SDK's timeout, {limit:g} s")
            )
        # The read timeout starts with the connection, which may come at any moment.
        elif (seconds := min(left, self._read_seconds)) < math.inf:
            self._deadline = Deadline(seconds, self._check)
