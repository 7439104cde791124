"""Several sidecars of one plugin, which are replaced when they are lost."""

import asyncio
import inspect
from collections.abc import Callable, Iterable
from typing import Self

from .._redaction import Errors
from .._values.checks import check_number, check_type
from .base_pool import BasePool
from .sidecar import Sidecar, connection_of, kill
from .supervisor import StartFailedError, Supervisor, describe_loss

_Factory = Callable[[], Sidecar]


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
        # Made only to learn the plugin id, and kept for the first start.
        self._first: Sidecar | None = None
        # Every sidecar that may have a child: starting, serving or draining.
        self._owned: set[Sidecar] = set()
        self._supervisors: list[Supervisor] = []
        self._restarts = 0
        self._changing = asyncio.Lock()

    @property
    def plugin_id(self) -> str:
        if self._plugin_id is None:
            self._first = self._make(self._factory)
        assert self._plugin_id is not None
        return self._plugin_id

    @property
    def sidecars(self) -> tuple[Sidecar, ...]:
        """The members that are up."""
        return tuple(each.sidecar for each in self._supervisors if each.sidecar.alive)

    @property
    def restarts(self) -> int:
        """How many lost members have been replaced."""
        return self._restarts

    async def start(self) -> Self:
        """Start every member. If one fails, or this is cancelled, no child is left."""
        if self._started or not self._members.takes_opens:
            raise RuntimeError("a Pool starts once; make a new one")
        self._started = True
        try:
            async with self._changing:
                self._supervise(await self._start_all(self._factory))
        except BaseException:
            self._members.refuse_opens("the pool did not start")
            raise
        return self

    async def reload(self, factory: _Factory | None = None, *, drain_timeout: float = 30.0) -> None:
        """Start new members, and then drain and close the old ones. No open fails meanwhile.

        If the new ones do not start, this raises, and the old members and factory stay.
        """
        check_number("drain_timeout", drain_timeout)
        if factory is not None:
            _check_factory(factory)
        async with self._changing:
            if not self._supervisors or not self._members.takes_opens:
                raise RuntimeError("only a running pool can be reloaded")
            factory = factory or self._factory
            sidecars, old = await self._start_all(factory), self._supervisors
            self._factory = factory
            self._supervise(sidecars)
            self._members.catalog_version += 1
        # At once, so that no open goes to an old member from here on.
        for supervisor in old:
            supervisor.task.cancel()
            if connection := connection_of(supervisor.sidecar):
                connection.refuse_opens()
        try:
            await asyncio.gather(*(each.sidecar.drain(drain_timeout) for each in old))
        finally:
            await self._close(old, [each.sidecar for each in old])

    async def aclose(self) -> None:
        """Close every member, as `Sidecar.aclose` does."""
        self._members.refuse_opens("the pool was closed")
        await self._close(self._supervisors, self._owned)

    def __repr__(self) -> str:
        return f"<Pool {self._plugin_id} up={len(self.sidecars)}/{self._size}>"

    def _next_start(self) -> float | None:
        if self._changing.locked():
            return 0.0
        delays = [supervisor.next_start() for supervisor in self._supervisors]
        return min((delay for delay in delays if delay is not None), default=None)

    def _make(self, factory: _Factory) -> Sidecar:
        sidecar: Sidecar = check_type("the factory's result", factory(), Sidecar)
        if connection_of(sidecar) or not sidecar.router.connected or sidecar in self._owned:
            raise _FactoryError("the factory must return a new Sidecar, and not start it")
        if self._plugin_id is None:
            self._plugin_id = sidecar.plugin_id
            self._members.errors = Errors(sidecar.plugin_id)
        if sidecar.plugin_id != self._plugin_id:
            raise _FactoryError(
                f"the factory changed the plugin id from {self._plugin_id!r} "
                f"to {sidecar.plugin_id!r}"
            )
        return sidecar

    async def _start_all(self, factory: _Factory) -> list[Sidecar]:
        """All or none."""
        sidecars: list[Sidecar] = []
        starts: list[asyncio.Task[Sidecar]] = []
        try:
            while len(sidecars) < self._size:
                sidecars.append(self._first or self._make(factory))
                self._first = None
                self._owned.add(sidecars[-1])
            starts = [asyncio.create_task(sidecar.start()) for sidecar in sidecars]
            await asyncio.gather(*starts)
            if not self._members.takes_opens:
                raise RuntimeError(f"{self._members.last_cause} while its members were starting")
        except BaseException:
            for start in starts:
                start.cancel()
            await asyncio.gather(*starts, return_exceptions=True)
            await self._close([], sidecars)
            self._members.changed()
            raise
        return sidecars

    def _supervise(self, sidecars: list[Sidecar]) -> None:
        self._supervisors = [Supervisor(each, self._members, self._restart) for each in sidecars]
        for sidecar in sidecars:
            self._admit(sidecar)

    def _admit(self, sidecar: Sidecar) -> None:
        connection = connection_of(sidecar)
        assert connection is not None
        if self._health_timeout is not None:
            connection.fail_if_silent_for(self._health_timeout)
        self._members.add(connection)

    async def _restart(self) -> Sidecar:
        self._owned = {each for each in self._owned if not _is_gone(each)}
        try:
            sidecar = self._make(self._factory)
        except _FactoryError as error:
            raise StartFailedError(str(error)) from None
        except Exception as error:
            raise StartFailedError(f"its factory raised {type(error).__name__}") from None
        self._owned.add(sidecar)
        try:
            await sidecar.start()
        except Exception as error:
            self._owned.discard(sidecar)
            reason = getattr(error, "reason", None)
            cause = f"its sidecar's handshake failed ({reason})" if reason else None
            raise StartFailedError(cause or f"{describe_loss(sidecar)} before it was up") from None
        self._restarts += 1
        self._admit(sidecar)
        return sidecar

    async def _close(self, supervisors: list[Supervisor], sidecars: Iterable[Sidecar]) -> None:
        for supervisor in supervisors:
            supervisor.task.cancel()
        sidecars = list(sidecars)
        running = [each.task for each in supervisors if not each.task.done()]
        try:
            closes = [sidecar.aclose() for sidecar in sidecars]
            await asyncio.gather(*running, *closes, return_exceptions=True)
        finally:
            # A close that is cancelled before its first step has done nothing.
            for sidecar in sidecars:
                kill(sidecar)
            self._owned.difference_update(sidecars)


class _FactoryError(ValueError):
    """Its words are our own, so they may be logged."""


def _check_factory(factory: _Factory) -> _Factory:
    if not callable(factory) or inspect.iscoroutinefunction(factory):
        raise TypeError("factory must be a plain function that returns a Sidecar")
    return factory


def _is_gone(sidecar: Sidecar) -> bool:
    connection = connection_of(sidecar)
    return connection is not None and connection.gone.is_set()
