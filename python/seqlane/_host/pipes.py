"""Non-blocking ends of real pipes, driven by the event loop itself.

asyncio's own subprocess streams would cap lines at 64 KiB, give the child sockets under uvloop,
and hide its exit while a grandchild holds a pipe.
"""

import asyncio
import contextlib
import os
from collections import deque
from collections.abc import Callable
from io import FileIO

from .._streams.timers import Deadline

# A reader's turn is enough to take all of one read. Larger reads were no faster.
_READ_BYTES = 120 << 10
_PIPE_BYTES = 1 << 20
# Only a peer that sends requests and reads no answers gets this far.
_MAX_QUEUED_FRAMES = 100_000

CLOSED_INPUT = "closed its input"


def enlarge(pipe: FileIO) -> None:
    """Give a sender room to run ahead, where the system allows it."""
    import fcntl

    with contextlib.suppress(AttributeError, OSError):
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)


class PipeReader:
    """Reads whenever there is data, and never pauses."""

    def __init__(
        self,
        pipe: FileIO,
        on_data: Callable[[bytes], object],
        on_eof: Callable[[], object] = lambda: None,
    ) -> None:
        self._pipe = pipe
        self._on_data = on_data
        self._on_eof = on_eof
        self._catching_up = False
        self._loop = asyncio.get_running_loop()
        os.set_blocking(pipe.fileno(), False)
        try:
            self._loop.add_reader(pipe.fileno(), self._read)
        except PermissionError:  # A file, which cannot be polled and is always ready.
            self._loop.call_soon(self._read_file)

    def catch_up(self) -> None:
        """Read all that was waiting when this was called, even if the sender goes on."""
        if self._catching_up:
            return
        self._catching_up, left = True, _PIPE_BYTES
        try:
            while left > 0 and (count := self._read()):
                left -= count
        finally:
            self._catching_up = False

    def close(self) -> None:
        if not self._pipe.closed:
            self._loop.remove_reader(self._pipe.fileno())
            self._pipe.close()

    def _read_file(self) -> None:
        if self._read():
            self._loop.call_soon(self._read_file)

    def _read(self) -> int:
        if self._pipe.closed:
            return 0
        try:
            data = self._pipe.read(_READ_BYTES)
        except OSError:
            data = b""
        if data is None:
            return 0
        if data:
            self._on_data(data)
        else:
            self.close()
            self._on_eof()
        return len(data)


class PipeWriter:
    """Writes whole frames in order. No caller can leave half of one behind, as none waits on it."""

    def __init__(
        self, pipe: FileIO, on_broken: Callable[[str], object], timeout: float | None = None
    ) -> None:
        self._pipe = pipe
        self._on_broken = on_broken
        self._timeout = timeout
        self._loop = asyncio.get_running_loop()
        # What is left of each frame, with the time at which it was queued.
        self._queue: deque[tuple[memoryview, float]] = deque()
        self._deadline: Deadline | None = None
        self._empty = asyncio.Event()
        self._empty.set()
        os.set_blocking(pipe.fileno(), False)

    def write(self, frame: bytes) -> None:
        if self._pipe.closed:
            return
        self._queue.append((memoryview(frame), self._loop.time()))
        if len(self._queue) == 1:
            self._flush()
        elif len(self._queue) > _MAX_QUEUED_FRAMES:
            self._break(f"left {_MAX_QUEUED_FRAMES} frames unread")

    async def drained(self) -> None:
        """Wait until the pipe has taken every frame, or is closed."""
        await self._empty.wait()

    def close(self) -> None:
        if not self._pipe.closed:
            self._queue.clear()
            self._stop_waiting()
            self._pipe.close()

    def _flush(self) -> None:
        while self._queue and not self._pipe.closed:
            rest, queued_at = self._queue[0]
            try:
                written = self._pipe.write(rest) or 0
            except OSError:
                return self._break(CLOSED_INPUT)
            if written < len(rest):
                self._queue[0] = (rest[written:], queued_at)
                return self._wait_for_room(queued_at)
            self._queue.popleft()
            self._cancel_deadline()
        self._stop_waiting()

    def _wait_for_room(self, queued_at: float) -> None:
        if self._empty.is_set():
            self._empty.clear()
            self._loop.add_writer(self._pipe.fileno(), self._flush)
        if self._timeout is not None and self._deadline is None:
            left = max(queued_at + self._timeout - self._loop.time(), self._timeout / 10)
            fault = f"did not read its input within Limits.write_timeout={self._timeout} s"
            self._deadline = Deadline(left, lambda: self._break(fault))

    def _stop_waiting(self) -> None:
        self._cancel_deadline()
        if not self._empty.is_set() and not self._pipe.closed:
            self._empty.set()
            self._loop.remove_writer(self._pipe.fileno())

    def _cancel_deadline(self) -> None:
        if self._deadline is not None:
            self._deadline.cancel()
            self._deadline = None

    def _break(self, fault: str) -> None:
        self.close()
        self._on_broken(fault)
