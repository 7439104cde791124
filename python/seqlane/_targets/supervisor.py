"""Keeps one place in a pool filled."""

import asyncio
import logging
from collections.abc import Callable
from contextvars import Context
from typing import NamedTuple

from .._connection.connection import Connection
from .._log import log
from .._values.errors import SidecarError
from .backoff import backoff
from .factory import Factory
from .members import Members

_FIRST_BACKOFF = 0.1
_LONGEST_BACKOFF = 30.0
_HEALTHY_SECONDS = 60.0


class _Failure(NamedTuple):
    # For the log, so it quotes no message of a sidecar's.
    cause: str
    # For an open's error, which may quote the sidecar.
    detail: str | None = None


class Supervisor:
    """Its owner calls `start`, then `serve`, and at any point `retire`.

    Only `sidecar` can have a child, so closing that after `retire` leaves none.
    """

    def __init__(
        self,
        factory: Factory,
        members: Members,
        health_timeout: float | None,
        on_restart: Callable[[], None],
    ) -> None:
        self.sidecar = factory.make()
        self._factory = factory
        self._members = members
        self._health_timeout = health_timeout
        self._on_restart = on_restart
        self._loop = asyncio.get_running_loop()
        self._task: asyncio.Task[object] | None = None
        # Losses and failed starts since a member was last healthy.
        self._failures = 0
        self._start_at = 0.0

    def start(self) -> asyncio.Task[object]:
        self._task = self._loop.create_task(self.sidecar.start())
        return self._task

    def serve(self) -> None:
        """Let the started sidecar take opens, and replace it whenever it is lost."""
        self._admit()
        self._task = self._loop.create_task(self._supervise(), context=Context())

    def retire(self) -> None:
        """From now on its sidecar is given no open, and is not replaced."""
        if self._task is not None and not self._loop.is_closed():
            self._task.cancel()
        if connection := self.sidecar.connection:
            connection.refuse_opens()

    async def drain(self, timeout: float) -> None:
        if self.sidecar.alive:
            await self.sidecar.drain(timeout)

    async def wait_retired(self) -> None:
        if self._task is not None and self._loop is asyncio.get_running_loop():
            await asyncio.gather(self._task, return_exceptions=True)

    def next_start(self) -> float | None:
        """The seconds until its next start, if its member is down and will be replaced."""
        if self.sidecar.alive or self._task is None or self._task.done():
            return None
        return max(self._start_at - self._loop.time(), 0.0)

    @property
    def _connection(self) -> Connection:
        connection = self.sidecar.connection
        assert connection is not None
        return connection

    def _admit(self) -> None:
        if self._health_timeout is not None:
            self._connection.fail_if_silent_for(self._health_timeout)
        self._members.add(self._connection)

    async def _supervise(self) -> None:
        while True:
            started_at = self._loop.time()
            await self.sidecar.wait()
            if self._loop.time() - started_at >= _HEALTHY_SECONDS:
                self._failures = 0
            failure: _Failure | None = self._loss()
            while failure is not None:
                if self._members.takes_opens:
                    await asyncio.sleep(self._note(failure))
                if not self._members.takes_opens:
                    return
                failure = await self._restart()

    def _loss(self) -> _Failure:
        connection = self._connection
        return _Failure(f"its sidecar {connection.cause}", connection.table.core.loss())

    async def _restart(self) -> _Failure | None:
        try:
            self.sidecar = self._factory.make()
        except Exception as error:
            words = self._members.errors.redactor.line(f"{type(error).__name__}: {error}")
            return _Failure(f"its factory failed with {words}")
        try:
            await self.sidecar.start()
        except Exception as error:
            if connection := self.sidecar.connection:
                self._members.errors = connection.errors  # For its stderr.
            return _Failure(self._why_not_started(error))
        self._admit()
        self._on_restart()
        return None

    def _why_not_started(self, error: Exception) -> str:
        if (connection := self.sidecar.connection) is None:
            return self._members.errors.redactor.line(str(error))
        if isinstance(error, SidecarError) and error.reason:
            return f"its sidecar's handshake failed ({error.reason})"
        return f"its sidecar did not shake hands, and {connection.cause}"

    def _note(self, failure: _Failure) -> float:
        """Returns the delay before the next start."""
        self._failures += 1
        delay = restart_delay(self._failures)
        self._start_at = self._loop.time() + delay
        self._members.last_cause = failure.detail or failure.cause
        self._members.changed()
        # Only the 1st, 2nd, 4th, 8th and so on are warnings, so a crash loop floods no log.
        level = logging.WARNING if self._failures.bit_count() == 1 else logging.INFO
        message = "pool %r: %s; restarting in %.1f s (failure %d in a row)"
        log.log(level, message, self.sidecar.plugin_id, failure.cause, delay, self._failures)
        return delay


def restart_delay(failures: int) -> float:
    return backoff(failures - 1, _FIRST_BACKOFF, _LONGEST_BACKOFF) if failures > 1 else 0.0
