"""Calls a source, and copies what it gives to a reply's log."""

import asyncio
import inspect
import types
from collections.abc import AsyncIterable, Callable, Generator

from .._core import Chunk, Sink
from .._streams.stream import Stream
from .._values import Usage
from .._values.causes import exception_for


class Source:
    """What `start` was given. It is called once."""

    def __init__(self, make: Callable[[], object]) -> None:
        self._make = make
        self._stream: Stream | None = None

    @property
    def usage(self) -> Usage | None:
        """An endpoint's stream has one that came in no chunk."""
        return None if self._stream is None else self._stream.usage

    async def copy_to(self, sink: Sink) -> None:
        """Return at the source's clean end. It is closed on every way out."""
        chunks = self._make()
        while not isinstance(chunks, AsyncIterable):
            if not inspect.isawaitable(chunks):
                raise TypeError(f"a source gives an async iterable, not {type(chunks).__name__}")
            chunks = await chunks
        if not isinstance(chunks, Stream):
            return await _copy_items(chunks, sink)
        async with chunks as self._stream:
            await (_copy_stream if sink.tap(chunks) else _copy_items)(chunks, sink)


@types.coroutine
def _copy_stream(stream: Stream, sink: Sink) -> Generator[object, None, None]:
    """The sink takes chunks as they arrive, so this wakes only for a backlog and for the end."""
    while (waiter := sink.copy(stream)) is not None:
        yield waiter


async def _copy_items(items: AsyncIterable[object], sink: Sink) -> None:
    iterator, append = aiter(items), sink.append
    try:
        async for item in iterator:
            if append(item):
                if isinstance(item, Chunk) and item.error is not None:
                    raise exception_for(item.error)
                await asyncio.sleep(0)
    finally:
        for each in (iterator,) if iterator is items else (iterator, items):
            if close := getattr(each, "aclose", None):
                await close()
