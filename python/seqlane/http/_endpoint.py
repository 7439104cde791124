"""A model's HTTP endpoint, as a provider of streams."""

import asyncio
import contextlib
import dataclasses
import math
from collections.abc import Awaitable, Callable, Iterable, Mapping
from ssl import SSLContext
from typing import Any, NamedTuple, Self

from .._core import CheckedBody, Feed, Opening, dumps
from .._errors import BadRequestError, ErrorFactory, StreamError
from .._router.call import Call, Unsent
from .._router.table import StreamTable
from .._routing.choice import Candidate, Route, Routed, Routes, check_retries, open_stream
from .._stream import Stream
from .._values import Limits, Summary
from .._values.checks import check_items, check_not_blank, check_str, check_type
from .._values.limits import DEFAULT_LIMITS, event_bounds
from ._address import KEY_HEADERS, Address, check_headers
from ._exchange import Exchange, Prepare
from ._pool import ConnectionPool

_Observer = Callable[[str, Exchange], None]


class _HttpRequest(NamedTuple):
    """A call's request, as it was when the call was made."""

    body: CheckedBody
    headers: dict[str, str]
    has_own_key: bool
    # The origin of the call's first target, for which any secret in `headers` is meant.
    origin: str
    observe: _Observer | None


class Endpoint(Routed):
    """Relays requests to the model API at `url`, and gives each reply's events as they came.

    The URL's path tells the dialect, unless `dialect` does: `chat`, `responses` or `messages`.
    `model` replaces the model of every body. No key is read from the environment. Before each
    attempt, `await prepare(headers, body)` gives the `(headers, body)` to send.
    """

    def __init__(
        self,
        url: str,
        *,
        api_key: str | None = None,
        headers: Mapping[str, str] | None = None,
        model: str | None = None,
        dialect: str | None = None,
        prepare: Prepare | None = None,
        ssl: SSLContext | None = None,
        limits: Limits = DEFAULT_LIMITS,
        secrets: Iterable[str] = (),
        on_done: Callable[[Summary], object] | None = None,
    ) -> None:
        api_key = "" if api_key is None else check_str("api_key", api_key).strip()
        if model is not None:
            check_not_blank("model", check_str("model", model))
        if prepare is not None and not callable(prepare):
            raise TypeError("prepare must be an async function or None")
        if ssl is not None:
            check_type("ssl", ssl, SSLContext)
        self._address = address = Address(url, dialect, api_key, headers)
        secrets = [*check_items("secrets", secrets, check_str), *address.secrets]
        table = StreamTable(limits, ErrorFactory("", secrets, f"endpoint {address.ref}"), on_done)
        self._target = _EndpointTarget(address, table, model, prepare, ssl)
        self._candidate = candidate = Candidate(self._target)
        place = {"dialect": address.dialect, "origin": address.url.origin}
        route = Route(lambda: [candidate], open_call, address.ref, model or "", **place)
        super().__init__({route: None})

    @property
    def ref(self) -> str:
        """The URL, without its user and query."""
        return self._address.ref

    @property
    def dialect(self) -> str:
        return self._address.dialect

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
        waits = retries > 0 or first_chunk_timeout is not None
        return open_call(self.routes, body, retries, first_chunk_timeout, waits, headers, metadata)

    async def aclose(self) -> None:
        """Interrupt the unfinished streams, and close every connection. Safe to repeat."""
        self._target.close()
        self._candidate.changed.fire()
        await asyncio.sleep(0)  # A transport closes its socket in the loop's next turn.

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        return f"<Endpoint {self.ref}>"


def open_call(
    routes: Routes,
    body: Any,
    retries: int,
    first_chunk_timeout: float | None,
    until_first_chunk: bool,
    headers: Mapping[str, str] | None,
    metadata: Mapping[str, str] | None = None,
    observe: _Observer | None = None,
) -> Opening:
    """The opening of a call to `routes`, which are endpoints of one dialect.

    An SDK's transport gives `observe`, which gets the stream's id and the exchange of each attempt.
    """
    first, metadata = next(iter(routes)), _check_metadata(metadata)
    try:
        checked_body, headers = CheckedBody(_encode(body)), check_headers(headers)
    except ValueError as error:
        # The open raises a client's bad input, so that a response can answer it with 400.
        return Opening(_refuse(str(error)))
    if has_own_key := not KEY_HEADERS.isdisjoint(headers):
        routes = {route: routes[route] for route in routes if route.origin == first.origin}
    if observe is None:
        # These may be a client's, passed on. On a shared front end, another `host` would take the
        # endpoint's key to another server.
        headers = {k: v for k, v in headers.items() if k not in ("host", "proxy-authorization")}
    request = _HttpRequest(checked_body, headers, has_own_key, first.origin, observe)
    is_streamed = checked_body.is_streamed
    call = Call(request, metadata, first_chunk_timeout if is_streamed else None)
    opening = open_stream(routes, call, len(routes) + retries, until_first_chunk, has_own_key)
    return Opening(opening, dialect=first.dialect, is_streamed=is_streamed)


async def _refuse(why: str) -> Stream:
    raise BadRequestError(why)


class _EndpointTarget:
    """Opens an endpoint's streams. Each event loop that it is used on has its own connections."""

    def __init__(
        self,
        address: Address,
        table: StreamTable,
        model: str | None,
        prepare: Prepare | None,
        context: SSLContext | None,
    ) -> None:
        self.is_closed = False
        self._address = address
        self._table = table
        self._model = model
        self._prepare = prepare
        self._context = context
        self._max_bytes, self._read_ahead_bytes = event_bounds(table.limits)
        self._by_loop: dict[asyncio.AbstractEventLoop, ConnectionPool] = {}

    def open(self, call: Call) -> Awaitable[Stream]:
        table, address, body = self._table, self._address, call.request.body
        if self.is_closed:
            raise Unsent(table.errors.disconnected("the endpoint is closed", None))
        call.model = self._model or body.model
        exchange = Exchange(table, call, address, self._connections())
        stream = table.register(None, call, exchange)
        exchange.feed = Feed(stream, address.dialect, body, self._max_bytes, self._read_ahead_bytes)
        if call.request.observe is not None:
            call.request.observe(stream.id, exchange)
        exchange.start(body.pieces(self._model), self._prepare)
        return Feed.accepted(stream) if self._prepare is None else self._prepared(stream, exchange)

    def close(self) -> None:
        self.is_closed = True
        self._table.lose("the endpoint is closed")
        while self._by_loop:
            loop, connections = self._by_loop.popitem()
            if loop.is_running() and loop is not asyncio.get_running_loop():
                loop.call_soon_threadsafe(connections.close)
            else:
                connections.close()

    async def _prepared(self, stream: Stream, exchange: Exchange) -> Stream:
        """The stream once it is accepted, unless `prepare` has raised a `BadRequestError`."""
        try:
            return await Feed.accepted(stream)
        except StreamError:
            if not isinstance(error := exchange.open_error, BadRequestError):
                raise
        raise self._table.errors.redact(error)

    def _connections(self) -> ConnectionPool:
        loop = asyncio.get_running_loop()
        if (connections := self._by_loop.get(loop)) is None:
            for closed in [each for each in list(self._by_loop) if each.is_closed()]:
                if abandoned := self._by_loop.pop(closed, None):
                    abandoned.close()
            connections = self._by_loop[loop] = ConnectionPool(self._address, self._context)
        return connections


def _encode(body: object) -> bytes:
    """The body as JSON. It may be any value, so that the core can say that it is no object."""
    if isinstance(body, bytes | bytearray | memoryview):
        return bytes(body)
    if dataclasses.is_dataclass(body):
        raise TypeError(f"body must be a mapping or JSON in bytes, not {type(body).__name__}")
    body = dict(body) if isinstance(body, Mapping) else body
    try:
        return dumps(body)
    except ValueError as error:
        cause = str(error)
    with contextlib.suppress(RecursionError):  # Its fault is then its depth, or a cycle.
        if (place := _place_of_nan(body)) is not None:
            cause = f"body{place} is NaN or infinite"
    raise ValueError(f"the body is not valid JSON: {cause}")


def _place_of_nan(value: object) -> str | None:
    """The subscripts that lead to the first number in `value` that JSON does not have, if any."""
    if isinstance(value, float):
        return None if math.isfinite(value) else ""
    if isinstance(value, dict | list | tuple):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            if (place := _place_of_nan(each)) is not None:
                return f"[{key!r}]{place}"
    return None


def _check_metadata(metadata: Mapping[str, str] | None) -> dict[str, str]:
    if metadata is None:
        return {}
    items = check_type("metadata", metadata, Mapping).items()
    return {check_str("a key of metadata", k): check_str("metadata", v) for k, v in items}
