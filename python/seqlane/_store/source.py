"""Calls a reply's source, and copies what it gives to the reply's log."""

import asyncio
import inspect
import types
from collections.abc import AsyncIterable, AsyncIterator, Callable, Coroutine, Generator
from contextvars import ContextVar
from typing import Any, NamedTuple

from .._core import Chunk, Opening, Sink
from .._errors import ErrorFactory, exception_for
from .._stream import Stream


class SourceScope(NamedTuple):
    """What a store shares with the code that one reply's source and `on_end` run or start."""

    errors: ErrorFactory
    # Tasks that read on the source's behalf. The reply's end waits for them as for the source.
    tasks: set[asyncio.Task[None]]


SCOPE: ContextVar[SourceScope | None] = ContextVar("seqlane_source", default=None)


async def copy_source(source: Callable[[], object], sink: Sink, to_close: list[Any]) -> None:
    """Return at the source's clean end. What has a clean-up left to run is added to `to_close`."""
    chunks = source()
    while not hasattr(chunks, "__aiter__"):
        if isinstance(chunks, Opening):
            sink.expect_stream(chunks.dialect if chunks.is_streamed else None)
        elif not inspect.isawaitable(chunks):
            raise TypeError(f"a source gives an async iterable, not {type(chunks).__name__}")
        chunks = await chunks
    if isinstance(chunks, Stream):
        return await _copy_stream(chunks, sink)
    opened: list[AsyncIterable[object]] = [chunks]
    try:
        if (iterator := aiter(chunks)) is not chunks:
            opened.append(iterator)
        await in_slices(_copy_items(iterator, sink), sink.resume)
    finally:
        # A generator that has ended has no frame, and nothing left to close.
        to_close += [it for it in opened if getattr(it, "ag_frame", True) and hasattr(it, "aclose")]


async def _copy_stream(stream: Stream, sink: Sink) -> None:
    sink.expect_stream(None)
    try:
        if sink.tap(stream):
            return await _wait_for_tap(stream, sink)
        await stream.ready()  # A kept reply may learn its dialect only with its first chunk.
        sink.copy_details()
        await in_slices(_copy_items(stream, sink), sink.resume)
    finally:
        stream.cancel()
        sink.copy_details()


@types.coroutine
def _wait_for_tap(stream: Stream, sink: Sink) -> Generator[object, None, None]:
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


@types.coroutine
def in_slices(
    work: Coroutine[Any, Any, None], resume: Callable[[], None]
) -> Generator[object, object, None]:
    """Await `work`, and call `resume` before each step, so that the steps can be timed."""
    step: Callable[[Any], object] = work.send
    given: object = None
    while True:
        resume()
        try:
            awaited = step(given)
        except StopIteration:
            return
        try:
            step, given = work.send, (yield awaited)
        except BaseException as thrown:
            step, given = work.throw, thrown
