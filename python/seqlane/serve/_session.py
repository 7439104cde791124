"""The sidecar's half of one connection, over any transport.

The Rust core answers the host and sends the replies. This module has the session's life cycle.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from .._core import NativeSession
from .._transport import Transport
from ._providers import Providers
from ._service import Service

# How long cancelled generators get to run their `finally` blocks.
_CLEANUP_SECONDS = 1.0
# How long the last frames get to be written. A host sends SIGTERM 750 ms after it closes stdin.
_FLUSH_SECONDS = 0.5


class Session:
    """Answers one host. Make it, await `run`, and then always await `aclose`.

    Requests wait until `run` begins, and a `shutdown` is answered only by `aclose`, so that a
    lifespan fits around `run`. `on_lost` is called when the transport reports its loss, and
    `pipe` is the descriptor that it writes to, if it has one.
    """

    def __init__(
        self,
        service: Service,
        transport: Transport,
        on_lost: Callable[[], object] = lambda: None,
        pipe: int | None = None,
    ) -> None:
        self._service = service
        self._transport = transport
        self._on_lost = on_lost
        self._native = NativeSession(service, transport, pipe)
        self.received, self.drained = self._native.received, self._native.drained
        self._providers: Providers | None = None
        self._draining: asyncio.Task[None] | None = None
        self._over = asyncio.Event()
        transport.start(self)

    async def run(self) -> None:
        """Serve until the host leaves or a drain is done, and then close the generators."""
        # This is made only now, to see the environment and context that a lifespan has set up.
        providers = self._providers = Providers(self._service, self._native, self.stop)
        try:
            self._native.begin(providers)
            await self._over.wait()
        finally:
            self.stop()
            self._native.interrupt_streams()
            await _within(_CLEANUP_SECONDS, providers.wait_closed())

    def drain(self) -> None:
        """Take no more opens, and let `run` return within `Limits.shutdown_timeout`."""
        if self._providers is None:
            self.stop()
        elif self._native.leave():
            self._draining = asyncio.create_task(self._finish_streams(self._providers))

    def stop(self) -> None:
        """Let `run` cancel the streams and return."""
        self._native.refuse_opens()
        self._over.set()
        if self._draining is not None:
            self._draining.cancel()

    async def aclose(self) -> None:
        """Answer the host's `shutdown`, write what is left, and close the transport."""
        self._native.answer_shutdown()
        try:
            await _within(_FLUSH_SECONDS, self._wait_all_sent())
        finally:
            self._native.close()
            self._transport.close()

    def lost(self, cause: str) -> None:
        self._native.end_input()
        self.stop()
        self._on_lost()

    async def _finish_streams(self, providers: Providers) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._service.limits.shutdown_timeout):
                await providers.wait_closed()
                await self._wait_all_sent()
        self._over.set()

    async def _wait_all_sent(self) -> None:
        all_sent = asyncio.Event()
        self._native.call_when_all_sent(all_sent.set)
        await all_sent.wait()


async def _within(seconds: float, awaitable: Awaitable[None]) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await awaitable
