"""Calls a chat-completions endpoint over HTTP. This is the only module that needs aiohttp."""

import asyncio
import contextlib
import io
import time
import urllib.request
from collections.abc import AsyncGenerator, AsyncIterator

from .._core import VERSION, Chunk, dumps
from .._dialects.errors import MAX_BODY_BYTES, http_error, is_retried
from .._redaction import Errors
from .._values import Limits, OpenParams
from .._values.errors import ProviderFailedError, StreamError, StreamInterruptedError
from ._body import spelling_of, to_body
from ._deltas import ReplyParser

try:
    import aiohttp
    from aiohttp.http import HttpProcessingError
    from yarl import URL
except ImportError as error:
    raise ImportError("the bridge needs aiohttp: install the extra seqlane[openai]") from error

_LOSSES = (aiohttp.ClientError, HttpProcessingError, OSError)

_CONNECT_SECONDS = 30
# Less than the 5 s after which many servers close an idle connection, as we might be sending.
_KEEP_ALIVE_SECONDS = 4
# For the end of a body after [DONE]. Reading it lets the connection be used again.
_LINGER_SECONDS = 0.1
_ERROR_BODY_SECONDS = 2
_MAX_HEADER_BYTES = 64 << 10
_MAX_MESSAGE_CHARS = 2000


class Endpoint:
    """Serves calls while `connections` is entered."""

    def __init__(self, base_url: str, api_key: str, limits: Limits) -> None:
        self._url = _completions_url(base_url)
        self._proxy = _proxy_for(self._url)
        self._spelling = spelling_of(self._url.host or "")
        # An event may escape its text more heavily than a frame does.
        self._limit = 2 * limits.max_frame_bytes
        self._errors = Errors("", [api_key, (self._proxy and self._proxy.password) or ""])
        self._headers = {
            "Accept": "text/event-stream",
            "Content-Type": "application/json",
            "User-Agent": f"seqlane/{VERSION}",
        }
        if not (api_key.isascii() and api_key.isprintable()):
            raise ValueError("the API key must be printable ASCII")
        if api_key:
            self._headers["Authorization"] = f"Bearer {api_key}"

    @contextlib.asynccontextmanager
    async def connections(self) -> AsyncIterator[None]:
        if self._url.scheme == "https":
            connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS)
        else:
            # llama.cpp closes a connection after a stream without saying so, which would fail the
            # next request. Without TLS, a new one costs little.
            connector = aiohttp.TCPConnector(limit=0, force_close=True)
        # The host bounds the number of streams and their silence, so aiohttp must not.
        async with aiohttp.ClientSession(
            connector=connector,
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            max_field_size=_MAX_HEADER_BYTES,
        ) as self._session:
            yield

    async def reply(self, model: str, call: OpenParams) -> AsyncGenerator[str | Chunk]:
        """The provider. A cancel leaves the response's block, which closes the connection."""
        parser, loss = ReplyParser(self._limit), ""
        try:
            async with await self._post(dumps(to_body(call, model, self._spelling))) as response:
                if response.status >= 300:
                    body = await _read_some(response, _ERROR_BODY_SECONDS)
                    raise http_error(response.status, response.headers, body, time.time())
                try:
                    while piece := await _read_next(response, parser):
                        for item in parser.feed(piece):
                            yield item
                except _LOSSES as error:
                    loss = f"lost the connection to the endpoint: {_describe(error)}"
                for item in parser.finish(loss):
                    yield item
                await _read_some(response, _LINGER_SECONDS)
        except StreamError as error:
            self._redact(error)
            raise

    async def _post(self, body: bytes) -> aiohttp.ClientResponse:
        try:
            # A redirect could take the prompt to a server that nobody named.
            return await self._session.post(
                self._url,
                data=io.BytesIO(body),
                headers=self._headers,
                proxy=self._proxy,
                allow_redirects=False,
            )
        except _LOSSES as error:
            kind = ProviderFailedError if _is_refusal(error) else StreamInterruptedError
            raise kind(f"no answer from the endpoint: {_describe(error)}") from None

    def _redact(self, error: StreamError) -> None:
        """Servers quote keys back, and neither the host nor `serve` need know this one."""
        if len(message := str(self._errors.redact(error))) > _MAX_MESSAGE_CHARS:
            error.args = (f"{message[:_MAX_MESSAGE_CHARS]}…",)


def _completions_url(base_url: str) -> URL:
    # The messages do not quote it, in case it holds a key.
    try:
        url = URL(base_url)
    except ValueError:
        raise ValueError("the base URL is not a URL") from None
    if url.scheme not in ("http", "https") or not url.host:
        raise ValueError("the base URL must start with http:// or https:// and a host")
    if url.user or url.password:
        raise ValueError("the base URL must not hold credentials: use OPENAI_API_KEY")
    path = url.raw_path.rstrip("/").removesuffix("/chat/completions")
    return url.with_path(f"{path}/chat/completions", encoded=True, keep_query=True)


def _proxy_for(url: URL) -> URL | None:
    """By the usual variables. aiohttp's `trust_env` would also let ~/.netrc clash with the key."""
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(f"{url.host}:{url.port}"):
        return None
    with contextlib.suppress(ValueError):
        parsed = URL(proxy if "://" in proxy else f"http://{proxy}")
        if parsed.scheme in ("http", "https"):
            return parsed
    raise ValueError("the proxy in the environment must be an http:// or https:// URL")


async def _read_next(response: aiohttp.ClientResponse, parser: ReplyParser) -> bytes:
    """The next piece of the body, or nothing if there is no more to wait for."""
    if parser.done:
        return b""
    # A page that stalls must be reported as what it is, and not as a silent model.
    if parser.seems_no_stream and response.content_type != "text/event-stream":
        return await _read_some(response, _ERROR_BODY_SECONDS)
    return await response.content.readany()


async def _read_some(response: aiohttp.ClientResponse, seconds: float) -> bytes:
    """What comes of the body in that time, up to about `MAX_BODY_BYTES`."""
    body = bytearray()
    with contextlib.suppress(*_LOSSES):
        async with asyncio.timeout(seconds):
            while len(body) < MAX_BODY_BYTES and (piece := await response.content.readany()):
                body += piece
    return bytes(body)


def _is_refusal(error: Exception) -> bool:
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return not is_retried(error.status)
    return isinstance(error, aiohttp.ClientConnectorCertificateError)


def _describe(error: Exception) -> str:
    """Without the URL that aiohttp would quote: its query may hold a key, and users see this."""
    match error:
        case aiohttp.ClientHttpProxyError():
            return f"the proxy answered {error.status}"
        case aiohttp.ClientResponseError():
            return f"invalid HTTP: {' '.join(error.message.split())}"
        case TimeoutError():
            return "timed out"
    return str(error) or type(error).__name__
