"""An endpoint's connections on one event loop: makes them, and keeps idle ones for a while."""

import asyncio

import aiohttp
from aiohttp.http import HttpProcessingError

from .._errors import ProviderFailedError, StreamInterruptedError, is_retried
from .._router.waits import Deadline, Signal
from ._address import Address
from ._connection import HttpConnection

# Includes the name's look-up, a proxy's tunnel and TLS.
_CONNECT_SECONDS = 30.0
# An idle connection is closed after once to twice this time.
_KEEP_SECONDS = 15.0
# More than a packet takes to any place on Earth and back.
_LONGEST_ROUND_TRIP_SECONDS = 0.5


class ConnectionPool:
    def __init__(self, address: Address) -> None:
        # At most this, as the quickest connecting has shown.
        self.round_trip_seconds = _LONGEST_ROUND_TRIP_SECONDS
        self._address = address
        # The stream table bounds their number, and none is ever given back to the connector.
        self._connector = aiohttp.TCPConnector(limit=0, force_close=True)
        self._all: set[HttpConnection] = set()
        # In the order in which they became idle, with whether the last sweep saw them.
        self._idle: dict[HttpConnection, bool] = {}
        self._sweep: Deadline | None = None
        self._closed_one = Signal()

    def take_idle(self) -> HttpConnection | None:
        """The one that was used last, so that those which are not needed grow old."""
        while self._idle:
            connection, _ = self._idle.popitem()
            if connection.is_open:
                return connection
        return None

    async def connect(self) -> HttpConnection:
        """Raises a `StreamError` that is not yet redacted."""
        url, proxy, loop = self._address.url, self._address.proxy, asyncio.get_running_loop()
        timeout, start = aiohttp.ClientTimeout(connect=_CONNECT_SECONDS), loop.time()
        try:
            request = aiohttp.ClientRequest("POST", url, proxy=proxy, loop=loop)
            lease = await self._connector.connect(request, [], timeout)
            if lease.closed:
                lease.close()
                raise ConnectionError("it closed the connection")
        except (aiohttp.ClientError, HttpProcessingError, OSError, ValueError) as error:
            kind = ProviderFailedError if _is_refusal(error) else StreamInterruptedError
            raise kind(f"no answer from the endpoint: {_describe(error)}") from None
        self.round_trip_seconds = min(self.round_trip_seconds, loop.time() - start)
        self._all.add(connection := HttpConnection(self, lease))
        return connection

    def keep(self, connection: HttpConnection) -> None:
        self._idle[connection] = False
        if self._sweep is None:
            self._sweep = Deadline(_KEEP_SECONDS, self._close_old)

    def forget(self, connection: HttpConnection) -> None:
        self._all.discard(connection)
        self._idle.pop(connection, None)
        self._closed_one.fire()

    async def aclose(self) -> None:
        if self._sweep is not None:
            self._sweep.cancel()
        for connection in list(self._all):
            connection.close()
        await self._closed_one.until(lambda: not self._all)
        await self._connector.close()

    def _close_old(self) -> None:
        idle, self._idle, self._sweep = self._idle, {}, None
        for connection, was_seen in idle.items():
            if was_seen:
                connection.close()
            else:
                self._idle[connection] = True
        if self._idle:
            self._sweep = Deadline(_KEEP_SECONDS, self._close_old)


def _is_refusal(error: Exception) -> bool:
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return not is_retried(error.status)
    return isinstance(error, aiohttp.ClientConnectorCertificateError)


def _describe(error: Exception) -> str:
    """Without the URL that aiohttp would quote, as its query may hold a key."""
    match error:
        case aiohttp.ClientHttpProxyError():
            return f"the proxy answered {error.status}"
        case aiohttp.ClientResponseError():
            return f"the proxy sent invalid HTTP: {' '.join(error.message.split())}"
        case TimeoutError():
            return f"no connection within {_CONNECT_SECONDS:g} s"
    return str(error) or type(error).__name__
