"""A stream as server-sent events, for any web framework, and such events as a stream."""

import asyncio
import inspect
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Iterable

from ._core import (
    Opening,
    dialect_header,
    dumps,
    event_reads,
    is_whole_answer,
    resumed_at,
    take_answer,
)
from ._errors import SeqlaneError, StreamError, error_response
from ._events import HEARTBEAT, event_stream, events_for, started
from ._pieces import stream_of
from ._router.waits import resolve
from ._stream import Stream
from ._values import Limits
from ._values.checks import check_type
from ._values.limits import DEFAULT_LIMITS

__all__ = ["events", "parse", "respond"]

# How long a response's status waits for the first chunk. Proxies give up after 30 to 60 s.
_STATUS_SECONDS = 15.0
_HEARTBEAT_SECONDS = 15.0
_EVENT_HEADERS = {
    "content-type": "text/event-stream; charset=utf-8",
    # Caches and compressing proxies would hold events back, and so would nginx.
    "cache-control": "no-cache, no-transform",
    "x-accel-buffering": "no",
}

_HttpResponse = tuple[int, dict[str, str], AsyncGenerator[bytes, None]]


def events(
    stream: Stream, *, heartbeat: float | None = _HEARTBEAT_SECONDS
) -> AsyncGenerator[bytes, None]:
    """The stream as server-sent events, with a comment after each `heartbeat` seconds of silence.

    An `event` chunk goes as it is. Any other is named by its type, with a JSON object as its data.
    A failure ends the events, in the stream's dialect. Closing the result cancels the stream.
    """
    return event_stream(stream, event_reads(check_type("stream", stream, Stream)), heartbeat)


def parse(
    pieces: AsyncIterable[str | bytes], dialect: str, *, limits: Limits = DEFAULT_LIMITS
) -> Stream:
    """A stream of the server-sent events in `pieces`, which may be split anywhere.

    `dialect` is `vercel`, `ag-ui`, `chat`, `responses` or `messages`. A task reads `pieces` and
    closes it. After a complete reply's last event, it may run on for `limits.shutdown_timeout`.
    """
    if not isinstance(pieces, AsyncIterable):
        raise TypeError(f"pieces must be an async iterable, not {type(pieces).__name__}")
    check_type("dialect", dialect, str)
    return stream_of(pieces, dialect, check_type("limits", limits, Limits))


async def respond(
    source: Stream | Awaitable[Stream],
    *,
    encode: Callable[[Stream], AsyncIterable[bytes]] = events,
) -> _HttpResponse:
    """The status, headers and body of a response that sends `source`, a `Stream` or its `Opening`.

    A failure within 15 s and before the first chunk is an HTTP error. After that, the status is 200
    and a failure is an event. An answer that was not streamed goes whole. Closing the body, or
    cancelling this call, cancels the stream.
    """
    if not isinstance(source, Stream | Opening):
        if not inspect.isawaitable(source):
            raise TypeError(f"source must be an Opening or a Stream, not {type(source).__name__}")
        try:
            source = await source
        except SeqlaneError as error:
            return _error(error)
    start = _Start(source)
    try:
        stream = await start.wait(_STATUS_SECONDS if start.is_streamed else None)
    except BaseException as error:
        start.cancel()
        if not isinstance(error, SeqlaneError):
            raise
        # An `EventSource` never comes back after any status but 200.
        if start.is_resumed and isinstance(error, StreamError) and error.retryable:
            return 200, dict(_EVENT_HEADERS), _each([events_for(error, None)])
        return _error(error)
    if stream is not None and is_whole_answer(stream):
        answer = take_answer(stream)
        return 200, _json_headers(answer.total_bytes), _each(answer)
    if stream is not None and resumed_at(stream) == "end":
        stream.cancel()
        return 204, {}, _each([])  # This is what makes an `EventSource` stop.
    headers = dict(_EVENT_HEADERS)
    if header := dialect_header((start.stream or start).dialect):
        headers.update([header])
    if stream is not None and encode is events:  # This saves each token one generator's step.
        body = event_stream(stream, event_reads(stream), _HEARTBEAT_SECONDS, catches=Exception)
        return 200, headers, body
    return 200, headers, started(_body(start, stream, encode))


class _Start:
    """Opens a source and waits for its first chunk, in a task that can outlast the status."""

    def __init__(self, source: Stream | Opening) -> None:
        self.stream = source if isinstance(source, Stream) else None
        self._opening = None if isinstance(source, Stream) else source
        self.dialect = source.dialect
        self.is_streamed = (
            not is_whole_answer(source) if isinstance(source, Stream) else source.is_streamed
        )
        self._loop = asyncio.get_running_loop()
        self._waiter: asyncio.Future[None] | None = None
        self._task = self._loop.create_task(self._run(source))

    @property
    def is_resumed(self) -> bool:
        """Whether it is an `attach` with a cursor, and has not found its reply."""
        return self.stream is None and self._opening is not None and self._opening.is_resumed

    async def wait(self, seconds: float | None) -> Stream | None:
        """The stream once it has a chunk or a clean end, or `None` if `seconds` pass first."""
        # `asyncio.wait` would take one more turn of the loop for every request.
        if not self._task.done():
            self._waiter = waiter = self._loop.create_future()
            timer = (
                None if seconds is None else self._loop.call_later(seconds, resolve, waiter, None)
            )
            try:
                await waiter
            finally:
                if timer is not None:
                    timer.cancel()
        return self._task.result() if self._task.done() else None

    def cancel(self) -> None:
        self._task.cancel()
        self._task.add_done_callback(self._clean_up)
        if self.stream is not None:
            self.stream.cancel()

    async def _run(self, source: Stream | Opening) -> Stream:
        try:
            self.stream = stream = source if isinstance(source, Stream) else await source
            if resumed_at(stream) == "start":
                await stream.ready()
            return stream
        finally:
            if self._waiter is not None:
                resolve(self._waiter, None)

    def _clean_up(self, task: "asyncio.Task[Stream]") -> None:
        if not task.cancelled():
            task.exception()  # Nobody is left to tell, so asyncio need not log it.
        if self.stream is not None:
            self.stream.cancel()
        elif self._opening is not None:
            self._opening.close()


async def _body(
    start: _Start, stream: Stream | None, encode: Callable[[Stream], AsyncIterable[bytes]]
) -> AsyncGenerator[bytes]:
    pieces = None
    try:
        yield b""
        while stream is None:
            yield HEARTBEAT
            stream = await start.wait(_HEARTBEAT_SECONDS)
        async for piece in (pieces := encode(stream)):
            yield piece
    except Exception as error:
        yield events_for(error, start.stream, start.dialect)
        if not isinstance(error, SeqlaneError):
            raise
    finally:
        (stream or start).cancel()
        if (close := getattr(pieces, "aclose", None)) is not None:
            await close()


async def _each(pieces: Iterable[bytes]) -> AsyncGenerator[bytes]:
    for piece in pieces:
        yield piece


def _error(error: SeqlaneError) -> _HttpResponse:
    status, headers, document = error_response(error)
    body, headers = dumps(document), {name.lower(): value for name, value in headers.items()}
    return status, headers | _json_headers(len(body)), _each([body])


def _json_headers(length: int) -> dict[str, str]:
    return {"content-type": "application/json", "content-length": str(length)}
