"""A reply as its reader sees it."""

from typing import Self

from ._core import NativeStream
from ._values import Reply, StreamStats


class Stream(NativeStream):
    """One reply: its chunks in order, then a normal stop if it is complete or else an exception.

    One task may read at a time. A read that is cancelled or times out loses nothing. Leaving
    `async with` cancels the stream, and so does dropping it; `break` alone does not.
    """

    __slots__ = ()
    __del__ = NativeStream.__abandon__

    @property
    def stats(self) -> StreamStats:
        return StreamStats(**self._snapshot().stats)

    async def ready(self) -> None:
        """Wait for the first chunk of any type, or for the outcome, and take nothing.

        Raises if the stream failed before any chunk.
        """
        await self._ready()

    async def collect(self) -> Reply:
        """Read the whole reply. An error carries what came before it, as `partial`.

        If the call is cancelled, the next call carries on from there.
        """
        return await self._collect()

    async def aclose(self) -> None:
        """Cancel the stream, as `cancel` does. It never suspends."""
        self.cancel()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self.cancel()

    def __repr__(self) -> str:
        return f"<Stream {self.id} {'finished' if self._snapshot().outcome else 'open'}>"
