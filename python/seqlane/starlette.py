"""A stream as the response of a FastAPI or Starlette route. Needs `seqlane[starlette]`."""

import asyncio
from collections.abc import AsyncIterable, Awaitable, Callable, Mapping

from . import sse
from ._core import dumps
from ._errors import error_response
from ._stream import Stream

try:
    from starlette.requests import HTTPConnection
    from starlette.responses import Response
    from starlette.types import Receive, Scope, Send
except ImportError as error:
    raise ImportError("starlette is needed: install the extra seqlane[starlette]") from error

__all__ = ["EventResponse", "error_handler"]

# This is nginx's status for a client that has left. Only logs and metrics see it.
_CLIENT_LEFT = 499


class EventResponse(Response):
    """Sends `source`, a `Stream` or its `Opening`, as the server-sent events that `encode` makes.

    It follows the rules of `sse.respond`, and has `status_code` in place of its 200. A client that
    leaves cancels the stream at once.
    """

    media_type = "text/event-stream"

    def __init__(
        self,
        source: Stream | Awaitable[Stream],
        *,
        encode: Callable[[Stream], AsyncIterable[bytes]] = sse.events,
        headers: Mapping[str, str] | None = None,
        status_code: int = 200,
    ) -> None:
        if not isinstance(source, Stream | Awaitable):
            raise TypeError(f"source must be an Opening or a Stream, not {type(source).__name__}")
        self._source = source
        self._encode = encode
        self._has_started = False
        self.status_code = status_code
        self.background = None
        self.raw_headers = _raw(headers or {})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # A server need not tell a sender that its client has gone, and none tells a silent one.
        client_leaves = asyncio.timeout(None)
        try:
            async with client_leaves:
                watch = asyncio.create_task(_expire_on_leaving(receive, client_leaves))
                try:
                    await self._send_all_but_end(send)
                finally:
                    watch.cancel()
        except OSError:  # A `TimeoutError` is one too.
            if not client_leaves.expired():
                raise
            if not self._has_started:  # An HTTP middleware raises if no response comes.
                await Response(status_code=_CLIENT_LEFT)(scope, receive, send)
        else:
            await send({"type": "http.response.body", "body": b""})
        if self.background is not None:
            await self.background()

    async def _send_all_but_end(self, send: Send) -> None:
        status, headers, body = await sse.respond(self._source, encode=self._encode)
        try:
            self.status_code = self.status_code if status == 200 else status
            if "content-length" in headers:  # The app's headers for events would be wrong for JSON.
                self.headers.update(headers)
            given = dict(self.raw_headers)
            raw = [*(each for each in _raw(headers) if each[0] not in given), *self.raw_headers]
            start = {"type": "http.response.start", "status": self.status_code, "headers": raw}
            await send(start)
            # A client that leaves can stop a send before it has done anything.
            self._has_started = True
            # Resuming this task passes through every middleware's frame. A new task has none.
            await asyncio.create_task(_send_each(send, body))
        finally:
            await body.aclose()


async def error_handler(request: HTTPConnection, error: Exception) -> Response:
    """Answers with `error_response`. Pass it to `app.add_exception_handler(SeqlaneError, ...)`."""
    status, headers, body = error_response(error)
    return Response(dumps(body), status, headers, "application/json")


def _raw(headers: Mapping[str, str]) -> list[tuple[bytes, bytes]]:
    return [(k.lower().encode("latin-1"), v.encode("latin-1")) for k, v in headers.items()]


async def _send_each(send: Send, pieces: AsyncIterable[bytes]) -> None:
    async for piece in pieces:
        await send({"type": "http.response.body", "body": piece, "more_body": True})


async def _expire_on_leaving(receive: Receive, timeout: asyncio.Timeout) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    timeout.reschedule(0)
