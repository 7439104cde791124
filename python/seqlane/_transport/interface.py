"""What a connection needs of the way to its peer."""

from typing import Protocol


class Receiver(Protocol):
    """Hears from a transport, never from inside its `send`."""

    def received(self, data: bytes) -> None:
        """The peer's next bytes, which may begin and end anywhere in a frame."""

    def drained(self) -> None:
        """`unsent` has fallen to 0 after being above it."""

    def lost(self, cause: str) -> None:
        """Called once, after the last bytes, with what the peer did: "exited with code 3"."""


class Transport(Protocol):
    """An ordered way for bytes, with no limit on its queue and no write timeout.

    Its user applies both, by looking at `unsent` and `consumed`.
    """

    @property
    def unsent(self) -> int:
        """Bytes given to `send` that have not left yet."""

    @property
    def consumed(self) -> int:
        """Bytes that the peer has read in all, or that have left where that cannot be told.

        After `lost`, it is all that the peer may have read.
        """

    @property
    def in_reach(self) -> bool:
        """False while the way to the peer is down, and may come back."""

    def start(self, receiver: Receiver) -> None:
        """Begin to deliver. This comes before any other call."""

    def send(self, data: bytes) -> None:
        """Write whole frames, at once if possible. Never blocks or raises; ignored once closed."""

    def catch_up(self) -> None:
        """Deliver what is waiting now. Safe to call from inside `received`."""

    def keep_buffer_large(self, keep: bool) -> None:
        """Leave room for all that a peer which cannot wait may send while our loop is blocked."""

    def close(self) -> None:
        """End in good order and in bounded time. `lost` follows."""

    def abort(self, fault: str | None = None) -> None:
        """Give up at once. `lost` follows, with `fault` at the head of its cause."""
