"""Asyncio delivery: waiting reads on top of the core's non-blocking ones.

A read takes its data in the same step that returns it, so a cancelled read has taken nothing.
That is why the iterators are classes: an async generator closes when a read of it is cancelled.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Generic, Self, TypeVar

from ._core import OVER, WAITING, Chunk
from ._delivery import Delivery
from ._errors import StreamError
from ._reply import Reply
from ._stats import StreamStats
from ._values import Usage

_T = TypeVar("_T")

_READER_WAITING = "another task is already reading this stream"
_COLLECT_PAUSED = "a cancelled collect() holds part of this reply; call collect() again"


class Stream:
    """One reply: its chunks in order, then a normal stop if it is complete or else an exception.

    Streams come from `Provider.stream` and `Router.open`. One task may read at a time. A read that
    is cancelled or times out loses nothing. Leaving `async with` cancels the stream; `break` alone
    does not.
    """

    __slots__ = ("__weakref__", "_collected", "_delivery", "_error", "_refusal", "_take_chunk")

    def __init__(self, delivery: Delivery) -> None:
        self._delivery = delivery
        self._take_chunk = delivery.reader.take_chunk
        self._refusal: str | None = None
        self._error: StreamError | None = None
        self._collected: list[Chunk] | None = None

    @property
    def id(self) -> str:
        return self._delivery.id

    @property
    def usage(self) -> Usage | None:
        """The highest-seq usage received, read or not. It survives a cancel."""
        return self._delivery.reader.usage()

    @property
    def stats(self) -> StreamStats:
        return self._delivery.stats()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Chunk:
        if self._refusal is None and (chunk := self._take_chunk()) is not None:
            return chunk
        return await self._wait_for(self._take_chunk)

    def batches(self) -> AsyncIterator[list[Chunk]]:
        """Yield lists of the chunks that are ready, never waiting to fill one."""
        return _View(self, self._delivery.reader.take_batch)

    def text(self) -> AsyncIterator[str]:
        """Yield the text that is ready, merged and never empty. Other chunks are discarded."""
        return _View(self, self._delivery.reader.take_text)

    async def collect(self) -> Reply:
        """Read the whole reply. An error carries what came before it, as `partial`.

        If the call is cancelled, the next call carries on from there.
        """
        reader = self._delivery.reader
        if self._refusal is _READER_WAITING:
            raise RuntimeError(_READER_WAITING)
        if self._collected is None and reader.delivered():
            raise RuntimeError("collect() cannot follow another read; see Reply.from_chunks")
        chunks, self._collected, self._refusal = self._collected or [], None, None
        try:
            async for merged in _View(self, reader.take_merged):
                chunks += merged
        except StreamError as error:
            self._collected = chunks or None
            error.partial = Reply.from_chunks(chunks)
            raise
        except BaseException:
            if chunks:
                self._collected, self._refusal = chunks, _COLLECT_PAUSED
            raise
        return Reply.from_chunks(chunks)

    def cancel(self) -> None:
        """Stop the stream and free its backlog. Safe to repeat, and after the end."""
        self._delivery.cancel()

    async def aclose(self) -> None:
        """The same as `cancel`; it never suspends."""
        self.cancel()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self.cancel()

    def __repr__(self) -> str:
        return f"<Stream {self.id} {'finished' if self._delivery.finished else 'open'}>"

    def __del__(self) -> None:
        # The collector can run anywhere, so the work is only scheduled.
        delivery = self._delivery
        if not delivery.finished:
            try:
                delivery.loop.call_soon_threadsafe(delivery.cancel)
            except RuntimeError:  # The loop is closed, so no callback can run.
                delivery.cancel()

    async def _wait_for(self, take: Callable[[], _T | None]) -> _T:
        """Finish a read for which `take` had nothing: no data, or the reader's turn used up."""
        if self._refusal is not None:
            raise RuntimeError(self._refusal)
        delivery = self._delivery
        reader = delivery.reader
        self._refusal = _READER_WAITING
        try:
            while (readiness := reader.poll()) != OVER:
                if readiness != WAITING:
                    await asyncio.sleep(0)
                elif asyncio.get_running_loop() is delivery.loop:
                    delivery.waiter = delivery.loop.create_future()
                    await delivery.waiter
                else:
                    raise RuntimeError("this stream belongs to another event loop or process")
                reader.begin_turn()
                if (item := take()) is not None:
                    return item
        finally:
            self._refusal = delivery.waiter = None
        self._error = self._error or delivery.error()
        raise self._error.with_traceback(None) if self._error else StopAsyncIteration


class _View(Generic[_T]):
    """Another way to read a stream, which it keeps alive."""

    __slots__ = ("_stream", "_take")

    def __init__(self, stream: Stream, take: Callable[[], _T | None]) -> None:
        self._stream = stream
        self._take = take

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> _T:
        if self._stream._refusal is None and (item := self._take()) is not None:
            return item
        return await self._stream._wait_for(self._take)
