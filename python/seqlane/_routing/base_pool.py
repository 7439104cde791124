"""What a pool of sidecars and a pool of remote workers have in common."""

import asyncio
from abc import ABC, abstractmethod
from typing import Self

from .._core import Affinity
from .._values import Descriptor
from .._values.checks import check_number, check_seconds
from .members import Members


class BasePool(ABC):
    """Several connections (members) to one plugin. A `Resolver` takes it in place of a `Client`.

    `Pool` and `seqlane.nats.Remote` are its subclasses, and it is not meant to have others.
    """

    def __init__(self, health_timeout: float | None) -> None:
        self._health_timeout = check_seconds("health_timeout", health_timeout)
        # This attribute is for seqlane's own use, and no part of the public interface.
        self.members = Members(self._next_start_here)
        # The process and event loop on which the pool was started.
        self._affinity: Affinity | None = None

    @property
    @abstractmethod
    def plugin_id(self) -> str: ...

    @property
    def providers(self) -> tuple[Descriptor, ...]:
        """The providers that the members declared in their handshakes."""
        return self.members.providers

    @property
    def alive(self) -> bool:
        """Whether any member is up."""
        return not self._inherited and bool(self.members.up())

    @abstractmethod
    async def start(self) -> Self: ...

    @abstractmethod
    async def aclose(self) -> None: ...

    async def catalog(self) -> list[Descriptor]:
        """Ask the members for their providers. While none is up, this gives what they last had."""
        self._check_loop()
        members = self.members
        if not self.alive and (members.is_closed or self._affinity is None):
            message = f"plugin {self.plugin_id} has no member that is up: {members.last_cause}"
            raise members.errors.sidecar_error(message)
        return await members.catalog(afresh=True)

    async def drain(self, timeout: float | None = None) -> bool:
        """Refuse new opens and wait for the unfinished streams; return whether all finished."""
        if timeout is not None:
            check_number("timeout", timeout)
        self._check_loop()
        if not self.members.is_closed:
            self.members.refuse_opens("the pool is draining")
        if not self._is_loop_running():
            return True
        drains = [member.drain(timeout) for member in self.members.connections]
        return all(await asyncio.gather(*drains))

    async def __aenter__(self) -> Self:
        self._check_loop()
        return self if self._affinity and not self.members.is_closed else await self.start()

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    @abstractmethod
    def _next_start(self) -> float | None:
        """The seconds until a member is next started: 0 while one is starting, `None` if never."""

    @property
    def _inherited(self) -> bool:
        return self._affinity is not None and self._affinity.is_inherited

    def _is_here(self) -> bool:
        return self._affinity is not None and self._affinity.is_current

    def _next_start_here(self) -> float | None:
        """`_next_start`, but `None` on any other loop, where nothing would wake a waiting open."""
        return self._next_start() if self._is_here() else None

    def _bind_to_loop(self) -> None:
        if self._affinity or self.members.is_closed:
            raise RuntimeError(f"a {type(self).__name__} starts once; make a new one")
        self._affinity = Affinity()

    def _is_loop_running(self) -> bool:
        """Whether the pool's loop runs in this process, on any thread."""
        return (
            self._affinity is not None and self._affinity.loop.is_running() and not self._inherited
        )

    def _check_loop(self) -> None:
        """Refuse a caller on another loop. If the pool's own loop is closed, close the pool."""
        affinity = self._affinity
        if affinity is None or affinity.is_current:
            return
        if affinity.is_inherited or not affinity.loop.is_closed():
            raise RuntimeError(affinity.refusal("pool"))
        if not self.members.is_closed:
            self.members.refuse_opens(affinity.refusal("pool"))
