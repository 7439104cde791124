"""A stream as the response of a FastAPI or Starlette route. Needs `seqlane[starlette]`."""

import asyncio
from collections.abc import AsyncIterable, Awaitable, Callable, Mapping
from http import HTTPStatus

from . import sse
from ._core import dumps, resumed_at
from ._errors import SeqlaneError, error_response
from ._stream import Stream
from .http._answer import WholeAnswer

try:
    from starlette.responses import Response
    from starlette.types import Receive, Scope, Send
except ImportError as error:
    raise ImportError("starlette is needed: install the extra seqlane[starlette]") from error

__all__ = ["EventResponse"]

# nginx's status for it, which only logs and metrics see.
_CLIENT_LEFT = 499
_EVENT_HEADERS = {
    b"content-type": b"text/event-stream; charset=utf-8",
    # Caches and compressing proxies would hold events back, and so would nginx.
    b"cache-control": b"no-cache, no-transform",
    b"x-accel-buffering": b"no",
}


class EventResponse(Response):
    """Sends `source`, a `Stream` or its `Opening`, as the server-sent events that `encode` makes.

    The status waits for the first chunk, so a failure before that is an HTTP error. An endpoint's
    answer that was not streamed goes whole. A client that leaves cancels the stream at once.
    """

    def __init__(
        self,
        source: Stream | Awaitable[Stream],
        *,
        encode: Callable[[Stream], AsyncIterable[bytes]] = sse.events,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        if not isinstance(source, Stream | Awaitable):
            raise TypeError(f"source must be an Opening or a Stream, not {type(source).__name__}")
        self._source = source
        self._encode = encode
        self._has_started = False
        self.status_code = 200
        self.background = None
        self.init_headers(headers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # A server need not tell a sender that its client has gone, and none tells a silent one.
        client_leaves = asyncio.timeout(None)
        watch = asyncio.create_task(_expire_on_leaving(receive, client_leaves))
        try:
            async with client_leaves:
                rest = await self._send_all_but_end(send)
        except OSError:  # It is a `TimeoutError` too.
            if not client_leaves.expired():
                raise
            if not self._has_started:  # An HTTP middleware raises if no response comes.
                await Response(status_code=_CLIENT_LEFT)(scope, receive, send)
        else:
            watch.cancel()
            await send({"type": "http.response.body", "body": rest})
        finally:
            watch.cancel()
        if self.background is not None:
            await self.background()

    async def _send_all_but_end(self, send: Send) -> bytes:
        """Returns the last of the body."""
        stream = None
        try:
            try:
                stream = self._source if isinstance(self._source, Stream) else await self._source
                if isinstance(stream, WholeAnswer):
                    return await self._send_json(send, (await stream.collect()).text.encode())
                if (place := resumed_at(stream)) == "start":
                    await stream.ready()
            except SeqlaneError as error:
                self.status_code, headers, body = error_response(error)
                self.headers.update(headers)
                return await self._send_json(send, dumps(body))
            if place == "end":  # This is what makes an `EventSource` stop.
                self.status_code = HTTPStatus.NO_CONTENT.value
                await self._start(send, {})
            else:
                await self._send_events(send, self._encode(stream))
            return b""
        finally:
            if stream is not None:
                stream.cancel()

    async def _send_events(self, send: Send, pieces: AsyncIterable[bytes]) -> None:
        try:
            await self._start(send, _EVENT_HEADERS)
            # Resuming this task passes through every middleware's frame. A new task has none.
            await asyncio.create_task(_send_each(send, pieces))
        finally:
            if (close := getattr(pieces, "aclose", None)) is not None:
                await close()

    async def _send_json(self, send: Send, body: bytes) -> bytes:
        self.headers.update({"content-type": "application/json", "content-length": str(len(body))})
        await self._start(send, {})
        return body

    async def _start(self, send: Send, defaults: Mapping[bytes, bytes]) -> None:
        given = dict(self.raw_headers)
        headers = [*(each for each in defaults.items() if each[0] not in given), *self.raw_headers]
        await send({"type": "http.response.start", "status": self.status_code, "headers": headers})
        # Only now, as a client that leaves can stop a send before it has done anything.
        self._has_started = True


async def _send_each(send: Send, pieces: AsyncIterable[bytes]) -> None:
    async for piece in pieces:
        await send({"type": "http.response.body", "body": piece, "more_body": True})


async def _expire_on_leaving(receive: Receive, timeout: asyncio.Timeout) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    timeout.reschedule(0)
