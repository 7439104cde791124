"""What a pool of sidecars and a pool of remote workers have in common."""

import asyncio
import os
from abc import ABC, abstractmethod
from typing import Self

from .._values import Descriptor
from .._values.checks import check_number, check_seconds
from .members import Members


class BasePool(ABC):
    """Several connections to one plugin. A `Resolver` takes it in place of a `Client`.

    `Pool` and `seqlane.nats.Remote` are its kinds. It is not for subclassing elsewhere.
    """

    def __init__(self, health_timeout: float | None) -> None:
        self._health_timeout = check_seconds("health_timeout", health_timeout)
        self._members = Members(self._next_start_here)
        # Where it was started.
        self._loop: asyncio.AbstractEventLoop | None = None
        self._pid: int | None = None

    @property
    @abstractmethod
    def plugin_id(self) -> str: ...

    @property
    def providers(self) -> tuple[Descriptor, ...]:
        """The providers that the members declared in their handshakes."""
        return self._members.providers

    @property
    def alive(self) -> bool:
        """Whether any member is up."""
        return not self._inherited and bool(self._members.up())

    @abstractmethod
    async def start(self) -> Self: ...

    @abstractmethod
    async def aclose(self) -> None: ...

    async def catalog(self) -> list[Descriptor]:
        """Ask the members for their providers. While none is up, this gives what they last had."""
        self._check_loop()
        members = self._members
        if not self.alive and (members.is_closed or self._loop is None):
            message = f"plugin {self.plugin_id} has no member that is up: {members.last_cause}"
            raise members.errors.sidecar_error(message)
        return await members.catalog(afresh=True)

    async def drain(self, timeout: float | None = None) -> bool:
        """Refuse new opens and wait for the unfinished streams; return whether all finished."""
        if timeout is not None:
            check_number("timeout", timeout)
        self._check_loop()
        if not self._members.is_closed:
            self._members.refuse_opens("the pool is draining")
        if not self._is_loop_running():
            return True
        drains = [member.drain(timeout) for member in self._members.connections]
        return all(await asyncio.gather(*drains))

    async def __aenter__(self) -> Self:
        self._check_loop()
        return self if self._loop and not self._members.is_closed else await self.start()

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    @abstractmethod
    def _next_start(self) -> float | None:
        """See `Members`."""

    @property
    def _inherited(self) -> bool:
        return self._pid not in (None, os.getpid())

    def _next_start_here(self) -> float | None:
        """An open on any other loop must not wait, as nothing would wake it."""
        is_own_loop = self._loop is asyncio.get_running_loop() and not self._inherited
        return self._next_start() if is_own_loop else None

    def _bind_to_loop(self) -> None:
        if self._loop or self._members.is_closed:
            raise RuntimeError(f"a {type(self).__name__} starts once; make a new one")
        self._loop, self._pid = asyncio.get_running_loop(), os.getpid()

    def _is_loop_running(self) -> bool:
        return self._loop is not None and self._loop.is_running() and not self._inherited

    def _check_loop(self) -> None:
        """Only the pool's own loop reads its members, so a call from any other would hang."""
        if self._inherited:
            raise RuntimeError("this pool belongs to the parent process; start a new one")
        if self._loop is None or self._loop is asyncio.get_running_loop():
            return
        if not self._loop.is_closed():
            raise RuntimeError("this pool belongs to another event loop; start a new one")
        if not self._members.is_closed:
            self._members.refuse_opens("the pool belongs to an event loop that is closed")


def members_of(pool: BasePool) -> Members:
    """For seqlane's own use."""
    return pool._members  # noqa: SLF001
