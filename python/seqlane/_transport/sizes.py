"""Adapts the size of a pipe, and of each read from it. Both are small unless traffic is heavy."""

import asyncio
import contextlib
import sys
from contextvars import Context
from io import FileIO

SMALL_PIPE_BYTES = 64 << 10
LARGE_PIPE_BYTES = 1 << 20
_IDLE_SECONDS = 1.0

# This is just under the size at which glibc maps each allocation afresh.
SMALL_READ_BYTES = 120 << 10
_LARGE_READ_BYTES = 4 * SMALL_READ_BYTES
# The longest that the loop should take over one read.
_SLOW_SECONDS = 0.001


def unread_bytes(pipe: FileIO) -> int:
    """How many bytes wait in a pipe. Only Linux tells the writing end, so elsewhere it is 0."""
    if sys.platform != "linux" or pipe.closed:
        return 0
    import fcntl
    import termios

    return int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), sys.byteorder)


class PipeSize:
    """Enlarges a pipe while it keeps filling up or is kept large, and shrinks it again afterwards.

    Linux charges a pipe's size to its user, and past a quota gives that user only tiny pipes.
    """

    def __init__(self, pipe: FileIO) -> None:
        self._pipe = pipe
        self._loop = asyncio.get_running_loop()
        self._filled_lately = self._kept_large = False
        self._review: asyncio.TimerHandle | None = None

    def filled(self) -> bool:
        """Note that the pipe was full, and return whether that has made it larger."""
        if self._review is not None:
            self._filled_lately = True
            return False
        self._review_later()
        return self._resize(LARGE_PIPE_BYTES)

    def keep_large(self, keep: bool) -> None:
        """Hold the pipe at its large size, or let go. It shrinks later, to save system calls."""
        self._kept_large = keep
        if keep:
            self.filled()

    def close(self) -> None:
        if self._review is not None:
            self._review.cancel()

    def _review_later(self) -> None:
        self._filled_lately = False
        self._review = self._loop.call_later(_IDLE_SECONDS, self._shrink, context=Context())

    def _shrink(self) -> None:
        if self._kept_large or self._filled_lately or not self._resize(SMALL_PIPE_BYTES):
            self._review_later()
        else:
            self._review = None

    def _resize(self, size: int) -> bool:
        """Try to resize. Linux refuses past the user's quota, or below what the pipe holds."""
        if sys.platform == "linux":
            import fcntl

            with contextlib.suppress(OSError):
                fcntl.fcntl(self._pipe, fcntl.F_SETPIPE_SZ, size)
                return True
        return False


class ReadSize:
    """How many bytes to ask for in one read.

    Reads grow while the loop is quick to come back for more, which saves system calls. On a slow
    loop, large reads would only hold it up and add to the backlog.
    """

    def __init__(self, *, may_grow: bool) -> None:
        self.bytes = SMALL_READ_BYTES
        self._most = _LARGE_READ_BYTES if may_grow else SMALL_READ_BYTES
        self._last_read_at = 0.0

    def note(self, count: int, now: float) -> None:
        """Note a read of `count` bytes."""
        interval, self._last_read_at = now - self._last_read_at, now
        if interval > _SLOW_SECONDS:
            self.bytes = max(self.bytes // 2, SMALL_READ_BYTES)
        elif count == self.bytes and 2 * interval < _SLOW_SECONDS:
            self.bytes = min(2 * self.bytes, self._most)
