"""A reply as its reader sees it."""

from collections.abc import AsyncGenerator, AsyncIterator, Coroutine
from typing import Any, Self

from .._core import Chunk, Mode, Read
from .._values import Reply, StreamStats, Usage
from .._values.errors import StreamError
from .delivery import Delivery
from .view import View


class Stream:
    """One reply: its chunks in order, then a normal stop if it is complete or else an exception.

    Streams come from `Provider.stream` and `Router.open`. One task may read at a time. A read that
    is cancelled or times out loses nothing. Leaving `async with` cancels the stream; `break` alone
    does not.
    """

    __slots__ = ("__weakref__", "_delivery", "_partial")

    def __init__(self, delivery: Delivery) -> None:
        self._delivery = delivery
        self._partial: Reply | None = None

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
        return View(self._read(Mode.CHUNK))

    def __anext__(self) -> Coroutine[Any, Any, Chunk]:
        return self._read(Mode.CHUNK)

    def batches(self) -> AsyncGenerator[list[Chunk], None]:
        """Yield lists of the chunks that are ready, never waiting to fill one."""
        return View(self._read(Mode.BATCH))

    def text(self) -> AsyncGenerator[str, None]:
        """Yield the text that is ready, merged and never empty. Other chunks are discarded."""
        return View(self._read(Mode.TEXT))

    async def ready(self) -> None:
        """Wait for the first chunk of any type, or for the outcome, and take nothing.

        Raises if the stream failed before any chunk.
        """
        if not await self._read(Mode.READY) and self._delivery.reason():
            raise self._delivery.outcome()

    async def collect(self) -> Reply:
        """Read the whole reply. An error carries what came before it, as `partial`.

        If the call is cancelled, the next call carries on from there.
        """
        if self._partial is None:
            reply: Reply = await self._read(Mode.COLLECT)
            if self._delivery.reader.error_fields() is None:
                return reply
            self._partial = reply
        raise self._error_with_partial()

    def cancel(self) -> None:
        """Stop the stream and free its backlog. Safe to repeat, and after the end."""
        self._delivery.cancel()

    async def aclose(self) -> None:
        """The same as `cancel`; it never suspends."""
        self.cancel()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._delivery.cancel()

    def __repr__(self) -> str:
        return f"<Stream {self.id} {'finished' if self._delivery.finished else 'open'}>"

    def __del__(self) -> None:
        # The collector can run anywhere, so the work is only scheduled.
        delivery = self._delivery
        if not delivery.finished:
            try:
                delivery.alarm.loop.call_soon_threadsafe(delivery.cancel)
            except RuntimeError:  # The loop is closed, so no callback can run.
                delivery.cancel()

    def _read(self, mode: Mode) -> Read:
        return Read(self, self._delivery, self._delivery.reader, mode)

    def _error_with_partial(self) -> BaseException:
        """Built out here, as a local variable in the raising frame would make a cycle."""
        error = self._delivery.outcome()
        if isinstance(error, StreamError):
            error.partial = self._partial
        return error
