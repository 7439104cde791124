"""What a pool of sidecars and a pool of remote workers have in common."""

import asyncio
from abc import ABC, abstractmethod
from typing import Self

from .._values import Descriptor
from .._values.checks import check_number
from .health import check_health_timeout
from .members import Members


class BasePool(ABC):
    """Several connections to one plugin. A `Resolver` takes it in place of a `Client`.

    `Pool` and `seqlane.nats.Remote` are its kinds. It is not for subclassing elsewhere.
    """

    def __init__(self, health_timeout: float | None) -> None:
        self._health_timeout = check_health_timeout(health_timeout)
        self._members = Members(self._next_start)
        self._started = False

    @property
    @abstractmethod
    def plugin_id(self) -> str: ...

    @property
    def providers(self) -> tuple[Descriptor, ...]:
        """The providers that the newest member declared in its handshake."""
        return self._members.providers

    @property
    def alive(self) -> bool:
        """Whether any member is up."""
        return any(member.alive for member in self._members.connections)

    @abstractmethod
    async def start(self) -> Self: ...

    @abstractmethod
    async def aclose(self) -> None: ...

    async def catalog(self) -> list[Descriptor]:
        """Ask a member for its providers. `Resolver.catalog` caches this."""
        members = self._members
        if member := members.least_loaded() or next(iter(members.connections), None):
            return await member.catalog()
        message = f"plugin {self.plugin_id} has no member that is up: {members.last_cause}"
        raise members.errors.sidecar(message)

    async def drain(self, timeout: float | None = None) -> bool:
        """Refuse new opens and wait for the unfinished streams; return whether all finished."""
        if timeout is not None:
            check_number("timeout", timeout)
        self._members.refuse_opens("the pool is draining")
        drains = [member.drain(timeout) for member in self._members.connections]
        return all(await asyncio.gather(*drains))

    async def __aenter__(self) -> Self:
        return self if self._started and self._members.takes_opens else await self.start()

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    @abstractmethod
    def _next_start(self) -> float | None:
        """See `Members`."""


def members_of(pool: BasePool) -> Members:
    """For seqlane's own use."""
    return pool._members  # noqa: SLF001
