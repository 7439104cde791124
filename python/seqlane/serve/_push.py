"""The writer to which an engine pushes a reply's chunks."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeAlias

from .._core import NativeReplyWriter, NativeSession
from .._values import OpenParams

# How long a caller of `drain` may keep the loop to itself. A generator gets as long.
_TURN_SECONDS = 0.001


class ReplyWriter(NativeReplyWriter):
    """Takes the chunks of one reply from a `push_provider`.

    `write(item)` sends a `str` or a `Chunk`, on the loop's thread. It never waits, and after the
    reply's end it does nothing. While `is_paused`, what it takes is queued, up to the sidecar's
    `max_stream_bytes` and `max_total_bytes`. Past those, the reply ends as interrupted.
    """

    __slots__ = ("_resumed", "_turn_ends")

    def __init__(self, session: NativeSession, key: int, /) -> None:
        # There is no event unless a `drain` has had to wait.
        self._resumed: asyncio.Event | None = None
        self._turn_ends = 0.0

    async def drain(self) -> None:
        """Wait until the host and the pipe have room, or the reply has ended.

        It also lets the loop turn every millisecond, so that other streams and cancels get through.
        """
        if self._has_ended or time.monotonic() > self._turn_ends:
            if self._is_inherited:  # A turn of the loop would run the parent's work in its fork.
                return
            await asyncio.sleep(0)
            self._turn_ends = time.monotonic() + _TURN_SECONDS
        while self.is_paused:
            self._resumed = self._resumed or asyncio.Event()
            self._resumed.clear()
            self._call_when_resumed(self._resumed.set)
            await self._resumed.wait()


PushHandler: TypeAlias = Callable[[OpenParams, ReplyWriter], Awaitable[object]]
