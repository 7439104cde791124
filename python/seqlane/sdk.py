"""An HTTP client for the official SDKs, under which a cut reply raises. Needs `seqlane[sdk]`."""

import math
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping

from ._core import BodyCheck, Opening, Scheduler, dumps, event_reads, is_whole_answer, take_answer
from ._errors import BadRequestError, ErrorFactory, StreamError, error_response, json_object
from ._errors.endpoint import body_failure
from ._router.waits import Deadline
from ._routing.choice import Routes
from ._routing.fallback import Fallback
from ._stream import Stream
from ._values import Failure, Limits, Summary
from ._values.checks import check_callback, check_seconds
from ._values.limits import event_bounds
from ._values.loose import as_object

try:
    import httpx2
except ImportError as error:
    raise ImportError("httpx2 is needed: install the extra seqlane[sdk]") from error

from .http import Endpoint
from .http._endpoint import open_call
from .http._exchange import Exchange

__all__ = ["http_client"]

# A target gets only these of the SDK's headers. The rest were meant for another server.
_FORWARDED = ("anthropic-version", "anthropic-beta", "openai-beta", "traceparent", "tracestate")
_WITHOUT_BODY = ("GET", "HEAD", "DELETE")
# Other requests that a model's events may answer: a resumed response, Claude on Vertex, and the
# older completions.
_CHECKED_PATHS = {
    "responses": re.compile(r"/responses/[^/]+$"),
    "messages": re.compile(r"/anthropic/.+:streamRawPredict$"),
    "chat": re.compile(r"/completions$"),
}
# A model call has its dialect under this key of its `extensions`, which a redirect inherits.
_DIALECT_KEY = "seqlane.dialect"
# These describe how the endpoint framed its body, which the SDK gets in another form.
_FRAMING = ("content-encoding", "content-length", "transfer-encoding")
# The SDK would apply a target's values of these to its own base URL.
_ORIGIN_BOUND = ("set-cookie", "location")
# The comma that joins two cookies, unlike the one in a date, comes before a name and its `=`.
_COOKIE_SEPARATOR = re.compile(rb", (?=[^\s;,=]+=)")
# An open must have a timeout, so this one is a year.
_NO_TIMEOUTS = Limits(idle_timeout=None, open_timeout=365 * 86_400)
# A query may differ in every call, so the endpoints that are kept for URLs have to be bounded.
_MAX_ENDPOINTS = 256


def http_client(
    *targets: Endpoint | Fallback,
    first_chunk_timeout: float | None = None,
    on_done: Callable[[Summary], object] | None = None,
) -> httpx2.AsyncClient:
    """A client to give as `http_client` to `openai.AsyncOpenAI` or `anthropic.AsyncAnthropic`.

    A model call goes to the one of `targets` that has its dialect. With no targets, it goes where
    the SDK sent it, and `on_done` gets its `Summary`. Closing the client closes no target.
    """
    check_seconds("first_chunk_timeout", first_chunk_timeout)
    check_callback("on_done", on_done)
    if targets and on_done is not None:
        raise ValueError("on_done cannot go with targets: give it to each Endpoint")
    by_dialect: dict[str, Routes] = {}
    for target in targets:
        dialect = isinstance(target, Endpoint | Fallback) and next(iter(target.routes)).dialect
        if not dialect:
            kind = type(target).__name__
            raise TypeError(f"a target must be an Endpoint or a Fallback of endpoints, not {kind}")
        if dialect in by_dialect:
            raise ValueError(f"two targets have the dialect {dialect}: put them in one Fallback")
        by_dialect[dialect] = target.routes
    transport = _EndpointTransport(by_dialect, first_chunk_timeout, on_done)
    # An SDK would adopt any `timeout` that was set here, in place of its own.
    return httpx2.AsyncClient(transport=transport, follow_redirects=True)


class _EndpointTransport(httpx2.AsyncBaseTransport):
    """Sends a model call through an `Endpoint`, and any other request through httpx2."""

    def __init__(
        self,
        targets: Mapping[str, Routes],
        first_chunk_timeout: float | None,
        on_done: Callable[[Summary], object] | None,
    ) -> None:
        self._targets = targets
        self._origins = {route.origin for routes in targets.values() for route in routes}
        self._first_chunk_timeout = first_chunk_timeout
        self._on_done = on_done
        # The endpoints of a client without targets, by URL. The least recently used is first.
        self._endpoints: dict[str, Endpoint] = {}
        # Only a whole client reads the environment's proxies. Its limits are the SDKs' own.
        limits = httpx2.Limits(max_connections=1000, max_keepalive_connections=100)
        self._plain_client = httpx2.AsyncClient(limits=limits)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if (dialect := _dialect_of_request(request)) is None:
            return await self._send_other(request)
        request.extensions[_DIALECT_KEY] = dialect
        headers = dict(httpx2.Headers(request.headers.raw, encoding="latin-1").items())
        if not self._targets:
            routes = self._endpoint_for(str(request.url), dialect).routes
        elif dialect in self._targets:
            routes = self._targets[dialect]
            headers = {name: headers[name] for name in _FORWARDED if name in headers}
        else:
            return _not_found(f"has no target for the dialect {dialect}")
        call = _ModelCall(request, dialect, has_target=bool(self._targets))
        body, timeout = await request.aread(), self._first_chunk_timeout
        opening = open_call(routes, body, 0, timeout, True, headers, observe=call.observe)
        return await call.respond(opening)

    async def aclose(self) -> None:
        while self._endpoints:
            await self._endpoints.popitem()[1].aclose()
        await self._plain_client.aclose()

    async def _send_other(self, request: httpx2.Request) -> httpx2.Response:
        origin = f"{request.url.scheme}://{request.url.netloc.decode()}"
        # A count of tokens, for one, would take a private target's prompts to the SDK's vendor.
        if self._targets and request.method not in _WITHOUT_BODY and origin not in self._origins:
            return _not_found(f"sends nothing to {origin}, which has no target: use another client")
        response = await self._plain_client.send(request, stream=True)
        known = (name for name, path in _CHECKED_PATHS.items() if path.search(request.url.path))
        dialect = request.extensions.get(_DIALECT_KEY) or next(known, None)
        is_events = response.headers.get("content-type", "").startswith("text/event-stream")
        if not (dialect and is_events and response.is_success):
            return response
        headers = [each for each in response.headers.multi_items() if each[0] not in _FRAMING]
        body = _Body(_checked(response, dialect), response.aclose)
        return httpx2.Response(response.status_code, headers=headers, stream=body)

    def _endpoint_for(self, url: str, dialect: str) -> Endpoint:
        endpoint = self._endpoints.pop(url, None)
        if endpoint is None:
            endpoint = Endpoint(url, dialect=dialect, limits=_NO_TIMEOUTS, on_done=self._on_done)
        self._endpoints[url] = endpoint
        if len(self._endpoints) > _MAX_ENDPOINTS:
            # Its replies run on, and its connections close once they have been idle for a while.
            del self._endpoints[next(iter(self._endpoints))]
        return endpoint


class _ModelCall:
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
        return self._response(exchange, _Body(self._events(stream, exchange), stream.aclose))

    def _respond_to_failure(self, error: StreamError, is_streamed: bool) -> httpx2.Response:
        if (exchange := self._exchanges.get(error.stream_id)) is not None:
            why, sent = exchange.rejected
            if why == "refused" and exchange.feed.status >= 300:
                # No compression was asked for, and a compressed body could not be masked.
                is_plain = exchange.headers.get("content-encoding", "identity") == "identity"
                body = self._masked(exchange, sent) if is_plain else b""
                return self._response(exchange, httpx2.ByteStream(body))
            if why == "error" and is_streamed:
                return self._response(exchange, _Body(self._failure_events(error)))
            if why in ("error", "stray") and error.status and not error.retryable:
                # The error came as a 200's body. At a transport error, the SDK would ask again.
                body = self._masked(exchange, sent)
                return self._response(exchange, httpx2.ByteStream(body), error.status)
        raise _transport_error(error) from error

    def _response(
        self, exchange: Exchange, body: httpx2.AsyncByteStream, status: int = 0
    ) -> httpx2.Response:
        status, headers = status or exchange.feed.status, []
        for name, joined in exchange.headers.items():
            if name in _FRAMING or (self._has_target and name in _ORIGIN_BOUND):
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
            yield _error_event(self._dialect, self._masked(exchange, sent), error.delivered == 0)
        raise _transport_error(error) from error

    def _masked(self, exchange: Exchange, sent: bytes) -> bytes:
        """What the endpoint sent, without the secrets of a target, which the SDK does not know."""
        return exchange.redact(sent.decode(errors="replace")).encode() if self._has_target else sent


class _Body(httpx2.AsyncByteStream):
    """A response's events. After `[DONE]`, OpenAI's client iterates again to drain the rest."""

    def __init__(
        self, events: AsyncIterator[bytes], close: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        self._events = events
        self._close = close

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._events

    async def aclose(self) -> None:
        if self._close is not None:
            await self._close()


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


def _dialect_of_request(request: httpx2.Request) -> str | None:
    """The dialect of a model call, or `None` for any other request."""
    if request.method != "POST":
        return None
    path = request.url.path.rstrip("/")
    if path.endswith("/messages"):  # OpenAI's threads have messages too.
        return "messages" if "anthropic-version" in request.headers else None
    if path.endswith("/responses"):
        return "responses"
    return "chat" if path.endswith("/chat/completions") else None


async def _checked(response: httpx2.Response, dialect: str) -> AsyncIterator[bytes]:
    """The body of a response that no `Endpoint` has fetched, which raises unless it is whole."""
    check, pieces = BodyCheck(dialect, event_bounds(_NO_TIMEOUTS)[0]), response.aiter_bytes()
    while True:
        why, sent = check.push(piece := await anext(pieces, None))
        # The SDK gets an error event, but no last event that would pass a failure off as an end.
        if piece is not None and why in ("", "finished", "error"):
            yield piece
        if why not in ("", "finished"):
            error = ErrorFactory("").stream_error(body_failure(why, sent, check.has_events), None)
            raise _transport_error(error) from error
        if piece is None:
            return


def _not_found(why: str) -> httpx2.Response:
    details = {"type": "not_found_error", "message": f"seqlane's http_client {why}"}
    return httpx2.Response(404, json={"type": "error", "error": details})


def _error_event(dialect: str, data: bytes, is_first: bool) -> bytes:
    """An endpoint's error event, of which the core keeps only the data."""
    event = json_object(data.decode()) or {}
    name = "response.failed" if event.get("type") == "response.failed" else "error"
    lines = [] if dialect == "chat" else [f"event: {name}".encode()]
    lines += [b"data: " + line for line in data.splitlines()]
    if dialect == "responses" and is_first:
        # The core has dropped the events that it held, and the SDK's helper must start with this.
        response = as_object(event.get("response"))
        response |= {"status": "in_progress", "error": None, "output": []}
        created = dumps({"type": "response.created", "response": response})
        lines = [b"event: response.created", b"data: " + created, b"", *lines]
    return b"\n".join([*lines, b"", b""])


def _transport_error(error: StreamError) -> httpx2.TransportError:
    is_timeout = error.reason in ("idle", "open_timeout")
    return (httpx2.ReadTimeout if is_timeout else httpx2.ReadError)(str(error))
