"""Keeps an id that is used again from mixing two replies."""

import asyncio
import contextlib
import functools
from collections.abc import Callable

from .._streams.alarm import Deadline
from .._streams.table import StreamTable
from .._values.errors import StreamInterruptedError

# A sidecar that has not ended a cancelled stream by now probably never will.
_OLD_END_TIMEOUT = 2.0


class IdWaiters:
    """The opens that wait for the end of an earlier stream with their id."""

    def __init__(self) -> None:
        self._wakers: dict[str, set[Callable[[], object]]] = {}

    async def wait(
        self, table: StreamTable, stream_id: str, is_held: Callable[[str], bool]
    ) -> bool:
        """Returns false if the id is still held when the time is up."""
        if not (is_held(stream_id) and table.connected):
            return True
        alarm, woken = table.alarm(), asyncio.Event()
        waker = functools.partial(alarm.loop.call_soon_threadsafe, woken.set)
        deadline = Deadline(alarm, min(_OLD_END_TIMEOUT, table.limits.open_timeout), woken.set)
        wakers = self._wakers.setdefault(stream_id, set())
        wakers.add(waker)
        try:
            while is_held(stream_id) and table.connected:
                if deadline.expired:
                    return False
                await woken.wait()
                woken.clear()
            return True
        finally:
            deadline.cancel()
            wakers.remove(waker)
            if not wakers:
                self._wakers.pop(stream_id, None)

    def wake(self, stream_id: str) -> None:
        """The id may have become free. This may be called from any thread."""
        for waker in list(self._wakers.get(stream_id, ())):
            with contextlib.suppress(RuntimeError):  # Its loop is closed.
                waker()

    def wake_all(self) -> None:
        for stream_id in list(self._wakers):
            self.wake(stream_id)


def id_not_free(table: StreamTable, stream_id: str) -> StreamInterruptedError:
    detail = "an earlier stream with this id may still send chunks; use a new id"
    return table.errors.stream(StreamInterruptedError, "busy", detail, stream_id)
