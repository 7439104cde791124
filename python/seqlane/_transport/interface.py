"""The interface between a connection and whatever carries its bytes."""

from typing import Protocol

CLOSED_INPUT = "closed its input"
CLOSED_OUTPUT = "closed its output"


class Receiver(Protocol):
    """The callbacks of a transport's user. None is ever called from inside `send`."""

    def received(self, data: bytes) -> None:
        """Take the peer's next bytes, which may begin and end anywhere in a frame."""

    def drained(self) -> None:
        """Note that the transport's `unsent` has fallen back to 0."""

    def lost(self, cause: str) -> None:
        """Note the end, once, after the last bytes. `cause` reads like "exited with code 3"."""


class Transport(Protocol):
    """An ordered, reliable byte stream to one peer.

    It has no limit on its queue and no write timeout. Its user applies both, by looking at `unsent`
    and `consumed`.
    """

    @property
    def unsent(self) -> int:
        """How many of the bytes given to `send` are still queued here."""

    @property
    def consumed(self) -> int:
        """How many bytes the peer has read, or how many were sent if that cannot be known.

        After `lost`, it is all that the peer may have read.
        """

    @property
    def in_reach(self) -> bool:
        """Whether the peer can be reached now. After an outage it may be true again."""

    def start(self, receiver: Receiver) -> None:
        """Begin to deliver. This comes before any other call."""

    def send(self, data: bytes) -> None:
        """Write whole frames, at once if possible. Never blocks or raises; ignored once closed."""

    def catch_up(self) -> None:
        """Deliver the bytes that have arrived, without waiting for the loop. It is re-entrant."""

    def keep_buffer_large(self, keep: bool) -> None:
        """Keep extra buffer space, for a peer that fails if it has to wait while we are busy."""

    def close(self) -> None:
        """End in good order and in bounded time. `lost` follows."""

    def abort(self, fault: str | None = None) -> None:
        """Give up at once. `lost` follows, with `fault` at the head of its cause."""
