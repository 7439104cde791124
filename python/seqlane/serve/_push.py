"""The writer to which an engine pushes a reply's chunks."""

import asyncio
from collections.abc import Callable
from contextvars import Context
from typing import Protocol

from .._core import Chunk, NativePushQueue, Sender
from .._errors import StreamInterruptedError
from .._values import Limits


class ReplyOwner(Protocol):
    """What a queue needs of the connection's replies."""

    def follow(self, flags: int) -> None: ...
    async def obey(self, sender: Sender, flags: int) -> None: ...
    def fail(self, sender: Sender, error: Exception) -> None: ...


class ReplyWriter:
    """Takes the chunks of one reply from a `push_provider`.

    `write(item)` sends a `str` or a `Chunk`, on the loop's thread. It never waits, and after the
    reply's end it does nothing. While `is_paused`, what it takes is queued, up to the sidecar's
    `max_stream_bytes` and `max_total_bytes`. Past those, the reply ends as interrupted.
    """

    __slots__ = ("_queue", "write")

    def __init__(self, queue: "PushQueue") -> None:
        self._queue = queue
        # The native method itself, so that a token costs no Python call.
        self.write: Callable[[str | Chunk], None] = queue.write

    @property
    def is_paused(self) -> bool:
        """Whether the host or the pipe has no room."""
        return self._queue.is_paused

    async def drain(self) -> None:
        """Wait until the host and the pipe have room, or the reply has ended."""
        await self._queue.wait_for_room()


class PushQueue(NativePushQueue):
    """What one provider has pushed while its stream was blocked, and the task that sends it."""

    __slots__ = ("_emptying", "_owner", "_sender", "_wants_room")

    def __init__(self, sender: Sender, limits: Limits, owner: ReplyOwner, /) -> None:
        self._sender = sender
        self._owner = owner
        # There is no such task unless the stream has been blocked.
        self._emptying: asyncio.Task[None] | None = None
        self._wants_room = False

    async def wait_for_room(self) -> None:
        while self.is_paused:
            self._wants_room = True
            await asyncio.wait([self._start_emptying()])

    def close(self) -> bool:
        """Take no more. Returns whether any is still to be sent."""
        self._close()
        self._wants_room = False
        return self._has_backlog

    async def wait_until_sent(self) -> None:
        while self._has_backlog:
            await asyncio.wait([self._start_emptying()])

    def release(self) -> None:
        """Let go of the queue and its task, once the reply has ended."""
        self._discard()
        if self._emptying is not None:
            self._emptying.cancel()

    def _start_emptying(self) -> asyncio.Task[None]:
        if self._emptying is None or self._emptying.done():
            self._emptying = asyncio.create_task(self._empty_queue(), context=Context())
        return self._emptying

    async def _empty_queue(self) -> None:
        try:
            while flags := self._send_queued():
                if self._has_backlog or self._wants_room or flags & Sender.NOT_SENT:
                    await self._owner.obey(self._sender, flags)
                else:
                    return self._owner.follow(flags)
        except Exception as error:
            self._owner.fail(self._sender, error)

    # The rest is `PushEvents`, which `write` calls.

    def follow(self, flags: int) -> None:
        self._owner.follow(flags)

    def began_to_queue(self) -> None:
        self._start_emptying()

    def overflowed(self, why: str) -> None:
        error = StreamInterruptedError(f"the sidecar's queue is full: {why}", reason="overflow")
        self._owner.fail(self._sender, error)
