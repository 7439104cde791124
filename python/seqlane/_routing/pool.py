"""Several sidecars of one plugin, which are replaced when they are lost."""

import asyncio
import inspect
import logging
import weakref
from collections.abc import Callable
from contextvars import Context
from typing import Self

from .._errors import ErrorFactory, SidecarError
from .._host.sidecar import Sidecar
from .._log import log
from .._values.checks import check_number, check_type
from .backoff import backoff
from .base_pool import BasePool

_Factory = Callable[[], Sidecar]

_FIRST_BACKOFF = 0.1
_LONGEST_BACKOFF = 30.0
_HEALTHY_SECONDS = 60.0


class Pool(BasePool):
    """Keeps `size` sidecars running, and gives each open to the one with the least work.

    `factory` returns a `Sidecar` that is not started. A member that has work and sends nothing for
    `health_timeout` seconds, even when asked, is killed and replaced; `None` turns that off.
    """

    def __init__(
        self, factory: _Factory, *, size: int = 1, health_timeout: float | None = 30.0
    ) -> None:
        super().__init__(health_timeout)
        self._factory = _check_factory(factory)
        if not check_number("size", check_type("size", size, int)):
            raise ValueError("size must be above zero")
        self._size = size
        self._plugin_id: str | None = None
        self._made: weakref.WeakSet[Sidecar] = weakref.WeakSet()
        # A sidecar that was made only to learn the plugin id, and is kept for the start.
        self._spare: Sidecar | None = None
        self._serving: list[Sidecar] = []
        # Every sidecar, including those that a reload is starting or draining, with its task.
        self._owned: dict[Sidecar, asyncio.Task[object]] = {}
        # For each index in `_serving` whose member is down, when its replacement will start.
        self._start_at: dict[int, float] = {}
        self._starting = asyncio.Lock()
        self._restarts = 0

    @property
    def plugin_id(self) -> str:
        if self._plugin_id is None:
            self._spare = self._make(self._factory)
            return self._spare.plugin_id
        return self._plugin_id

    @property
    def sidecars(self) -> tuple[Sidecar, ...]:
        """The members that are up."""
        return tuple(each for each in self._serving if each.alive)

    @property
    def restarts(self) -> int:
        """How many lost members have been replaced."""
        return self._restarts

    async def start(self) -> Self:
        """Start every member. If one fails, or this is cancelled, no child is left."""
        self._bind_to_loop()
        self.members.last_cause = "the pool is starting"
        try:
            self.members.errors = ErrorFactory(self.plugin_id)
            await self._replace_members(None)
        except BaseException:
            self.members.refuse_opens("the pool did not start")
            raise
        return self

    async def reload(
        self, factory: _Factory | None = None, *, drain_timeout: float = 600.0
    ) -> None:
        """Start new members, and then drain and close the old ones. No open fails meanwhile.

        If the new ones do not start, this raises, and the old members and factory stay. If it is
        cancelled once they have, they stay, and the old ones are killed.
        """
        check_number("drain_timeout", drain_timeout)
        if self._affinity is None:
            raise RuntimeError("the pool has not been started")
        self._check_loop()
        old = await self._replace_members(None if factory is None else _check_factory(factory))
        try:
            await asyncio.gather(*(each.drain(drain_timeout) for each in old if each.alive))
        except BaseException:
            await self._kill(old)
            raise
        await self._close(old)

    async def aclose(self) -> None:
        """Close every member, as `Sidecar.aclose` does."""
        if self._is_loop_running():
            self._check_loop()
        self.members.refuse_opens("the pool was closed")
        await self._close(list(self._owned))

    def __repr__(self) -> str:
        return f"<Pool {self.members.errors.plugin_id} up={len(self.sidecars)}/{self._size}>"

    def _next_start(self) -> float | None:
        if self._starting.locked():
            return 0.0
        now = asyncio.get_running_loop().time()
        down = [place for place, each in enumerate(self._serving) if not _takes_opens(each)]
        return min((max(self._start_at.get(place, now) - now, 0.0) for place in down), default=None)

    def _make(self, factory: _Factory) -> Sidecar:
        spare, self._spare = self._spare, None
        if spare is not None:
            return spare
        sidecar: Sidecar = check_type("the factory's result", factory(), Sidecar)
        if sidecar.connection or not sidecar.router.connected or sidecar in self._made:
            raise ValueError("the factory must return a new Sidecar, and not start it")
        if self._plugin_id not in (None, sidecar.plugin_id):
            change = f"from {self._plugin_id!r} to {sidecar.plugin_id!r}"
            raise ValueError(f"the factory changed the plugin id {change}")
        self._plugin_id = sidecar.plugin_id
        self._made.add(sidecar)
        return sidecar

    async def _replace_members(self, factory: _Factory | None) -> list[Sidecar]:
        """Start a full set and send every later open to it. Returns the set that it replaces."""
        async with self._starting:
            factory = factory or self._factory
            try:
                new = await self._start_all(factory)
            finally:
                self.members.changed.fire()
            old, self._serving, self._factory, self._start_at = self._serving, new, factory, {}
            self._retire(old)
            for place, sidecar in enumerate(new):
                self._admit(sidecar)
                self._owned[sidecar] = asyncio.create_task(self._keep(place), context=Context())
            return old

    async def _start_all(self, factory: _Factory) -> list[Sidecar]:
        """Start `size` new members. If one fails, none is left running."""
        self._check_running()
        new = [self._make(factory) for _ in range(self._size)]
        starts = {sidecar: asyncio.create_task(sidecar.start()) for sidecar in new}
        self._owned.update(starts)
        try:
            done, _ = await asyncio.wait(starts.values(), return_when=asyncio.FIRST_EXCEPTION)
            self._check_running()
            for start in done:
                start.result()
        except Exception:
            await self._close(new)
            raise
        except BaseException:
            await self._kill(new)
            raise
        return new

    def _check_running(self) -> None:
        if self.members.is_closed:
            raise RuntimeError(f"no member can be started: {self.members.last_cause}")

    def _admit(self, sidecar: Sidecar) -> None:
        connection = sidecar.connection
        assert connection is not None
        if self._health_timeout is not None:
            connection.fail_if_silent_for(self._health_timeout)
        self.members.add(connection)

    async def _keep(self, place: int) -> None:
        """Replace the member in one place whenever it is lost."""
        loop, members, failures = asyncio.get_running_loop(), self.members, 0
        while True:
            started_at, sidecar = loop.time(), self._serving[place]
            await sidecar.wait()
            if loop.time() - started_at >= _HEALTHY_SECONDS:
                failures = 0
            connection = sidecar.connection
            assert connection is not None
            # `cause` is logged, so it never quotes the sidecar. `detail` is for errors, and may.
            cause, detail = f"its sidecar {connection.cause}", connection.table.loss
            del sidecar, connection
            while cause and not members.is_closed:
                failures += 1
                delay = restart_delay(failures)
                self._start_at[place], members.last_cause = loop.time() + delay, detail or cause
                members.changed.fire()
                # Only the 1st, 2nd, 4th, 8th and so on are warnings, so a crash loop floods no log.
                level = logging.WARNING if failures.bit_count() == 1 else logging.INFO
                message = "pool %r: %s; restarting in %.1f s (failure %d in a row)"
                log.log(level, message, self._plugin_id, cause, delay, failures)
                await asyncio.sleep(delay)
                cause, detail = "closed" if members.is_closed else await self._restart(place), None
            if cause:
                return

    async def _restart(self, place: int) -> str:
        """Start a new member in `place`. Returns why it did not start, or "" if it did."""
        redact = self.members.errors.redactor.line
        try:
            sidecar = self._make(self._factory)
        except Exception as error:
            return f"its factory failed with {redact(f'{type(error).__name__}: {error}')}"
        self._owned[sidecar] = self._owned.pop(self._serving[place])
        self._serving[place] = sidecar
        try:
            await sidecar.start()
        except Exception as error:
            if (connection := sidecar.connection) is None:
                return redact(str(error))
            self.members.errors = connection.errors  # For its stderr.
            if isinstance(error, SidecarError) and error.reason:
                return f"its sidecar's handshake failed ({error.reason})"
            return f"its sidecar did not shake hands, and {connection.cause}"
        self._admit(sidecar)
        self._restarts += 1
        return ""

    def _retire(self, sidecars: list[Sidecar]) -> None:
        """Stop giving opens to these sidecars, and stop replacing them."""
        for sidecar in sidecars:
            if (task := self._owned.get(sidecar)) and not task.get_loop().is_closed():
                task.cancel()
            if (connection := sidecar.connection) is not None:
                connection.refuse_opens()

    async def _close(self, sidecars: list[Sidecar]) -> None:
        self._retire(sidecars)
        try:
            await asyncio.gather(*(each.aclose() for each in sidecars), return_exceptions=True)
        finally:
            await self._kill(sidecars)

    async def _kill(self, sidecars: list[Sidecar]) -> None:
        """Kill these sidecars. That is done before the first await, so cancelling leaves none."""
        self._retire(sidecars)
        for sidecar in sidecars:
            sidecar.kill()
        tasks = [self._owned.pop(each) for each in sidecars if each in self._owned]
        if self._is_here():
            await asyncio.gather(*tasks, return_exceptions=True)


def restart_delay(failures: int) -> float:
    return backoff(failures - 1, _FIRST_BACKOFF, _LONGEST_BACKOFF) if failures > 1 else 0.0


def _takes_opens(sidecar: Sidecar) -> bool:
    """Whether a member takes opens. One that is leaving does not, and is about to be replaced."""
    return (connection := sidecar.connection) is not None and connection.available


def _check_factory(factory: _Factory) -> _Factory:
    if not callable(factory) or inspect.iscoroutinefunction(factory):
        raise TypeError("factory must be a plain function that returns a Sidecar")
    return factory
