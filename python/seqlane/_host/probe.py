"""Pings a silent sidecar.

The Go SDK can wedge in a burst, and then exits only when its stdin delivers a line. A ping turns
minutes of `idle` into seconds and `disconnected`. A healthy SDK logs each ping, hence the doubling.
"""

import asyncio
from collections.abc import Callable

_FIRST_SILENCE = 2.0
_LOOK_INTERVAL = 0.25


class SilenceProbe:
    def __init__(self, ping: Callable[[], None]) -> None:
        self._ping = ping
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        # Set by every read: a flag costs that path less than a clock would.
        self.heard = False
        self._silence, self._patience = 0.0, _FIRST_SILENCE

    def start(self) -> None:
        if self._timer is None:
            self._silence, self._patience = 0.0, _FIRST_SILENCE
            self._look_later()

    def stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _look_later(self) -> None:
        self.heard = False
        self._timer = self._loop.call_later(_LOOK_INTERVAL, self._look)

    def _look(self) -> None:
        if self.heard:
            self._silence, self._patience = 0.0, _FIRST_SILENCE
        else:
            self._silence += _LOOK_INTERVAL
        if self._silence >= self._patience:
            self._silence, self._patience = 0.0, 2 * self._patience
            self._ping()
        self._look_later()
