"""Opens the way to an endpoint on a connected socket: a proxy's tunnel, and TLS.

TLS runs in memory here, and not in the event loop's transport. That transport drops what it has
buffered if the server closes while it is paused, and hides how the TCP connection ended.
"""

import asyncio
import functools
import re
import socket
import ssl
from collections.abc import Sequence

_RECORD_BYTES = 16 << 10
_MAX_PROXY_HEAD_BYTES = 64 << 10
# A head whose status is 1xx is followed by another.
_PROXY_HEAD = re.compile(rb"(?s)(?:HTTP/1\.1 1.*?\n\r?\n)*+(.*?)\n\r?\n")
# OpenSSL's words for a certificate that either side refuses, or for having no TLS in common.
_MISMATCH = re.compile("CERTIFICATE|UNKNOWN_CA|HANDSHAKE_FAILURE|VERSION")


class TunnelRefused(Exception):
    """A proxy has answered the request for a tunnel with `status`."""

    def __init__(self, status: int) -> None:
        super().__init__(f"the proxy answered {status}")
        self.status = status


class TlsLayer:
    """One TLS session. A connection has two if its proxy is reached by https:// too."""

    def __init__(self, context: ssl.SSLContext, host: str) -> None:
        self.incoming, self.outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        # The dot that ends a full name is for DNS, and no certificate has it.
        name = host.removesuffix(".")
        self.session = context.wrap_bio(self.incoming, self.outgoing, server_hostname=name)
        # Whether the server has ended the session, and the error if it did not do so in order.
        self.has_ended = False
        self.error: ssl.SSLError | None = None

    def encrypt(self, data: bytes) -> bytes:
        self.session.write(data)
        return self.outgoing.read()

    def decrypt(self, data: bytes) -> bytes:
        """The text of all whole records so far, up to the session's end."""
        self.incoming.write(data)
        records = []
        try:
            while self.incoming.pending and not self.has_ended:
                records.append(record := self.session.read(_RECORD_BYTES))
                self.has_ended = not record
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLError as error:
            self.has_ended, self.error = True, error.with_traceback(None)
        return b"".join(records)


def encrypt(layers: Sequence[TlsLayer], data: bytes) -> bytes:
    for layer in reversed(layers):
        data = layer.encrypt(data)
    return data


def is_tls_mismatch(error: Exception | None) -> bool:
    """Whether a handshake has failed for how one side is set up, so that it would fail again."""
    return isinstance(error, ssl.SSLError) and _MISMATCH.search(str(error)) is not None


@functools.lru_cache(maxsize=1)
def default_context(*_environment: str | None) -> ssl.SSLContext:
    """The default context, which is slow to make. Pass the variables that OpenSSL reads for it."""
    return ssl.create_default_context()


class Handshakes:
    """The exchanges on a new socket that come before the first request."""

    def __init__(self, sock: socket.socket) -> None:
        self._socket = sock
        self.layers: list[TlsLayer] = []

    async def start_tls(self, context: ssl.SSLContext, host: str) -> None:
        layer = TlsLayer(context, host)
        while True:
            try:
                layer.session.do_handshake()
                break
            except ssl.SSLWantReadError:
                await self._send(layer.outgoing.read())
                layer.incoming.write(await self._receive())
        await self._send(layer.outgoing.read())
        self.layers.append(layer)

    async def open_tunnel(self, request: bytes) -> None:
        await self._send(request)
        sent = b""
        while not (head := _PROXY_HEAD.match(sent)) and len(sent) < _MAX_PROXY_HEAD_BYTES:
            sent += await self._receive()
        if not (status := head and re.match(rb"HTTP/1\.[01] ([1-5]\d\d)", head[1])):
            raise ConnectionError("the proxy sent invalid HTTP")
        if not status[1].startswith(b"2"):
            raise TunnelRefused(int(status[1]))

    async def _send(self, data: bytes) -> None:
        if data:
            await asyncio.get_running_loop().sock_sendall(self._socket, encrypt(self.layers, data))

    async def _receive(self) -> bytes:
        if not (data := await asyncio.get_running_loop().sock_recv(self._socket, _RECORD_BYTES)):
            raise ConnectionError("it closed the connection")
        for layer in self.layers:
            data = layer.decrypt(data)
        return data
