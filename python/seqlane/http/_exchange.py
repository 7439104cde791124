"""One request and its response, as the sender of one stream."""

import asyncio
import contextvars
import time
from collections.abc import Awaitable, Callable, Mapping

from .._core import MAX_ERROR_BYTES, Feed, Scheduler, StreamSnapshot
from .._errors import BadRequestError, ErrorFactory, describe
from .._errors.endpoint import body_failure, http_failure
from .._router.call import Call
from .._router.table import StreamListener, StreamTable
from .._router.waits import Deadline
from .._values import Failure
from .._values.checks import check_type
from ._address import Address, check_headers, secrets_in_headers, with_key_of
from ._connection import Buffers, HttpConnection
from ._pool import ConnectionPool
from ._tls import is_tls_mismatch

Prepare = Callable[[dict[str, str], bytes], Awaitable[tuple[Mapping[str, str], bytes]]]

# How long to wait for the rest of an error's body, which may never end.
_ERROR_BODY_SECONDS = 2.0
# How long to wait for a body's end after the reply's. Reading it lets the connection be used again.
_LINGER_SECONDS = 1.0
# Servers close idle connections when they like, and llama.cpp closes each one after a stream. A
# close that has crossed a request arrives within a round trip, and this time for a busy server.
_CROSSING_SECONDS = 0.2


class Exchange(StreamListener):
    """Feeds a stream from a connection, and closes the connection if the stream ends first.

    It has no task, unless it has to prepare or connect, and no reference to the stream.
    """

    feed: Feed
    active_at: float | None = None
    # The core's name for the response's failure, and what the endpoint sent, not yet redacted.
    rejected: tuple[str, bytes] = ("", b"")

    def __init__(
        self, table: StreamTable, call: Call, address: Address, connections: ConnectionPool
    ) -> None:
        super().__init__(table, call)
        self._address = address
        self._connections = connections
        self._has_own_key: bool = call.request.has_own_key
        # An SDK has written its URL and its key together, so neither replaces the other.
        self._has_url_key = not self._has_own_key or call.request.observe is not None
        given: dict[str, str] = call.request.headers
        if given and address.url.origin != call.request.origin:
            given = {k: v for k, v in given.items() if not secrets_in_headers({k: v})}
        # These are `None` if they are the endpoint's own, as they mostly are.
        self._headers = address.headers_with(given) if given else None
        self._tasks: list[asyncio.Task[None]] = []
        self._connection: HttpConnection | None = None
        # The body and the last moment for sending it again, while it is on a reused connection.
        self._resend: tuple[Buffers, float] | None = None
        self._deadline: Deadline | None = None
        self._is_paused = self._is_finished = False
        self._why_closed, self._is_tls_mismatch = "", False

    @property
    def headers(self) -> dict[str, str]:
        return self.feed.headers

    def redact(self, text: str) -> str:
        """`text` without the secrets of the endpoint or of this call."""
        of_call = ErrorFactory("", secrets_in_headers(self._headers or {}))
        return self._table.errors.redactor.text(of_call.redactor.text(text))

    def start(self, body: Buffers, prepare: Prepare | None) -> None:
        if prepare is not None:
            self._tasks.append(asyncio.create_task(self._prepare(body, prepare)))
        elif (connection := self._connections.take_idle()) is not None:
            seconds = self._connections.round_trip_seconds + _CROSSING_SECONDS
            self._resend = body, Scheduler.running().now() + seconds
            self._send(connection, body)
        else:
            self._connect_anew(body)

    async def _prepare(self, body: Buffers, prepare: Prepare) -> None:
        try:
            given = self._headers or self._address.headers_with({})
            headers, prepared = await prepare(dict(given), b"".join(body))
            # A call with its own key must never run on the operator's.
            self._headers = with_key_of(given if self._has_own_key else {}, check_headers(headers))
            check_type("the body that prepare returns", prepared, bytes)
        except BadRequestError as error:
            self.open_error = error
            self._fail(Failure("provider_failed", str(error), status=400, is_public=True))
        except (Exception, asyncio.CancelledError) as error:
            # If the stream has finished, this was its own cancel, and failing it changes nothing.
            self._fail(Failure("provider_interrupted", f"prepare raised {describe(error)}"))
        else:
            if not self._is_finished:
                self.start([prepared], None)

    def _connect_anew(self, body: Buffers) -> None:
        # A connection outlives its first request, and must not keep that one's context.
        context = contextvars.Context()
        self._tasks.append(asyncio.create_task(self._send_on_new_connection(body), context=context))

    async def _send_on_new_connection(self, body: Buffers) -> None:
        if isinstance(connection := await self._connections.connect(), Failure):
            self._fail(connection)
        else:
            self._send(connection, body)

    def _send(self, connection: HttpConnection, body: Buffers) -> None:
        self._connection = connection
        head = self._address.head(self._headers, sum(map(len, body)), self._has_url_key)
        connection.send([head, *body], self)

    # These are called by the connection.

    def on_close(self, error: Exception | None, was_unread: bool) -> None:
        self._connection, resend, self._resend = None, self._resend, None
        if resend and was_unread and self.feed.is_silent and Scheduler.running().now() <= resend[1]:
            self._connect_anew(resend[0])
        else:
            self._why_closed = str(error or "it closed the connection")
            # In TLS 1.3, a server refuses a client certificate only after the handshake.
            self._is_tls_mismatch = self.feed.is_silent and is_tls_mismatch(error)
            self.feed.close(is_reset=error is not None)
            self._resume()

    def on_halt(self, why: str, sent: bytes) -> None:
        if self._connection is not None and self.feed.is_over:
            self._let_connection_go(self._connection)
        if why == "paused":
            self._is_paused = True
            if self._connection is not None:
                self._connection.set_paused(True)
        elif why in ("refused", "stray") and self._connection and len(sent) < MAX_ERROR_BYTES:
            self._deadline = self._deadline or Deadline(_ERROR_BODY_SECONDS, self._stop_reading)
        elif why != "finished":
            self.rejected = why, sent
            self._fail(self._failure(why, sent))

    # These are called by the stream's table.

    def started(self) -> None:
        self._resend = None
        super().started()

    def granted(self, limit: int) -> None:
        if self._is_paused:
            self._is_paused = False
            if self._connection is not None:
                self._connection.set_paused(False)
            self._resume()

    def finished(self, snapshot: StreamSnapshot) -> None:
        self._is_finished, self._is_paused, self._resend = True, False, None
        while self._tasks:
            self._tasks.pop().cancel()
        if self._connection and snapshot.outcome == "complete" and not self.feed.is_over:
            self._deadline = Deadline(_LINGER_SECONDS, self._stop_reading)
            self._connection.set_paused(False)
        elif self._connection:
            self._let_connection_go(self._connection)
        super().finished(snapshot)

    def _resume(self) -> None:
        self.feed.receive(b"", self.on_halt)

    def _stop_reading(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self.on_close(None, False)

    def _let_connection_go(self, connection: HttpConnection) -> None:
        self._connection = None
        if self._deadline is not None:
            self._deadline.cancel()
        if self.feed.is_reusable and connection.is_reusable:
            self._connections.keep(connection)
        else:
            connection.close()

    def _failure(self, why: str, sent: bytes) -> Failure:
        feed = self.feed
        if why == "refused":
            return http_failure(feed.status, feed.headers, sent, time.time(), self._has_own_key)
        if why == "cut" and feed.is_broken:
            what = "lost the connection to" if feed.status else "no answer from"
            message = f"{what} the endpoint: {feed.damage or self._why_closed}"
            return Failure.of_provider(message, is_interruption=not self._is_tls_mismatch)
        return body_failure(why, sent, feed.has_events, self._has_own_key)

    def _fail(self, failure: Failure) -> None:
        # The table knows the endpoint's secrets, but not those of one call.
        if secrets := secrets_in_headers(self._headers or {}):
            failure = ErrorFactory("", secrets).redact_failure(failure)
        self.feed.fail(failure)
