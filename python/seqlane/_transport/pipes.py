"""Non-blocking ends of real pipes, driven by the event loop itself.

asyncio's own subprocess streams would give the child sockets under uvloop, and hide its exit while
a grandchild holds a pipe.

Every callback is registered in an empty context, or it would keep the context variables of
whichever request happened to cause it.
"""

import asyncio
import contextlib
import errno
import os
import sys
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from contextvars import Context
from io import FileIO
from itertools import islice

CLOSED_INPUT = "closed its input"
CLOSED_OUTPUT = "closed its output"

# Under the size at which glibc maps each allocation afresh. Larger reads were no faster.
_READ_BYTES = 120 << 10
_SMALL_PIPE_BYTES = 64 << 10
_LARGE_PIPE_BYTES = 1 << 20
# A pipe is a ring of pages, so with frames of just over half a page it is full at half its size.
_FULL_READ_BYTES = _SMALL_PIPE_BYTES // 2
_IDLE_SECONDS = 1.0
_UNPOLLED_INTERVAL = 0.02
_FRAMES_PER_WRITE = 1024  # IOV_MAX on Linux, macOS and the BSDs.


class PipeSize:
    """Enlarges a pipe while it keeps filling up, and shrinks it again afterwards.

    Linux charges a pipe's size to its user, and past a quota gives that user only tiny pipes.
    """

    def __init__(self, pipe: FileIO) -> None:
        self._pipe = pipe
        self._loop = asyncio.get_running_loop()
        self._filled_lately = False
        self._review: asyncio.TimerHandle | None = None

    def filled(self) -> bool:
        """Note that the pipe was full, and return whether that has made it larger."""
        if self._review is not None:
            self._filled_lately = True
            return False
        self._review_later()
        return self._resize(_LARGE_PIPE_BYTES)

    def close(self) -> None:
        if self._review is not None:
            self._review.cancel()

    def _review_later(self) -> None:
        self._filled_lately = False
        self._review = self._loop.call_later(_IDLE_SECONDS, self._shrink, context=Context())

    def _shrink(self) -> None:
        if self._filled_lately or not self._resize(_SMALL_PIPE_BYTES):
            self._review_later()
        else:
            self._review = None

    def _resize(self, size: int) -> bool:
        """This is refused past the user's quota, and for less than the pipe now holds."""
        if sys.platform == "linux":
            import fcntl

            with contextlib.suppress(OSError):
                fcntl.fcntl(self._pipe, fcntl.F_SETPIPE_SZ, size)
                return True
        return False


def _size_of(pipe: FileIO, resize: bool) -> PipeSize | None:
    return PipeSize(pipe) if resize and sys.platform == "linux" else None


class PipeReader:
    """Reads a non-blocking descriptor whenever it has data, and never pauses."""

    def __init__(
        self,
        pipe: FileIO,
        on_data: Callable[[bytes], object],
        on_eof: Callable[[], object] = lambda: None,
        *,
        resize: bool = False,
    ) -> None:
        self._pipe = pipe
        self._on_data = on_data
        self._on_eof = on_eof
        self._size = _size_of(pipe, resize)
        self._catching_up = False
        self._loop = asyncio.get_running_loop()
        try:
            Context().run(self._loop.add_reader, pipe.fileno(), self._read)
        except OSError as error:
            # How epoll and kqueue refuse a file or /dev/null, which are always ready.
            if error.errno not in (errno.EPERM, errno.EINVAL):
                raise
            self._loop.call_soon(self._read_unpolled, context=Context())

    def catch_up(self) -> None:
        """Read all that was waiting when this was called, even if the sender goes on."""
        if self._catching_up or self._loop.is_closed():
            return
        self._catching_up, left = True, _LARGE_PIPE_BYTES
        try:
            while left > 0 and (count := self._read()):
                left -= count
        finally:
            self._catching_up = False

    def close(self) -> None:
        if self._size is not None:
            self._size.close()
        if not self._pipe.closed:
            self._loop.remove_reader(self._pipe.fileno())
            self._pipe.close()
        self._on_data = self._on_eof = _ignore

    def _read_unpolled(self) -> None:
        delay = 0 if self._read() else _UNPOLLED_INTERVAL
        if not self._pipe.closed:
            self._loop.call_later(delay, self._read_unpolled)

    def _read(self) -> int:
        try:
            data = self._pipe.read(_READ_BYTES)
        except ValueError:  # Closed.
            return 0
        except OSError:
            data = b""
        if data:
            count = len(data)
            if count >= _FULL_READ_BYTES and self._size is not None:
                self._size.filled()
            self._on_data(data)
            return count
        if data is not None:
            on_eof = self._on_eof
            self.close()
            on_eof()
        return 0


def _ignore(*_: object) -> None:
    """Stands in for the callbacks of a closed reader, so that it keeps no one alive."""


class PipeWriter(ABC):
    """The sending half of a transport. It is a base class so that `send` costs a single call.

    No caller can leave half a frame behind, as none waits for the pipe.
    """

    def __init__(self, pipe: FileIO, *, resize: bool = False) -> None:
        self.unsent = 0
        self.written = 0
        self._loop = asyncio.get_running_loop()
        self._pipe = pipe
        self._size = _size_of(pipe, resize)
        self._queue: deque[bytes | memoryview] = deque()
        self._accepting = True

    def send(self, data: bytes) -> None:
        if not self._accepting:
            return
        if self.unsent:
            self._queue.append(data)
            self.unsent += len(data)
            return
        try:
            count = self._pipe.write(data) or 0
        except OSError:
            return self._break()
        self.written += count
        if count < len(data):
            self._send_rest(memoryview(data)[count:])

    @abstractmethod
    def _pipe_drained(self) -> None:
        """The queue is empty again."""

    @abstractmethod
    def _pipe_broke(self) -> None:
        """The peer has closed its end. This may be called from inside `send`."""

    def _finish_writing(self) -> None:
        """Take no more frames, and close the pipe once it has those that are queued."""
        self._accepting = False
        if not self.unsent:
            self._stop_writing()

    def _stop_writing(self) -> None:
        """Close the pipe now, and drop the queue."""
        self._accepting = False
        self._queue.clear()
        self.unsent = 0
        if self._size is not None:
            self._size.close()
        if not self._pipe.closed:
            self._loop.remove_writer(self._pipe.fileno())
            self._pipe.close()

    def _send_rest(self, rest: memoryview) -> None:
        if self._loop.is_closed():
            return self._break()
        self._queue.append(rest)
        self.unsent = len(rest)
        if self._size is not None and self._size.filled():
            self._write_queue()
        if self.unsent:
            Context().run(self._loop.add_writer, self._pipe.fileno(), self._writable)

    def _writable(self) -> None:
        if self._size is not None:
            self._size.filled()
        self._write_queue()
        if self.unsent or self._pipe.closed:
            return
        self._loop.remove_writer(self._pipe.fileno())
        if not self._accepting:
            self._stop_writing()
        self._pipe_drained()

    def _write_queue(self) -> None:
        queue = self._queue
        while queue:
            frames = list(islice(queue, _FRAMES_PER_WRITE))
            try:
                count = os.writev(self._pipe.fileno(), frames)
            except BlockingIOError:
                return
            except OSError:
                return self._break()
            self.written += count
            self.unsent -= count
            for frame in frames:
                if count < len(frame):
                    queue[0] = memoryview(frame)[count:]
                    return
                count -= len(frame)
                queue.popleft()

    def _break(self) -> None:
        self._stop_writing()
        self._pipe_broke()
