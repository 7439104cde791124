"""Non-blocking ends of real pipes, driven by the event loop itself.

asyncio's own subprocess streams would give the child sockets under uvloop, and hide its exit while
a grandchild holds a pipe.

Every callback is registered in an empty context, or it would keep the context variables of
whichever request happened to cause it.
"""

import asyncio
import errno
import os
import sys
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from contextvars import Context
from io import FileIO
from itertools import islice

from .sizes import LARGE_PIPE_BYTES, SMALL_PIPE_BYTES, SMALL_READ_BYTES, PipeSize, ReadSize

CLOSED_INPUT = "closed its input"
CLOSED_OUTPUT = "closed its output"

# A pipe is a ring of pages, so with frames of just over half a page it is full at half its size.
_FULL_READ_BYTES = SMALL_PIPE_BYTES // 2
_UNPOLLED_INTERVAL = 0.02
_FRAMES_PER_WRITE = 1024  # IOV_MAX on Linux, macOS and the BSDs.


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
        large_reads: bool = False,
    ) -> None:
        self._pipe = pipe
        self._on_data = on_data
        self._on_eof = on_eof
        self._size = _size_of(pipe, resize)
        self._read_size = ReadSize(may_grow=large_reads)
        self._catching_up = False
        self._loop = asyncio.get_running_loop()
        try:
            Context().run(self._loop.add_reader, pipe.fileno(), self._read)
        except OSError as error:
            # With these, epoll and kqueue refuse a file or /dev/null, which are always ready.
            if error.errno not in (errno.EPERM, errno.EINVAL):
                raise
            self._loop.call_soon(self._read_unpolled, context=Context())

    def catch_up(self) -> None:
        """Read all that was waiting when this was called, even if the sender goes on."""
        if self._catching_up or self._loop.is_closed():
            return
        self._catching_up, left = True, LARGE_PIPE_BYTES
        try:
            while left > 0 and (count := self._read()):
                left -= count
        finally:
            self._catching_up = False

    def redirect(
        self, on_data: Callable[[bytes], object], on_eof: Callable[[], object] = lambda: None
    ) -> None:
        """Use other callbacks from now on."""
        if not self._pipe.closed:
            self._on_data, self._on_eof = on_data, on_eof

    def keep_large(self, keep: bool) -> None:
        if self._size is not None and not self._pipe.closed:
            self._size.keep_large(keep)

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
            data = self._pipe.read(self._read_size.bytes)
        except ValueError:  # Closed.
            return 0
        except OSError:
            data = b""
        if data:
            count = len(data)
            if count < _FULL_READ_BYTES:
                self._read_size.bytes = SMALL_READ_BYTES
            else:
                if self._size is not None:
                    self._size.filled()
                self._read_size.note(count, time.monotonic())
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

    `send` queues whatever the pipe does not take, so a cancelled caller leaves no half frame.
    """

    in_reach = True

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
        """Called when the queue is empty again."""

    @abstractmethod
    def _pipe_broke(self) -> None:
        """Called when the peer has closed its end, possibly from inside `send`."""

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
