"""The stages of a connection's life, and every way from one to another."""

import enum


class Life(enum.Enum):
    STARTING = "is starting"
    READY = "is ready"
    # It finishes its streams, and takes no new ones.
    DRAINING = "is draining"
    # The host has asked it to stop.
    CLOSING = "was closed"
    # The host has given up on it, and waits for the transport to report the loss.
    FAILED = "has failed"
    GONE = "is gone"

    def leads_to(self, stage: "Life") -> bool:
        return stage in _NEXT[self]


_NEXT = {
    Life.STARTING: {Life.READY, Life.CLOSING, Life.FAILED, Life.GONE},
    Life.READY: {Life.DRAINING, Life.CLOSING, Life.FAILED, Life.GONE},
    Life.DRAINING: {Life.CLOSING, Life.FAILED, Life.GONE},
    Life.CLOSING: {Life.GONE},
    Life.FAILED: {Life.GONE},
    Life.GONE: set(),
}
