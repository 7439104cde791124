"""Calls a source, and copies what it gives to a reply's log."""

import asyncio
import contextlib
import inspect
import types
from collections.abc import AsyncIterable, AsyncIterator, Callable, Generator

from .._core import Chunk, Sink
from .._errors import exception_for
from .._stream import Stream
from .._values import Usage


class Source:
    """What `start` was given. It is called once."""

    def __init__(self, make: Callable[[], object]) -> None:
        self._make = make
        self._stream: Stream | None = None
        self._open = contextlib.AsyncExitStack()

    @property
    def usage(self) -> Usage | None:
        """An endpoint's stream has one that came in no chunk."""
        return None if self._stream is None else self._stream.usage

    async def copy_to(self, sink: Sink) -> None:
        """Return at the source's clean end. However it ends, `aclose` must follow."""
        chunks = self._make()
        while not isinstance(chunks, AsyncIterable):
            if not inspect.isawaitable(chunks):
                raise TypeError(f"a source gives an async iterable, not {type(chunks).__name__}")
            chunks = await chunks
        self._close_later(chunks)
        if isinstance(chunks, Stream):
            self._stream = chunks
            if sink.tap(chunks):
                return await _copy_stream(chunks, sink)
        if (iterator := aiter(chunks)) is not chunks:
            self._close_later(iterator)
        await _copy_items(iterator, sink)

    async def aclose(self) -> None:
        await self._open.aclose()

    def _close_later(self, items: object) -> None:
        if close := getattr(items, "aclose", None):
            self._open.push_async_callback(close)


@types.coroutine
def _copy_stream(stream: Stream, sink: Sink) -> Generator[object, None, None]:
    """The sink takes chunks as they arrive, so this wakes only for a backlog and for the end."""
    while (waiter := sink.copy(stream)) is not None:
        yield waiter


async def _copy_items(items: AsyncIterator[object], sink: Sink) -> None:
    append = sink.append
    async for item in items:
        if append(item):
            if isinstance(item, Chunk) and item.error is not None:
                raise exception_for(item.error)
            await asyncio.sleep(0)
