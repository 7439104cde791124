"""One HTTP connection, which reads each response in its socket's callback.

aiohttp makes the connection, and llhttp parses what comes. aiohttp's own reader is passed by: it
runs three Python calls for each event, and drops what it has buffered when a connection breaks.
"""

import asyncio
from typing import Literal, Protocol, cast

import aiohttp.connector
import httptools

from .._router.waits import Deadline

BodyEnd = Literal["orderly", "closed", "broken"]

# For the end of a body after the reply's own. Reading it lets the connection be used again.
_LINGER_SECONDS = 1.0
# Of headers, or of anything else that comes with no byte of a body.
_MAX_HEAD_BYTES = 256 << 10


class Receiver(Protocol):
    """Hears of one response. The call that has an `end`, or `on_no_answer`, is the last."""

    def on_head(self, status: int, headers: dict[str, str], /) -> None: ...

    def on_body(self, data: bytes, end: BodyEnd | None, why: str, /) -> None: ...

    def on_no_answer(self, why: str, is_silent: bool, /) -> None:
        """`is_silent` says that not one byte came."""


class Owner(Protocol):
    def keep(self, connection: "HttpConnection", /) -> None:
        """The connection is ready for another request."""

    def forget(self, connection: "HttpConnection", /) -> None:
        """The connection is closed."""


class HttpConnection(asyncio.Protocol):
    """Takes over an open connection of aiohttp's, and serves one request at a time."""

    def __init__(self, owner: Owner, lease: aiohttp.connector.Connection) -> None:
        self._owner = owner
        self._lease = lease
        self._transport = cast(asyncio.Transport, lease.transport)
        self._first_protocol = self._transport.get_protocol()
        self._transport.set_protocol(self)
        self._receiver: Receiver | None = None
        self._linger: Deadline | None = None
        self._is_paused = False
        self._pieces: list[bytes] = []
        self.on_body = self._pieces.append
        self._parser = httptools.HttpResponseParser(self)
        self._parser.set_dangerous_leniencies(
            lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
        )
        self._expect_response()
        # Nothing is expected yet.
        self._is_complete = True

    @property
    def is_open(self) -> bool:
        return not self._transport.is_closing()

    def send(self, request: bytes, receiver: Receiver) -> None:
        self._expect_response()
        self._receiver = receiver
        self._transport.write(request)

    def set_paused(self, is_paused: bool) -> None:
        if is_paused != self._is_paused and self.is_open:
            self._is_paused = is_paused
            (self._transport.pause_reading if is_paused else self._transport.resume_reading)()

    def drain(self) -> None:
        """Drop the rest of the response, and be used again if that is soon over."""
        self._receiver = None
        self._linger = Deadline(_LINGER_SECONDS, self.close)
        self.set_paused(False)

    def close(self) -> None:
        """The receiver hears no more. Closing is how an endpoint is told to stop."""
        self._receiver = None
        if self.is_open:
            self._transport.abort()

    def _expect_response(self) -> None:
        self._status = 0
        self._headers: dict[str, str] = {}
        self._is_head_told = self._is_complete = self._is_reusable = False
        self._bytes_without_body = 0

    # The transport's callbacks.

    def data_received(self, data: bytes) -> None:
        if self._is_complete:  # Nobody has asked for this.
            self.close()
            return
        fault = ""
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            fault, self._is_reusable = f"invalid HTTP: {error}", False
        if body := b"".join(self._pieces):
            self._pieces.clear()
            self._bytes_without_body = 0
        else:
            self._bytes_without_body += len(data)
            if self._bytes_without_body > _MAX_HEAD_BYTES:
                fault = f"its headers are over the limit of {_MAX_HEAD_BYTES} bytes"
        if not self._is_head_told and self._status and self._receiver is not None:
            self._is_head_told = True
            self._receiver.on_head(self._status, self._headers)
        if self._is_complete or fault:
            self._end(body, "orderly" if self._is_complete else "broken", fault)
        elif body and self._receiver is not None:
            self._receiver.on_body(body, None, "")

    def connection_lost(self, error: Exception | None) -> None:
        self._first_protocol.connection_lost(error)
        self._lease.close()
        self._owner.forget(self)
        del self._parser  # It holds our methods.
        has_length = "content-length" in self._headers or self._is_chunked()
        end: BodyEnd = "broken" if error or has_length else "closed"
        self._is_reusable = False
        self._end(b"", end, str(error or "") or "it closed the connection")

    def _end(self, body: bytes, end: BodyEnd, why: str) -> None:
        """The connection is let go first, so that the reader's next request can have it."""
        receiver, self._receiver = self._receiver, None
        has_head, is_silent = self._is_head_told, not self._bytes_without_body
        if self._linger is not None:
            self._linger.cancel()
            self._linger = None
        # An endpoint may answer before it has read all of a request.
        if self._is_reusable and self.is_open and not self._transport.get_write_buffer_size():
            self.set_paused(False)
            self._owner.keep(self)
        else:
            self.close()
        if receiver is not None and has_head:
            receiver.on_body(body, end, why)
        elif receiver is not None:
            receiver.on_no_answer(why, is_silent)

    def _is_chunked(self) -> bool:
        return "chunked" in self._headers.get("transfer-encoding", "").lower()

    # The parser's callbacks. `on_body` is the append of a list, which runs no Python.

    def on_message_begin(self) -> None:
        if self._is_complete:
            raise ValueError("a response that nobody asked for")

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._status:
            self._headers[name.decode("latin-1").lower()] = value.decode("latin-1").strip()

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        if status < 200:  # The answer itself is still to come.
            self._headers = {}
        else:
            self._status = status

    def on_message_complete(self) -> None:
        if self._status:
            self._is_complete, self._is_reusable = True, self._parser.should_keep_alive()
