"""A reply as its reader sees it."""

import weakref
from collections.abc import AsyncIterator, Coroutine
from typing import Any, Self

from .._core import Chunk, Mode, View
from .._values.errors import StreamError
from .._values.messages import Usage
from .._values.reply import Reply
from .._values.stats import StreamStats
from .delivery import Delivery


class Stream:
    """One reply: its chunks in order, then a normal stop if it is complete or else an exception.

    Streams come from `Provider.stream` and `Router.open`. One task may read at a time. A read that
    is cancelled or times out loses nothing. Leaving `async with` cancels the stream; `break` alone
    does not.
    """

    __slots__ = ("__weakref__", "_collected", "_delivery", "_error")

    def __init__(self, delivery: Delivery) -> None:
        self._delivery = delivery
        # Weak, or the traceback would tie the reader's frames into a cycle with this stream.
        self._error: weakref.ref[StreamError] | None = None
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

    def __aiter__(self) -> AsyncIterator[Chunk]:
        return View(self, self._delivery.reader, Mode.CHUNK)

    def __anext__(self) -> Coroutine[Any, Any, Chunk]:
        return View(self, self._delivery.reader, Mode.CHUNK).__anext__()

    def batches(self) -> AsyncIterator[list[Chunk]]:
        """Yield lists of the chunks that are ready, never waiting to fill one."""
        return View(self, self._delivery.reader, Mode.BATCH)

    def text(self) -> AsyncIterator[str]:
        """Yield the text that is ready, merged and never empty. Other chunks are discarded."""
        return View(self, self._delivery.reader, Mode.TEXT)

    async def collect(self) -> Reply:
        """Read the whole reply. An error carries what came before it, as `partial`.

        If the call is cancelled, the next call carries on from there.
        """
        reader = self._delivery.reader
        reader.reserve(False)
        if self._collected is None and reader.delivered():
            raise RuntimeError("collect() cannot follow another read; see Reply.from_chunks")
        chunks, self._collected = self._collected or [], None
        try:
            async for merged in View(self, reader, Mode.COLLECT):
                chunks += merged
        except StreamError as error:
            self._collected = chunks or None
            error.partial = Reply.from_chunks(chunks)
            raise
        except BaseException:
            self._collected = chunks or None
            reader.reserve(bool(chunks))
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

    def _new_waiter(self) -> object:
        """For `_core.Read`: what to yield to its task, to sleep until the stream's next event."""
        delivery = self._delivery
        delivery.waiter = waiter = delivery.loop.create_future()
        return next(waiter.__await__())

    def _outcome(self) -> BaseException:
        """For `_core.Read`: what to raise once every released chunk has been read."""
        error = (self._error and self._error()) or self._delivery.error()
        if error is None:
            return StopAsyncIteration()
        self._error = weakref.ref(error)
        return error.with_traceback(None)
