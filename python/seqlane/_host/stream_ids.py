"""Keeps an id that is used again from mixing two replies."""

import asyncio
from collections.abc import Container

from .._streams.alarm import Alarm, Deadline
from .._streams.table import StreamTable
from .._values.errors import StreamInterruptedError
from .._wire.calls import Calls
from .._wire.cancels import Cancels

# A sidecar that has not ended a cancelled stream by now probably never will.
_OLD_END_TIMEOUT = 2.0


class StreamIds:
    """`unfinished` has the ids that the connection has opened and not seen finish."""

    def __init__(
        self, table: StreamTable, alarm: Alarm, calls: Calls, unfinished: Container[str]
    ) -> None:
        self.cancels = Cancels(calls, self._changed)
        self._table = table
        self._alarm = alarm
        self._unfinished = unfinished
        self._waiters: dict[str, set[asyncio.Event]] = {}

    async def wait_until_free(self, stream_id: str) -> None:
        """Wait for the end of an earlier stream with this id, or refuse the open."""
        # That stream may have left repeats in the pipe.
        if self._alarm.catch_up is not None:
            self._alarm.catch_up()
        # If it was dropped, or cancelled in another thread, its finish comes in the next turn.
        if stream_id in self._unfinished:
            await asyncio.sleep(0)
        if self.cancels.holds(stream_id) and self._table.connected:
            await self._wait_for_end(stream_id)
        if self._table.connected:
            self.check_ended(stream_id)
            # The table's own check would miss a stream that another thread has just cancelled.
            if stream_id in self._unfinished:
                raise ValueError(f"stream {stream_id!r} is already open")

    def check_ended(self, stream_id: str) -> None:
        if self.cancels.holds(stream_id):
            detail = "an earlier stream with this id may still send chunks; use a new id"
            raise self._table.errors.stream(StreamInterruptedError, "busy", detail, stream_id)

    def connection_lost(self) -> None:
        """No old stream's end will come now, so nobody need wait for one."""
        for waiters in self._waiters.values():
            for waiter in waiters:
                waiter.set()

    async def _wait_for_end(self, stream_id: str) -> None:
        over = asyncio.Event()
        waiters = self._waiters.setdefault(stream_id, set())
        waiters.add(over)
        seconds = min(_OLD_END_TIMEOUT, self._table.limits.open_timeout)
        timeout = Deadline(self._alarm, seconds, over.set)
        try:
            await over.wait()
        finally:
            timeout.cancel()
            waiters.remove(over)
            if not waiters:
                del self._waiters[stream_id]

    def _changed(self, stream_id: str) -> None:
        if stream_id in self._waiters and not self.cancels.holds(stream_id):
            for waiter in self._waiters[stream_id]:
                waiter.set()
