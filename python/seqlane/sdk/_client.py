"""The client, and its transport, which decides where each of an SDK's requests goes."""

import re
from collections.abc import Callable, Mapping

import httpx2

from .._routing.choice import Routes
from .._routing.fallback import Fallback
from .._values import Limits, Summary
from .._values.checks import check_callback, check_seconds
from ..http._endpoint import Endpoint, open_call
from ._bodies import checked
from ._model_call import ModelCall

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
        call = ModelCall(request, dialect, has_target=bool(self._targets))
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
        is_events = response.headers.get("content-type", "").lower().startswith("text/event-stream")
        if dialect and is_events and response.is_success:
            return checked(response, dialect)
        return response

    def _endpoint_for(self, url: str, dialect: str) -> Endpoint:
        endpoint = self._endpoints.pop(url, None)
        if endpoint is None:
            endpoint = Endpoint(url, dialect=dialect, limits=_NO_TIMEOUTS, on_done=self._on_done)
        self._endpoints[url] = endpoint
        if len(self._endpoints) > _MAX_ENDPOINTS:
            # Its replies run on, and its connections close once they have been idle for a while.
            del self._endpoints[next(iter(self._endpoints))]
        return endpoint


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


def _not_found(why: str) -> httpx2.Response:
    details = {"type": "not_found_error", "message": f"seqlane's http_client {why}"}
    return httpx2.Response(404, json={"type": "error", "error": details})
