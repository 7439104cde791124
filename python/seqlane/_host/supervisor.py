"""Keeps one place in a pool filled."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextvars import Context

from .._log import log
from .backoff import backoff
from .members import Members
from .sidecar import Sidecar, connection_of

_FIRST_BACKOFF = 0.1
_LONGEST_BACKOFF = 30.0
_HEALTHY_SECONDS = 60.0


class StartFailedError(Exception):
    """Says why, in words that hold nothing of a sidecar's own."""


class Supervisor:
    """`restart()` gives a new member of `members`, or raises `StartFailedError`."""

    def __init__(
        self, sidecar: Sidecar, members: Members, restart: Callable[[], Awaitable[Sidecar]]
    ) -> None:
        self.sidecar = sidecar
        self._members = members
        self._restart = restart
        self._loop = asyncio.get_running_loop()
        # Losses and failed starts since a member was last healthy.
        self._failures = 0
        self._start_at = 0.0
        self.task = self._loop.create_task(self._run(), context=Context())

    def next_start(self) -> float | None:
        """The seconds until its next start, if its member is not up."""
        return None if self.sidecar.alive else max(self._start_at - self._loop.time(), 0.0)

    async def _run(self) -> None:
        while True:
            started_at = self._loop.time()
            await self.sidecar.wait()
            if self._loop.time() - started_at >= _HEALTHY_SECONDS:
                self._failures = 0
            if not await self._replace(describe_loss(self.sidecar)):
                return

    async def _replace(self, cause: str) -> bool:
        """Returns false if the pool has no more use for a member."""
        while self._members.takes_opens:
            await asyncio.sleep(self._note_failure(cause))
            try:
                if self._members.takes_opens:
                    self.sidecar = await self._restart()
                    return True
            except StartFailedError as failure:
                cause = str(failure)
        return False

    def _note_failure(self, cause: str) -> float:
        """Returns the delay before the next start."""
        self._failures += 1
        delay = restart_delay(self._failures)
        self._start_at = self._loop.time() + delay
        self._members.last_cause = cause
        self._members.changed()
        # Only the 1st, 2nd, 4th, 8th and so on are warnings, so a crash loop floods no log.
        level = logging.WARNING if self._failures.bit_count() == 1 else logging.DEBUG
        message = "pool %r: %s; restarting in %.1f s (failure %d in a row)"
        log.log(level, message, self.sidecar.plugin_id, cause, delay, self._failures)
        return delay


def restart_delay(failures: int) -> float:
    return backoff(failures - 1, _FIRST_BACKOFF, _LONGEST_BACKOFF) if failures > 1 else 0.0


def describe_loss(sidecar: Sidecar) -> str:
    connection = connection_of(sidecar)
    return f"its sidecar {connection.cause if connection else 'could not be spawned'}"
