"""A model's HTTP endpoint, as a provider of streams."""

import asyncio
import dataclasses
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, NamedTuple, Self

from .._core import Feed, Opening, dumps, prepare_body
from .._errors import BadRequestError, ErrorFactory
from .._router.call import Call, Unsent
from .._router.table import StreamTable
from .._routing.choice import Candidate, Route, Routed, check_retries, open_stream
from .._stream import Stream
from .._values import Limits, Summary
from .._values.checks import check_items, check_not_blank, check_str, check_type
from .._values.limits import DEFAULT_LIMITS
from ._address import Address, check_headers
from ._answer import WholeAnswer
from ._exchange import Exchange
from ._pool import ConnectionPool

# Without `Limits.read_ahead_bytes`. The rest of a reply can wait in the endpoint, at no cost here.
_READ_AHEAD_BYTES = 256 << 10


class _Outgoing(NamedTuple):
    """A call's request, as it was when the call was made."""

    body: bytes
    headers: dict[str, str]
    # A client's bad input is raised by the open, where a response can answer it with 400.
    fault: str = ""


class Endpoint(Routed):
    """Relays requests to the model API at `url`, and gives each reply's events as they came.

    The URL's path tells the dialect, unless `dialect` does: `chat`, `responses` or `messages`.
    `model` replaces the model of every body. No key is read from the environment.
    """

    def __init__(
        self,
        url: str,
        *,
        api_key: str | None = None,
        headers: Mapping[str, str] | None = None,
        model: str | None = None,
        dialect: str | None = None,
        limits: Limits = DEFAULT_LIMITS,
        secrets: Iterable[str] = (),
        on_done: Callable[[Summary], object] | None = None,
    ) -> None:
        api_key = "" if api_key is None else check_str("api_key", api_key).strip()
        if model is not None:
            check_not_blank("model", check_str("model", model))
        address = Address(url, dialect, api_key, headers)
        secrets = [*check_items("secrets", secrets, check_str), *address.secrets]
        table = StreamTable(limits, ErrorFactory("", secrets, f"endpoint {address.ref}"), on_done)
        self._target = _EndpointTarget(address, model, table)
        candidates = [Candidate(self._target)]
        self._changed = candidates[0].changed
        self._route = Route(lambda: candidates, address.ref, dialect=address.dialect)
        self._routes = {self._route: None}

    @property
    def ref(self) -> str:
        """The URL, without its user and query."""
        return self._route.ref

    @property
    def dialect(self) -> str:
        return self._route.dialect

    def stream(
        self,
        body: Mapping[str, Any] | bytes | bytearray,
        *,
        headers: Mapping[str, str] | None = None,
        metadata: Mapping[str, str] | None = None,
        retries: int = 0,
        first_chunk_timeout: float | None = None,
    ) -> Opening:
        """Send `body` and open its reply: use the result in `async with`, or await it.

        Each event is one `event` chunk. If the body does not ask to stream, the JSON answer is the
        reply's text. With `retries` or `first_chunk_timeout` the open lasts until the first chunk.
        """
        check_retries(retries, first_chunk_timeout)
        call = self._call(body, first_chunk_timeout, headers=headers, metadata=metadata)
        until_first_chunk = retries > 0 or first_chunk_timeout is not None
        return Opening(open_stream(self._routes, call, 1 + retries, until_first_chunk))

    async def aclose(self) -> None:
        """Interrupt the unfinished streams, and close every connection. Safe to repeat."""
        self._target.refuse_streams()
        self._changed.fire()
        await self._target.close_connections()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        return f"<Endpoint {self.ref}>"

    def _call(self, request: Any, first_chunk_timeout: float | None, **options: Any) -> Call:
        metadata = _check_metadata(options.get("metadata"))
        try:
            outgoing = _Outgoing(_encode(request), check_headers(options.get("headers")))
        except ValueError as error:
            outgoing = _Outgoing(b"", {}, str(error))
        return Call(outgoing, metadata, first_chunk_timeout)


class _EndpointTarget:
    """Opens an endpoint's streams. Each event loop that it is used on has its own connections."""

    def __init__(self, address: Address, model: str | None, table: StreamTable) -> None:
        self.is_closed = False
        self._address = address
        self._model = model
        self._table = table
        # An event may escape its text more heavily than a frame does.
        self._max_bytes = 2 * table.limits.max_frame_bytes
        self._read_ahead_bytes = table.limits.read_ahead_bytes or _READ_AHEAD_BYTES
        self._by_loop: dict[asyncio.AbstractEventLoop, ConnectionPool] = {}

    def open(self, call: Call) -> Awaitable[Stream]:
        table, address, max_bytes = self._table, self._address, self._max_bytes
        body, headers, fault = call.request
        if fault:
            raise BadRequestError(fault)
        try:
            body, is_streamed = prepare_body(body, self._model)
        except ValueError as error:
            raise BadRequestError(str(error)) from None
        if not is_streamed:
            call = dataclasses.replace(call, first_chunk_timeout=None)
        if self.is_closed:
            raise Unsent(table.errors.disconnected("the endpoint is closed", None))
        exchange = Exchange(table, call, self._connections(), max_bytes, headers)
        stream = table.register(None, call, exchange)
        if not is_streamed:
            stream.__class__ = WholeAnswer
        feed = Feed(table, stream, address.dialect, is_streamed, max_bytes, self._read_ahead_bytes)
        exchange.start(feed, address.request(body, headers))
        return Feed.accepted(stream)

    def refuse_streams(self) -> None:
        self.is_closed = True
        self._table.lose("the endpoint is closed")

    async def close_connections(self) -> None:
        while self._by_loop:
            loop, connections = self._by_loop.popitem()
            if loop is asyncio.get_running_loop():
                await connections.aclose()
            elif loop.is_running():
                asyncio.run_coroutine_threadsafe(connections.aclose(), loop)

    def _connections(self) -> ConnectionPool:
        loop = asyncio.get_running_loop()
        if (connections := self._by_loop.get(loop)) is None:
            for closed in [each for each in list(self._by_loop) if each.is_closed()]:
                self._by_loop.pop(closed, None)
            connections = self._by_loop[loop] = ConnectionPool(self._address)
        return connections


def _encode(body: object) -> bytes:
    """Any JSON is encoded here, so that the open can say that it is no object."""
    if isinstance(body, bytes | bytearray | memoryview):
        return bytes(body)
    if dataclasses.is_dataclass(body):
        raise TypeError(f"body must be a mapping or JSON in bytes, not {type(body).__name__}")
    try:
        return dumps(dict(body) if isinstance(body, Mapping) else body)
    except ValueError as error:
        raise ValueError(f"the body is not valid JSON: {error}") from None


def _check_metadata(metadata: Mapping[str, str] | None) -> dict[str, str]:
    if metadata is None:
        return {}
    items = check_type("metadata", metadata, Mapping).items()
    return {check_str("a key of metadata", k): check_str("metadata", v) for k, v in items}
