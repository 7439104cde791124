"""The writer to which an engine pushes a reply's chunks."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextvars import Context
from typing import Protocol, TypeAlias

from .._core import NativeReplyWriter, Sender
from .._errors import StreamInterruptedError
from .._values import Limits, OpenParams

# How long a caller of `drain` may keep the loop to itself. A generator gets as long.
_TURN_SECONDS = 0.001


class ReplyOwner(Protocol):
    """What a writer needs of the connection's replies."""

    def follow(self, flags: int) -> None: ...
    async def obey(self, sender: Sender, flags: int) -> None: ...
    def fail(self, sender: Sender, error: BaseException) -> None: ...


class ReplyWriter(NativeReplyWriter):
    """Takes the chunks of one reply from a `push_provider`.

    `write(item)` sends a `str` or a `Chunk`, on the loop's thread. It never waits, and after the
    reply's end it does nothing. While `is_paused`, what it takes is queued, up to the sidecar's
    `max_stream_bytes` and `max_total_bytes`. Past those, the reply ends as interrupted.
    """

    __slots__ = ("_emptying", "_owner", "_sender", "_turn_ends", "_wants_room")

    def __init__(self, sender: Sender, limits: Limits, owner: ReplyOwner, /) -> None:
        self._sender = sender
        self._owner = owner
        # The task that sends the queue. There is none unless the stream has been blocked.
        self._emptying: asyncio.Task[None] | None = None
        self._wants_room = False
        self._turn_ends = 0.0

    async def drain(self) -> None:
        """Wait until the host and the pipe have room, or the reply has ended.

        It also lets the loop turn every millisecond, so that other streams and cancels get through.
        """
        if self._sender.ended or time.monotonic() > self._turn_ends:
            await asyncio.sleep(0)
            self._turn_ends = time.monotonic() + _TURN_SECONDS
        while self.is_paused:
            self._wants_room = True
            await asyncio.wait([self._start_emptying()])

    async def run(self, provider: "PushHandler", call: OpenParams) -> None:
        """For the server's own use: run `provider`, and send what it wrote, even if it raises."""
        try:
            await provider(call, self)
        except Exception:
            await self._send_rest()
            raise
        else:
            await self._send_rest()
        finally:
            self._discard()
            if self._emptying is not None:
                self._emptying.cancel()

    async def _send_rest(self) -> None:
        self._close()
        self._wants_room = False
        while self._has_backlog:
            await asyncio.wait([self._start_emptying()])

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
            self._fail(error)

    # The rest is `PushEvents`, which `write` calls.

    def _follow(self, flags: int) -> None:
        self._owner.follow(flags)

    def _began_to_queue(self) -> None:
        self._start_emptying()

    def _overflowed(self, why: str) -> None:
        self._fail(StreamInterruptedError(f"the sidecar's queue is full: {why}", reason="overflow"))

    def _fail(self, error: BaseException) -> None:
        self._owner.fail(self._sender, error)


PushHandler: TypeAlias = Callable[[OpenParams, ReplyWriter], Awaitable[object]]
