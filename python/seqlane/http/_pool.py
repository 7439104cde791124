"""An endpoint's connections on one event loop: makes them, and keeps idle ones for a while."""

import asyncio
import os
import socket
import ssl
from typing import Any

from .._errors import describe, is_retried
from .._router.waits import Deadline
from .._values import Failure
from ._address import Address, Url
from ._connection import HttpConnection
from ._tls import Handshakes, TunnelRefused, default_context, is_tls_mismatch

try:
    import aiohappyeyeballs
except ImportError as error:
    raise ImportError("aiohappyeyeballs is needed: install the extra seqlane[http]") from error

# The time for connecting includes the name's look-up, a proxy's tunnel and TLS.
_CONNECT_SECONDS = 30.0
# How long one of a host's addresses is tried alone, as RFC 8305 advises.
_ADDRESS_SECONDS = 0.25
# How long a look-up serves new connections, so that a burst of them does not fill the thread pool.
_LOOK_UP_SECONDS = 10.0
# An idle connection is closed after once to twice this time.
_KEEP_SECONDS = 15.0
# After this much silence, TCP probes the connection, so no NAT forgets it while a model thinks.
_PROBE_SECONDS = 60
# This is more than a packet takes to any place on Earth and back.
_LONGEST_ROUND_TRIP_SECONDS = 0.5
# macOS has another name for this option.
_TCP_KEEPIDLE = getattr(socket, "TCP_KEEPIDLE", None) or vars(socket)["TCP_KEEPALIVE"]


class ConnectionPool:
    """The connections of one endpoint on one loop. The endpoint's table bounds their number."""

    def __init__(self, address: Address, context: ssl.SSLContext | None) -> None:
        # A round trip takes at most this, as the quickest connecting has shown.
        self.round_trip_seconds = _LONGEST_ROUND_TRIP_SECONDS
        self._address = address
        self._context = context
        self._look_up: asyncio.Future[list[Any] | Exception] | None = None
        self._look_up_expires = 0.0
        self._all: set[HttpConnection] = set()
        # These are in the order in which they became idle, with whether the last sweep saw them.
        self._idle: dict[HttpConnection, bool] = {}
        self._sweep: Deadline | None = None

    def take_idle(self) -> HttpConnection | None:
        """The connection that was used last, so that those which are not needed grow old."""
        while self._idle:
            connection, _ = self._idle.popitem()
            if connection.is_open:
                return connection
        return None

    async def connect(self) -> HttpConnection | Failure:
        """A new connection, or why there is none. The failure is not yet redacted."""
        may_pass = True
        try:
            async with asyncio.timeout(_CONNECT_SECONDS) as timeout:
                return await self._connect()
        except TunnelRefused as error:
            why, may_pass = str(error), is_retried(error.status)
        except OSError as error:
            why = (
                f"no connection within {_CONNECT_SECONDS:g} s" if timeout.expired() else str(error)
            )
            may_pass = not is_tls_mismatch(error)
        except Exception as error:
            why = describe(error)
        return Failure.of_provider(f"no answer from the endpoint: {why}", is_interruption=may_pass)

    def keep(self, connection: HttpConnection) -> None:
        connection.release()
        self._idle[connection] = False
        if self._sweep is None:
            self._sweep = Deadline(_KEEP_SECONDS, self._close_old)

    def close(self) -> None:
        if self._sweep is not None:
            self._sweep.cancel()
        for connection in list(self._all):
            connection.close()

    async def _connect(self) -> HttpConnection:
        url, proxy, loop = self._address.url, self._address.proxy, asyncio.get_running_loop()
        last = self._look_up
        has_failed = last is not None and last.done() and isinstance(last.result(), Exception)
        if self._look_up is None or has_failed or loop.time() > self._look_up_expires:
            self._look_up = loop.run_in_executor(None, self._look_up_first_hop, proxy or url)
            self._look_up_expires = loop.time() + _LOOK_UP_SECONDS
        if isinstance(found := await asyncio.shield(self._look_up), Exception):
            raise ConnectionError(describe(found))
        start = loop.time()
        sock = await aiohappyeyeballs.start_connection(found, happy_eyeballs_delay=_ADDRESS_SECONDS)
        try:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
            sock.setsockopt(socket.IPPROTO_TCP, _TCP_KEEPIDLE, _PROBE_SECONDS)
            handshakes = Handshakes(sock)
            if proxy is not None and proxy.scheme == "https":
                await handshakes.start_tls(_context_of_environment(), proxy.host)
            if proxy is not None and url.scheme == "https":
                await handshakes.open_tunnel(self._address.tunnel_request(proxy))
            if url.scheme == "https":
                await handshakes.start_tls(self._context or _context_of_environment(), url.host)
        except BaseException:
            sock.close()
            raise
        self.round_trip_seconds = min(self.round_trip_seconds, loop.time() - start)
        self._all.add(connection := HttpConnection(sock, handshakes.layers, self._forget))
        try:
            # If this were cancelled, uvloop would close the descriptor that `sock` still holds.
            await asyncio.shield(loop.create_connection(lambda: connection, sock=sock))
        except BaseException:
            connection.close()
            raise
        if not connection.is_open:
            raise connection.tls_error or ConnectionError("it closed the connection")
        return connection

    def _look_up_first_hop(self, hop: Url) -> list[Any] | Exception:
        """Runs in a thread, and does all that would block the loop before a connection."""
        try:
            if hop.scheme == "https" or self._address.url.scheme == "https":
                self._context = self._context or _context_of_environment()
            return socket.getaddrinfo(hop.host, hop.port, type=socket.SOCK_STREAM)
        except Exception as error:  # It is returned, as everyone who waited for it may have left.
            return error

    def _forget(self, connection: HttpConnection) -> None:
        self._all.discard(connection)
        self._idle.pop(connection, None)

    def _close_old(self) -> None:
        idle, self._idle, self._sweep = self._idle, {}, None
        for connection, was_seen in idle.items():
            if was_seen:
                connection.close()
            else:
                self._idle[connection] = True
        if self._idle:
            self._sweep = Deadline(_KEEP_SECONDS, self._close_old)


def _context_of_environment() -> ssl.SSLContext:
    return default_context(os.getenv("SSL_CERT_FILE"), os.getenv("SSL_CERT_DIR"))
