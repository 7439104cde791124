"""One request and its response, as the sender of one stream."""

import asyncio
import contextvars
import time
from collections.abc import Callable, Mapping

from .._core import Feed, StreamSnapshot
from .._errors import ErrorFactory, StreamError
from .._router.call import Call
from .._router.table import StreamListener, StreamTable
from .._router.waits import Deadline
from .._values import Failure
from ._address import secrets_in_headers
from ._connection import BodyEnd, HttpConnection
from ._errors import MAX_BODY_BYTES, body_failure, http_failure, stray_failure
from ._pool import ConnectionPool

# For the rest of an error's body, which may never end.
_ERROR_BODY_SECONDS = 2.0
# Servers close idle connections when they like, and llama.cpp each one after a stream. A close that
# has crossed a request arrives within a round trip, and this time for a busy server. A later one
# comes from a server that has read the request, and may have run its model.
_CROSSING_SECONDS = 0.2


class Exchange(StreamListener):
    """Feeds a stream from a connection, and closes the connection if the stream ends first.

    It has no task, unless it has to connect, and no reference to the stream.
    """

    def __init__(
        self,
        table: StreamTable,
        call: Call,
        connections: ConnectionPool,
        max_bytes: int,
        headers: Mapping[str, str],
    ) -> None:
        super().__init__(table, call)
        self._connections = connections
        self._max_bytes = max_bytes
        self._call_headers = headers
        self._request = b""
        self._connecting: asyncio.Task[None] | None = None
        self._connection: HttpConnection | None = None
        # While a close would mean that the request has crossed it.
        self._crossing: Deadline | None = None
        self._is_paused = False
        # How the body ended, and why if it broke.
        self._end: BodyEnd | None = None
        self._why = ""
        # While the body is an error's: what makes the error of it, and its time to come.
        self._make_failure: Callable[[bytes], Failure] | None = None
        self._error_body = bytearray()
        self._error_deadline: Deadline | None = None

    def start(self, feed: Feed, request: bytes) -> None:
        self._feed, self._request = feed, request
        self._connection = self._connections.take_idle()
        if self._connection is None:
            self._connect_anew()
        else:
            seconds = self._connections.round_trip_seconds + _CROSSING_SECONDS
            self._crossing = Deadline(seconds, self._end_crossing)
            self._connection.send(request, self)

    def _end_crossing(self) -> None:
        if self._crossing is not None:
            self._crossing.cancel()
            self._crossing = None

    def _connect_anew(self) -> None:
        # A connection outlives its first request, and must not keep that one's context.
        self._connecting = asyncio.create_task(self._connect(), context=contextvars.Context())

    async def _connect(self) -> None:
        try:
            self._connection = await self._connections.connect()
        except StreamError as error:
            self._connecting = None
            self._fail(Failure.of_provider(str(error), is_interruption=error.retryable))
        else:
            self._connecting = None
            self._connection.send(self._request, self)

    # What the connection tells.

    def on_no_answer(self, why: str, is_silent: bool) -> None:
        self._connection = None
        if is_silent and self._crossing is not None:
            self._end_crossing()
            self._connect_anew()
        else:
            self._fail(Failure("provider_interrupted", f"no answer from the endpoint: {why}"))

    def on_head(self, status: int, headers: dict[str, str]) -> None:
        self._end_crossing()
        self._request = b""
        encoding = headers.get("content-encoding", "").lower()
        is_plain = encoding in ("", "identity")
        if status >= 300:
            self._read_error(
                lambda body: http_failure(status, headers, body if is_plain else b"", time.time())
            )
        elif is_plain:
            self._feed.accept()
        else:
            message = f"the endpoint's answer is encoded as {encoding}, which was not asked for"
            self._fail(Failure("provider_failed", message))

    def on_body(self, data: bytes, end: BodyEnd | None, why: str) -> None:
        if end is not None:
            self._connection, self._end, self._why = None, end, why
        if self._make_failure is not None:
            self._add_to_error(data)
        elif halt := self._feed.push(data, end):
            self._halt(*halt)

    def _halt(self, fault: str, sent: bytes) -> None:
        if fault == "paused":
            self._is_paused = True
            if self._connection is not None:
                self._connection.set_paused(True)
        elif fault == "stray":
            has_begun = self._feed.has_events
            self._read_error(lambda body: stray_failure(body, has_begun=has_begun))
            self._add_to_error(sent)
        elif fault == "cut" and self._end == "broken":
            self._fail(
                Failure("provider_interrupted", f"lost the connection to the endpoint: {self._why}")
            )
        else:
            self._fail(body_failure(fault, sent, self._max_bytes))

    def _read_error(self, make_failure: Callable[[bytes], Failure]) -> None:
        self._make_failure = make_failure
        self._error_deadline = Deadline(_ERROR_BODY_SECONDS, self._fail_with_body)

    def _add_to_error(self, data: bytes) -> None:
        self._error_body += data[:MAX_BODY_BYTES]
        if self._end is not None or len(self._error_body) >= MAX_BODY_BYTES:
            self._fail_with_body()

    def _fail_with_body(self) -> None:
        if self._make_failure is not None:
            self._fail(self._make_failure(bytes(self._error_body)))

    def _fail(self, failure: Failure) -> None:
        # The table knows the endpoint's secrets, but not those of one call.
        if secrets := secrets_in_headers(self._call_headers):
            failure = ErrorFactory("", secrets).redact_failure(failure)
        self._feed.fail(failure)

    # What the stream's table tells.

    def granted(self, limit: int) -> None:
        if self._is_paused:
            self._is_paused = False
            if self._connection is not None:
                self._connection.set_paused(False)
            self.on_body(b"", None, "")

    def finished(self, snapshot: StreamSnapshot) -> None:
        self._is_paused = False
        self._end_crossing()
        if self._connecting is not None:
            self._connecting.cancel()
        if self._error_deadline is not None:
            self._error_deadline.cancel()
        connection, self._connection = self._connection, None
        if connection is not None and snapshot.outcome == "complete":
            connection.drain()
        elif connection is not None:
            connection.close()
        super().finished(snapshot)
