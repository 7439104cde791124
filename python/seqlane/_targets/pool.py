"""Several sidecars of one plugin, which are replaced when they are lost."""

import asyncio
from collections.abc import Callable
from typing import Self

from .._connection.sidecar import Sidecar
from .._redaction import Errors
from .._values.checks import check_number, check_type
from .base_pool import BasePool
from .factory import Factory
from .supervisor import Supervisor


class Pool(BasePool):
    """Keeps `size` sidecars running, and gives each open to the one with the least work.

    `factory` returns a `Sidecar` that is not started. A member that has work and sends nothing for
    `health_timeout` seconds, even when asked, is killed and replaced; `None` turns that off.
    """

    def __init__(
        self, factory: Callable[[], Sidecar], *, size: int = 1, health_timeout: float | None = 30.0
    ) -> None:
        super().__init__(health_timeout)
        self._factory = Factory(factory)
        if not check_number("size", check_type("size", size, int)):
            raise ValueError("size must be above zero")
        self._size = size
        self._serving: list[Supervisor] = []
        # Those, and the ones that a reload is starting or draining.
        self._owned: set[Supervisor] = set()
        self._starting = asyncio.Lock()
        self._restarts = 0

    @property
    def plugin_id(self) -> str:
        return self._factory.plugin_id

    @property
    def sidecars(self) -> tuple[Sidecar, ...]:
        """The members that are up."""
        return tuple(each.sidecar for each in self._serving if each.sidecar.alive)

    @property
    def restarts(self) -> int:
        """How many lost members have been replaced."""
        return self._restarts

    async def start(self) -> Self:
        """Start every member. If one fails, or this is cancelled, no child is left."""
        self._bind_to_loop()
        self._members.last_cause = "the pool is starting"
        try:
            self._members.errors = Errors(self.plugin_id)
            await self._replace_members(self._factory)
        except BaseException:
            self._members.refuse_opens("the pool did not start")
            raise
        return self

    async def reload(
        self, factory: Callable[[], Sidecar] | None = None, *, drain_timeout: float = 30.0
    ) -> None:
        """Start new members, and then drain and close the old ones. No open fails meanwhile.

        If the new ones do not start, this raises, and the old members and factory stay. If it is
        cancelled once they have, they stay, and the old ones are killed.
        """
        check_number("drain_timeout", drain_timeout)
        if self._loop is None:
            raise RuntimeError("the pool has not been started")
        self._check_loop()
        new_factory = None if factory is None else Factory(factory, self.plugin_id)
        old = await self._replace_members(new_factory)
        try:
            await asyncio.gather(*(each.drain(drain_timeout) for each in old))
        except BaseException:
            await self._kill(old)
            raise
        await self._close(old)

    async def aclose(self) -> None:
        """Close every member, as `Sidecar.aclose` does."""
        if self._is_loop_running():
            self._check_loop()
        self._members.refuse_opens("the pool was closed")
        await self._close(list(self._owned))

    def __repr__(self) -> str:
        return f"<Pool {self._members.errors.plugin_id} up={len(self.sidecars)}/{self._size}>"

    def _next_start(self) -> float | None:
        if self._starting.locked():
            return 0.0
        delays = [supervisor.next_start() for supervisor in self._serving]
        return min((delay for delay in delays if delay is not None), default=None)

    async def _replace_members(self, factory: Factory | None) -> list[Supervisor]:
        """Start a full set and send every later open to it. Returns the set that it replaces."""
        async with self._starting:
            factory = factory or self._factory
            try:
                new = await self._start_all(factory)
            finally:
                self._members.changed()
            old, self._serving, self._factory = self._serving, new, factory
            for supervisor in old:
                supervisor.retire()
            for supervisor in new:
                supervisor.serve()
            self._members.catalog_version += 1
            return old

    async def _start_all(self, factory: Factory) -> list[Supervisor]:
        """All or none."""
        self._check_running()
        new = [
            Supervisor(factory, self._members, self._health_timeout, self._count_restart)
            for _ in range(self._size)
        ]
        self._owned.update(new)
        try:
            starts = [supervisor.start() for supervisor in new]
            done, _ = await asyncio.wait(starts, return_when=asyncio.FIRST_EXCEPTION)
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
        if not self._members.takes_opens:
            raise RuntimeError(f"no member can be started: {self._members.last_cause}")

    def _count_restart(self) -> None:
        self._restarts += 1

    async def _close(self, supervisors: list[Supervisor]) -> None:
        for supervisor in supervisors:
            supervisor.retire()
        try:
            closes = [each.sidecar.aclose() for each in supervisors]
            await asyncio.gather(*closes, return_exceptions=True)
        finally:
            await self._kill(supervisors)

    async def _kill(self, supervisors: list[Supervisor]) -> None:
        """The children are gone before the first await, so a cancellation cannot leave one."""
        for supervisor in supervisors:
            supervisor.retire()
            supervisor.sidecar.kill()
        self._owned.difference_update(supervisors)
        for supervisor in supervisors:
            await supervisor.wait_retired()
