"""Moves a connection's outbox to its transport, and wakes the streams that wait on it."""

import asyncio
from collections import deque
from contextvars import Context

from .._core import Outbox, Sender
from .._transport import Transport
from .._values.limits import DEFAULT_LIMITS
from .._wire.extensions import Extensions

# The most bytes of answers that may wait, which only a host that reads none of them reaches.
_MAX_ANSWER_BYTES = 32 << 20


class Outflow:
    """Carries out on the event loop what the `Outbox` decides: when to write, and who waits."""

    def __init__(self, transport: Transport, pipe: int | None) -> None:
        self.outbox = Outbox(DEFAULT_LIMITS.max_frame_bytes, pipe)
        self.paced = False
        self._transport = transport
        self._loop = asyncio.get_running_loop()
        self._context = Context()
        self._waiting_for_turn: deque[asyncio.Future[int]] = deque()
        self._waiting_for_pace: dict[int, asyncio.Future[None]] = {}
        self._next_ticket = 0
        self._release_timer: asyncio.TimerHandle | None = None
        self._flushed: asyncio.Event | None = None

    def adapt_to(self, host: Extensions | None) -> None:
        # Use the host's extensions or, if it has none, limit the rate as a Go host needs.
        if host is None:
            self.paced = True
            self.outbox.pace()
        else:
            self.outbox.agree(host)

    def answer(self, frame: bytes) -> None:
        """Add an answer to the next flush."""
        if self.outbox.answer(frame) > _MAX_ANSWER_BYTES and (self._transport.unsent or self.paced):
            self._transport.abort("sent requests faster than it took their answers")

    def follow(self, flags: int) -> None:
        """Write now, or after this turn of the loop, if a `Sender`'s flags say so."""
        if flags & Sender.WRITE:
            self.flush()
        if flags & Sender.WATCH_TURN:
            self.write_after_turn()

    def flush(self) -> None:
        """Write now, or once the host has taken the last write."""
        if not self._transport.unsent:
            self.write()

    def write(self) -> None:
        """Write what is in the outbox, however full the transport is."""
        if rest := self.outbox.write(self._transport.unsent > 0):
            self._transport.send(rest)
            self.outbox.set_congested(self._transport.unsent > 0)
        if self.paced:
            self._keep_pace()

    def drained(self) -> None:
        """Write and wake the waiting streams, now that the transport has room."""
        if not self._transport.unsent:
            self.write()
        if not self._transport.unsent:
            if self._flushed is not None:
                self._flushed.set()
            if self._waiting_for_turn:
                self._share_turn()

    def turn(self) -> asyncio.Future[int]:
        """A future for a stream's next turn. Its result is how many streams share that turn."""
        self._waiting_for_turn.append(waiter := self._loop.create_future())
        self.write_after_turn()
        return waiter

    def released(self, ticket: int) -> asyncio.Future[None]:
        """A future for when the rate limit releases a frame. Ask for it before the next flush."""
        waiter = self._waiting_for_pace[ticket] = self._loop.create_future()
        return waiter

    async def wait_empty(self) -> None:
        """Wait until the host has taken every frame."""
        self.flush()
        self._flushed = self._flushed or asyncio.Event()
        while self._transport.unsent or self._release_timer is not None:
            self._flushed.clear()
            await self._flushed.wait()

    def close(self) -> None:
        self.write()
        self.outbox.close()
        self.paced = False
        if self._release_timer is not None:
            self._release_timer.cancel()
        self._transport.close()

    def write_after_turn(self) -> None:
        """Write once the tasks that are ready now have had a step."""
        if self.outbox.watch_turn():
            self._loop.call_soon(self._turned, context=self._context)

    def _turned(self) -> None:
        self.outbox.turned()
        self.drained()

    def _share_turn(self) -> None:
        """Wake the streams that have waited longest: few enough to keep the loop's turn short."""
        waiting = self._waiting_for_turn
        woken: list[asyncio.Future[int]] = []
        while waiting and len(woken) < Outbox.MAX_SHARES:
            if not (waiter := waiting.popleft()).cancelled():
                woken.append(waiter)
        for waiter in woken:
            waiter.set_result(len(woken))
        if waiting:
            self.write_after_turn()

    def _keep_pace(self) -> None:
        first, self._next_ticket = self._next_ticket, self.outbox.next_ticket()
        for ticket in range(first, self._next_ticket):
            waiter = self._waiting_for_pace.pop(ticket, None)
            if waiter is not None and not waiter.cancelled():
                waiter.set_result(None)
        if self._release_timer is None and (delay := self.outbox.release_delay()) is not None:
            self._release_timer = self._loop.call_later(delay, self._release, context=self._context)

    def _release(self) -> None:
        self._release_timer = None
        self.drained()
