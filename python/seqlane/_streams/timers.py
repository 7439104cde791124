"""Timers that do not hold a blocked event loop against the sidecar."""

import asyncio
from collections.abc import Callable

from .._values.limits import Limits

_SHORTEST_TICK = 0.01
_LONGEST_TICK = 0.25
# A timer that fires later than this was held up by the host's own code.
_STALL = 0.02


class Deadline:
    """Calls `expire` after `seconds`, or later if the loop was blocked when they ran out."""

    __slots__ = ("_handle",)

    def __init__(self, seconds: float, expire: Callable[[], None]) -> None:
        loop = asyncio.get_running_loop()
        self._handle = loop.call_later(seconds, self._due, loop.time() + seconds, seconds, expire)

    def _due(self, when: float, seconds: float, expire: Callable[[], None]) -> None:
        loop = asyncio.get_running_loop()
        if (stall := loop.time() - when) > _STALL:
            self._handle = loop.call_later(min(stall, seconds), expire)
        else:
            expire()

    def cancel(self) -> None:
        self._handle.cancel()


class Alarm:
    """The one timer behind the deadlines of all a router's streams on one loop.

    It ticks several times within the shortest timeout. So it meets a new deadline without being
    reset, and the lateness of each tick tells how long the loop was blocked. `expire` takes that
    stall, and returns the time to the next deadline.
    """

    def __init__(self, limits: Limits, expire: Callable[[float], float | None]) -> None:
        quarters = [each / 4 for each in (limits.gap_timeout, limits.idle_timeout) if each]
        self._tick = max(min([*quarters, _LONGEST_TICK]), _SHORTEST_TICK)
        self._expire = expire
        self._loop = asyncio.get_running_loop()
        self.streams = 0
        self._set(self._tick)

    def _set(self, delay: float) -> None:
        self._handle = self._loop.call_later(delay, self._ring, self._loop.time() + delay)

    def _ring(self, when: float) -> None:
        until_next = self._expire(self._loop.time() - when)
        if self.streams:
            self._set(self._tick if until_next is None else min(until_next, self._tick))

    def cancel(self) -> None:
        self._handle.cancel()
