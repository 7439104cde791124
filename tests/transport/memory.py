"""Two joined transports in one event loop, for testing a protocol without a process."""

import asyncio
from collections.abc import Callable
from contextvars import Context

from seqlane._transport import Receiver


class _Lane:
    """One direction of a pair. Bytes arrive on the loop's next turn, or at `catch_up`."""

    def __init__(self) -> None:
        self.sender: Receiver | None = None
        self.receiver: Receiver | None = None
        self.held = bytearray()
        self.written = 0
        self.paused = False
        self.cause: str | None = None
        self._arrived = bytearray()
        self._loop = asyncio.get_running_loop()

    def pass_on(self, count: int) -> None:
        data = self.held[:count]
        del self.held[:count]
        self.written += len(data)
        self._arrived += data
        self.soon(self.deliver)

    def end(self, cause: str) -> None:
        if self.cause is None:
            self.cause = cause
            self.held.clear()
            self.soon(self.deliver)

    def catch_up(self) -> None:
        if self._arrived and self.receiver is not None:
            data = bytes(self._arrived)
            self._arrived.clear()
            self.receiver.received(data)

    def deliver(self) -> None:
        self.catch_up()
        if self.cause is not None and self.receiver is not None:
            receiver, self.receiver = self.receiver, None
            receiver.lost(self.cause)

    def report_drained(self) -> None:
        if not self.held and self.cause is None and self.sender is not None:
            self.sender.drained()

    def soon(self, callback: Callable[[], None]) -> None:
        if not self._loop.is_closed():
            self._loop.call_soon(callback, context=Context())


class MemoryTransport:
    """One end of a `memory_pair`."""

    in_reach = True

    def __init__(self, incoming: _Lane, outgoing: _Lane) -> None:
        self._incoming = incoming
        self._outgoing = outgoing

    @property
    def unsent(self) -> int:
        return len(self._outgoing.held)

    @property
    def written(self) -> int:
        return self._outgoing.written

    @property
    def consumed(self) -> int:
        return self.written

    def start(self, receiver: Receiver) -> None:
        self._incoming.receiver = self._outgoing.sender = receiver
        self._incoming.soon(self._incoming.deliver)

    def send(self, data: bytes) -> None:
        if self._outgoing.cause is None:
            self._outgoing.held += data
            if not self._outgoing.paused:
                self._outgoing.pass_on(self.unsent)

    def catch_up(self) -> None:
        self._incoming.catch_up()

    def keep_buffer_large(self, keep: bool) -> None:
        """Nothing limits this buffer."""

    def close(self) -> None:
        self._outgoing.pass_on(self.unsent)
        self.abort()

    def abort(self, fault: str | None = None) -> None:
        self._incoming.end(fault or "was closed")
        self._outgoing.end("closed the connection")

    def pause_reading(self) -> None:
        """From now on, what the peer sends stays in its `unsent`."""
        self._incoming.paused = True

    def resume_reading(self) -> None:
        self._incoming.paused = False
        self.take(len(self._incoming.held))

    def take(self, count: int) -> None:
        """Read up to `count` of the bytes that are held back, as a slow peer would."""
        if self._incoming.held:
            self._incoming.pass_on(count)
            if not self._incoming.held:
                self._incoming.soon(self._incoming.report_drained)


def memory_pair() -> tuple[MemoryTransport, MemoryTransport]:
    there, back = _Lane(), _Lane()
    return MemoryTransport(back, there), MemoryTransport(there, back)
