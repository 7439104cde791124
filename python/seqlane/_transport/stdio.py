"""A sidecar's transport to its host, over the process's own stdin and stdout."""

import asyncio
import io
import os
import sys
import weakref
from contextvars import Context

from .._core import NonBlocking, PipeReader, PipeWriter, Shortcut
from .interface import CLOSED_INPUT, CLOSED_OUTPUT, Receiver

_CLOSING_GRACE = 1.0
_CLOSED = "was closed"


def claim_stdio() -> tuple[io.FileIO, io.FileIO]:
    """Move stdin and stdout to new descriptors, which `print`, C code and children cannot reach."""
    if os.isatty(0):
        raise SystemExit(
            "This program is a sidecar: a host talks to it over pipes. To try it, run\n"
            f"  seqlane ask --plugin ID --prompt hello -- {' '.join(sys.orig_argv)}"
        )
    shortcut = Shortcut.accept(os.environ.pop(Shortcut.VARIABLE, ""))
    wire = io.FileIO(os.dup(0), "r"), io.FileIO(shortcut or os.dup(1), "w")
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # This also flushes what was printed before, which now goes to stderr.
        sys.stdout.reconfigure(line_buffering=True)
    return wire


class StdioTransport(PipeWriter):
    """A `Transport` over two files, which it owns.

    The end of stdin is reported as `lost`, but `send` still works until `close`.
    """

    def __init__(self, stdin: io.FileIO, stdout: io.FileIO) -> None:
        super().__init__(stdout, self._drained, self._stdout_closed)
        self._loop = asyncio.get_running_loop()
        self._stdin = stdin
        self._reader: PipeReader | None = None
        self._receiver: Receiver | None = None
        self._lost = False
        self._closed = asyncio.Event()
        self._give_up: asyncio.TimerHandle | None = None
        # A finalizer runs at exit too. Other processes may share these files and their modes.
        self._restore_modes = weakref.finalize(self, NonBlocking([stdin, stdout]).restore)

    def start(self, receiver: Receiver) -> None:
        self._receiver = receiver
        self._reader = PipeReader(
            self._stdin, receiver.received, lambda: self._lose(CLOSED_OUTPUT), large_reads=True
        )

    def catch_up(self) -> None:
        if self._reader is not None:
            self._reader.catch_up()

    def keep_buffer_large(self, keep: bool) -> None:
        """Do nothing. A host waits for its sidecar to read, so it needs no more room."""

    def close(self) -> None:
        """Allow the host a second to take what is unsent, and then restore the files' modes."""
        if not self.unsent or self._loop.is_closed():
            self.abort()
        elif self._give_up is None:
            self._finish_writing()
            self._give_up = self._loop.call_later(_CLOSING_GRACE, self.abort, context=Context())

    def abort(self, fault: str | None = None) -> None:
        if self._give_up is not None:
            self._give_up.cancel()
        self._stop_writing()
        self._lose(fault or _CLOSED)
        self._restore_modes()
        if not self._loop.is_closed():
            self._closed.set()

    async def wait_closed(self) -> None:
        """Wait for `close` to finish, which `lost` cannot tell if it has already been called."""
        await self._closed.wait()

    def _drained(self) -> None:
        if self._give_up is not None:
            self.abort()
        if self._receiver is not None:
            self._receiver.drained()

    def _stdout_closed(self) -> None:
        self._lose(CLOSED_INPUT)
        if not self._loop.is_closed():
            # The queue has been dropped, and a sender that outlived `lost` may be waiting for it.
            self._loop.call_soon(self._drained, context=Context())

    def _lose(self, cause: str) -> None:
        if self._reader is not None:
            self._reader.close()
        self._stdin.close()
        if not self._lost and self._receiver is not None and not self._loop.is_closed():
            self._lost = True
            self._loop.call_soon(self._receiver.lost, cause, context=Context())
