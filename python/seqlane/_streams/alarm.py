"""The one timer behind all the deadlines of a table on one event loop.

Deadlines run on the core's clock, which stands still while the loop is blocked. The alarm ticks
several times within the shortest timeout, and the lateness of each tick is what the clock leaves
out. So a new deadline needs no timer of its own, and no blocked time counts against a sidecar.
"""

import asyncio
import weakref
from collections.abc import Callable
from contextvars import Context
from typing import Any, Protocol

from .._core import Scheduler, Table
from .._values import Limits

_SHORTEST_TICK = 0.01
_LONGEST_TICK = 0.25

# All the tables on a loop share its turns.
_schedulers: weakref.WeakValueDictionary[asyncio.AbstractEventLoop, Scheduler]
_schedulers = weakref.WeakValueDictionary()


class Timed(Protocol):
    """Something with deadlines of its own, on the alarm's clock."""

    def next_deadline(self) -> float | None:
        """`None` if it does not need the alarm to tick."""

    def tick(self, now: float) -> None: ...


class Alarm:
    """It ticks while there are streams or deadlines, and calls `on_idle` when it stops."""

    def __init__(
        self,
        core: Table,
        limits: Limits,
        dispatch: Callable[[Any], None],
        on_idle: Callable[["Alarm"], None],
    ) -> None:
        self.loop = asyncio.get_running_loop()
        self.scheduler = _schedulers.setdefault(self.loop, Scheduler(self.loop))
        self.streams = 0
        self.timed: dict[Timed, None] = {}
        # Reads what is waiting, which may be the very answer that a deadline is about.
        self.catch_up: Callable[[], None] | None = None
        self._core = core
        self._dispatch = dispatch
        self._on_idle = on_idle
        self._timer: asyncio.TimerHandle | None = None
        self._due = 0.0
        timeouts = [limits.gap_timeout, limits.idle_timeout, limits.open_timeout]
        timeouts += [limits.start_timeout, limits.write_timeout, limits.shutdown_timeout]
        self._interval = self._usual_interval = _interval_for(min(filter(None, timeouts)))
        self._hurry_until = 0.0

    def tick_within(self, timeout: float) -> None:
        """From now on, tick often enough for this timeout."""
        self._usual_interval = min(_interval_for(timeout), self._usual_interval)
        self._interval = min(self._usual_interval, self._interval)

    def hurry_for(self, timeout: float) -> None:
        """Tick often enough for this timeout, until it has passed.

        No longer, because on a loop whose turns outlast the ticks, every deadline comes late.
        """
        if (interval := _interval_for(timeout)) < self._usual_interval:
            now = self.now()
            self._interval = min(interval, self._interval)
            self._hurry_until = max(now + timeout, self._hurry_until)
            self.ring_by(now + interval)

    def now(self) -> float:
        return self._core.clock(self.scheduler)

    def start(self) -> None:
        if self._timer is None:
            self._set(self._interval)

    def ring_by(self, deadline: float) -> None:
        """For a deadline that may come before the next tick."""
        self.start()
        if deadline < self._due and (now := self.now()) < self._due:
            self._set(deadline - now)

    def _set(self, delay: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        delay = max(delay, 0.0)
        self._core.tick(self.scheduler, delay)
        self._due = self.now() + delay
        self._timer = self.loop.call_later(delay, self._ring, context=Context())

    def _ring(self) -> None:
        if self.now() >= self._hurry_until:
            self._interval = self._usual_interval
        # The next tick is set first, so that nothing that goes wrong here can stop the clock.
        self._set(self._interval)
        deadline = self._next_deadline()
        if self.catch_up is not None and deadline is not None and deadline <= self.now():
            self.catch_up()
        self._dispatch(self._core.expire(self.scheduler))
        for timed in list(self.timed):
            timed.tick(self.now())
        if (deadline := self._next_deadline()) is not None:
            self.ring_by(deadline)
        elif not self.streams and self._timer is not None:
            self._timer.cancel()
            self._timer = None
            self._on_idle(self)

    def _next_deadline(self) -> float | None:
        deadlines = [timed.next_deadline() for timed in self.timed]
        deadlines.append(self._core.next_deadline(self.scheduler))
        return min((each for each in deadlines if each is not None), default=None)


def _interval_for(timeout: float) -> float:
    """A block of the loop can cost a timeout up to one interval."""
    return min(max(timeout / 4, _SHORTEST_TICK), _LONGEST_TICK)


class Deadline:
    """Calls `expire` after `seconds` on an alarm's clock, unless it is cancelled."""

    def __init__(self, alarm: Alarm, seconds: float, expire: Callable[[], object]) -> None:
        alarm.start()
        self.expired = False
        self._alarm = alarm
        self._time = alarm.now() + seconds
        self._expire = expire
        alarm.timed[self] = None
        alarm.ring_by(self._time)

    def cancel(self) -> None:
        self._alarm.timed.pop(self, None)

    def next_deadline(self) -> float:
        return self._time

    def tick(self, now: float) -> None:
        if now >= self._time and self in self._alarm.timed:
            self.cancel()
            self.expired = True
            self._expire()
