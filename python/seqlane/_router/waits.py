"""Timeouts and waits that do not count the time in which the event loop was blocked."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import TypeVar

from .._core import Scheduler

_T = TypeVar("_T")


class Deadline:
    """Calls `expire` after `seconds`, unless it is cancelled."""

    def __init__(self, seconds: float, expire: Callable[[], object]) -> None:
        self._scheduler = Scheduler.running()
        self._seconds = seconds
        self._time = self._scheduler.now() + seconds
        self._expire: Callable[[], object] | None = expire
        self._scheduler.watch(self, self._time, seconds)

    def cancel(self) -> None:
        self._expire = None
        self._scheduler.unwatch(self)

    def tick(self, scheduler: Scheduler, now: float) -> None:
        if self._expire is None:
            return
        if now < self._time:
            scheduler.watch(self, self._time, self._seconds)
        else:
            expire, self._expire = self._expire, None
            expire()


class Signal:
    """Wakes the tasks that wait for something to change, on whichever loop they are."""

    def __init__(self) -> None:
        self._waiters: set[asyncio.Future[bool]] = set()

    def fire(self) -> None:
        for waiter in list(self._waiters):
            with contextlib.suppress(RuntimeError):  # Its loop is closed.
                waiter.get_loop().call_soon_threadsafe(resolve, waiter, True)

    async def wait(self, seconds: float | None = None) -> bool:
        """Wait until the signal fires. Returns false if the time ran out first."""
        waiter: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        deadline = None if seconds is None else Deadline(seconds, lambda: resolve(waiter, False))
        self._waiters.add(waiter)
        try:
            return await waiter
        finally:
            self._waiters.discard(waiter)
            if deadline is not None:
                deadline.cancel()

    async def until(self, condition: Callable[[], object], seconds: float | None = None) -> bool:
        """Wait for `condition`, which changes only with the signal. Returns whether it holds."""
        clock = Scheduler.running()
        end = None if seconds is None else clock.now() + seconds
        while not condition() and await self.wait(None if end is None else end - clock.now()):
            pass
        return bool(condition())


def resolve(future: asyncio.Future[_T], result: _T) -> None:
    """Give a future its result, unless it has one or was cancelled."""
    if not future.done():
        future.set_result(result)
