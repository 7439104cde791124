"""One connection to an endpoint: it writes a request, and hands what comes back to the core."""

import asyncio
import contextlib
import contextvars
import fcntl
import os
import socket
import ssl
import struct
import sys
import termios
from collections.abc import Callable
from typing import Protocol, cast

from .._core import Feed, Scheduler, WriteQueue, disown_in_forks
from ._tls import TlsLayer, encrypt

# macOS's socket option for the bytes that the peer has not acknowledged.
_SO_NWRITE = 0x1024

Buffers = list[bytes | memoryview]


class ResponseListener(Protocol):
    """Hears of one response. Its `feed` gets the bytes."""

    feed: Feed
    # When the request was sent or a byte last came, on the scheduler's clock.
    active_at: float | None

    def on_halt(self, why: str, sent: bytes, /) -> None:
        """The feed needs more than further bytes, for the reason `why`."""

    def on_close(self, error: Exception | None, was_unread: bool, /) -> None:
        """The connection is gone. With `was_unread`, the server did not take all of the request."""


class HttpConnection(asyncio.Protocol):
    """Serves one request at a time, in the callbacks of its socket.

    A transport reads the socket, but does not write to it. It would stop reading at a failed write,
    and so lose the answer of a server that has refused a large request early.
    """

    def __init__(
        self,
        sock: socket.socket,
        layers: list[TlsLayer],
        forget: Callable[["HttpConnection"], None],
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._now = Scheduler.running().now
        self._socket = sock
        self._layers = layers
        self._forget = forget
        self._transport: asyncio.Transport | None = None
        self._listener: ResponseListener | None = None
        self._queue = WriteQueue()
        # While a request waits for room, this is a copy of the socket that the loop can watch.
        self._writer: socket.socket | None = None
        self._is_closed = self._is_paused = self._was_unread = self._has_sent_fin = False
        disown_in_forks(self, HttpConnection._disown)

    @property
    def is_open(self) -> bool:
        return self._transport is not None and not self._transport.is_closing()

    @property
    def is_reusable(self) -> bool:
        """Whether it could take another request. An endpoint may answer before it has read one."""
        is_spent = self._was_unread or any(each.has_ended for each in self._layers)
        return self.is_open and not is_spent and not self._queue.unsent

    @property
    def tls_error(self) -> ssl.SSLError | None:
        return next((layer.error for layer in self._layers if layer.error), None)

    def send(self, request: Buffers, listener: ResponseListener) -> None:
        self._listener, listener.active_at = listener, self._now()
        try:
            if self._layers:
                request = [encrypt(self._layers, b"".join(request))]
        except ssl.SSLError as error:  # The server is in the middle of another handshake.
            self._was_unread = True
            return self.connection_lost(error)
        for piece in request:
            self._queue.push(piece)
        self._write()

    def release(self) -> None:
        """End a request. The connection goes on reading, to notice when the server closes it."""
        self._listener = None
        self.set_paused(False)

    def set_paused(self, is_paused: bool) -> None:
        if is_paused != self._is_paused and self._transport is not None and self.is_open:
            self._is_paused, transport = is_paused, self._transport
            # The connection outlives a request, and must not keep that one's context.
            contextvars.Context().run(
                transport.pause_reading if is_paused else transport.resume_reading
            )

    def close(self) -> None:
        """Close at once, which tells the endpoint to stop. The listener hears no more."""
        self._is_closed, self._listener = True, None
        self._stop_writing()
        self._forget(self)
        if self._transport is not None and self.is_open:
            # Closing alone would leave it open while a child that C code forked has the socket.
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
            with contextlib.suppress(RuntimeError):  # Its loop may be closed.
                self._transport.abort()

    # These are called by the transport.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        if self._is_closed:
            self._loop.call_soon(self.close)

    def data_received(self, data: bytes) -> None:
        has_tls_ended = False
        for depth, layer in enumerate(self._layers):
            data = layer.decrypt(data)
            has_tls_ended |= layer.has_ended
            # A server may ask for a client certificate only once it has seen the request's path.
            if layer.outgoing.pending and not has_tls_ended:
                self._queue.push(encrypt(self._layers[:depth], layer.outgoing.read()))
                self._write()
        if (listener := self._listener) is None:
            if data:  # Nobody has asked for this.
                self.close()
        elif data:
            listener.active_at = self._now()
            listener.feed.receive(data, listener.on_halt)
        if has_tls_ended and self.is_open and not self._has_sent_fin:
            self._end_tls()

    def eof_received(self) -> None:
        self.connection_lost(None)

    def connection_lost(self, error: Exception | None) -> None:
        listener, is_reset = self._listener, isinstance(error, ConnectionError)
        was_unread = is_reset or self._was_unread or (self.is_open and self._has_unacked())
        self.close()
        if listener is not None:
            listener.on_close(error, was_unread)

    def _disown(self) -> None:
        """In a forked process, let go of the socket, and leave the loop untouched.

        The loop may yet close these descriptors, so they are replaced and not closed.
        """
        self._transport = None
        with open(os.devnull) as nothing:
            for sock in (self._socket, self._writer):
                if sock is not None and sock.fileno() >= 0:
                    os.dup2(nothing.fileno(), sock.fileno(), inheritable=False)

    def _write(self) -> None:
        try:
            self._queue.write_to(self._writer or self._socket)
        except OSError:  # The transport reads any answer that there is, and then the close.
            self._was_unread = True
            return self._stop_writing()
        if not self._queue.unsent:
            return self._stop_writing()
        if self._writer is None:
            try:
                self._writer = self._socket.dup()
            except OSError as error:
                return self.connection_lost(error)
            self._loop.add_writer(self._writer.fileno(), self._write)

    def _stop_writing(self) -> None:
        self._queue.clear()
        writer, self._writer = self._writer, None
        if writer is not None:
            self._loop.remove_writer(writer.fileno())
            writer.close()

    def _end_tls(self) -> None:
        error = self.tls_error
        if error or not (self._listener and self._listener.feed.is_silent) or self._has_unacked():
            return self.connection_lost(error)
        # Only the end of the TCP connection tells whether the server has read the request. A reply
        # in TLS would provoke a reset, so a FIN asks the server for that end.
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
        self._has_sent_fin = True

    def _has_unacked(self) -> bool:
        """Whether the server's system has not acknowledged all of the request."""
        count = 0
        with contextlib.suppress(OSError):  # A system that cannot tell costs a retryable error.
            if sys.platform == "darwin":
                count = self._socket.getsockopt(socket.SOL_SOCKET, _SO_NWRITE)
            else:
                [count] = struct.unpack("i", fcntl.ioctl(self._socket, termios.TIOCOUTQ, bytes(4)))
        return self._queue.unsent > 0 or count > self._has_sent_fin
