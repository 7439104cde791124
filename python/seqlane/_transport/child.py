"""A transport to a child process, which it owns to the end.

It runs on callbacks and has no task, so there is nothing that a cancellation could leave half done.
"""

import asyncio
import enum
import os
import signal
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextvars import Context

from .._core import PipeReader, PipeWriter, Shortcut, disown_in_forks
from .interface import CLOSED_INPUT, CLOSED_OUTPUT, Receiver
from .process import ChildProcess, absolute, child_folder

_PIPE_CLOSED_GRACE = 0.25
_CLOSING_GRACE = 0.75
_TERMINATED_GRACE = 0.25
_KILLED_GRACE = 5.0
_POLL_INTERVAL = 0.02
# How long a pipe stays large after its traffic has ceased to fill it.
_IDLE_SECONDS = 1.0


class _ChildStage(enum.IntEnum):
    """How far a child is on its way out. It only moves down this list, and may skip any step."""

    RUNNING = enum.auto()
    PIPE_CLOSED = enum.auto()  # It is probably dying, and its exit status will say why.
    CLOSING = enum.auto()  # Its stdin is closed.
    TERMINATED = enum.auto()
    KILLED = enum.auto()
    GONE = enum.auto()
    INHERITED = enum.auto()  # We are a fork of its parent.


class ChildTransport(PipeWriter):
    """A `Transport` over the pipes of a new child process. Making one may raise `OSError`.

    With `large_reads`, each read may be up to four times as large while the child writes fast.
    """

    def __init__(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        cwd: str | None,
        *,
        shutdown_timeout: float,
        on_stderr: Callable[[bytes], object],
        large_reads: bool = False,
    ) -> None:
        cwd = child_folder(cwd)
        self.workspace = absolute(cwd or os.curdir)
        self._process = ChildProcess(argv, env, cwd)
        # A finalizer runs at interpreter exit too, for a host that never closed its sidecar.
        self._finalizer = weakref.finalize(self, self._process.destroy)
        super().__init__(
            self._process.stdin, self._drained, self._stdin_closed, shrink_after=_IDLE_SECONDS
        )
        self._loop = asyncio.get_running_loop()
        self.pid = self._process.pid
        self._shutdown_timeout = shutdown_timeout
        self._large_reads = large_reads
        self._stage = _ChildStage.RUNNING
        self._fault: str | None = None
        self._next_step: asyncio.TimerHandle | None = None
        self._next_poll: asyncio.TimerHandle | None = None
        self._receiver: Receiver | None = None
        self._stdout: PipeReader | None = None
        self._shortcut: PipeReader | None = None
        self._uses_shortcut = False
        self._on_stderr = on_stderr
        self._stderr = PipeReader(self._process.stderr, on_stderr)
        disown_in_forks(self, ChildTransport._disown)

    @property
    def returncode(self) -> int | None:
        """The exit code, or minus the signal; `None` while the child runs, or if it is unknown."""
        return self._process.returncode

    def start(self, receiver: Receiver) -> None:
        self._receiver = receiver
        self._stdout = PipeReader(
            self._process.stdout,
            receiver.received,
            self._stdout_closed,
            shrink_after=_IDLE_SECONDS,
            large_reads=self._large_reads,
        )
        if (shortcut := self._process.shortcut) is not None:
            self._shortcut = PipeReader(
                shortcut, self._take_shortcut, large_reads=self._large_reads
            )
        # Exit is watched apart from EOF, which a grandchild can hold off for ever.
        if self._process.pidfd is None:
            self._poll_later()
        else:
            Context().run(self._loop.add_reader, self._process.pidfd, self._finish)

    def catch_up(self) -> None:
        for reader in (self._stdout, self._shortcut):
            if reader is not None:
                reader.catch_up()

    def catch_up_stderr(self) -> None:
        self._stderr.catch_up()

    def keep_buffer_large(self, keep: bool) -> None:
        if self._stdout is not None:
            self._stdout.keep_large(keep)

    def close(self) -> None:
        """Close the child's stdin, then escalate through SIGTERM to SIGKILL."""
        grace = min(_CLOSING_GRACE, self._shutdown_timeout)
        if self._advance(_ChildStage.CLOSING, grace, self._terminate):
            self._finish_writing()

    def abort(self, fault: str | None = None) -> None:
        if self._advance(_ChildStage.KILLED, _KILLED_GRACE, self._finish):
            self._fault = fault
            self._process.signal_group(signal.SIGKILL)
            self._stop_writing()

    def kill_and_reap(self) -> None:
        """End the child without the loop, which may not run again. This blocks for about 1 ms."""
        if self._stage < _ChildStage.GONE:
            self._process.kill_and_reap()
            self._finish()

    def _disown(self) -> None:
        """In a forked process, drop the child without a signal, and leave the loop untouched."""
        self._stage = _ChildStage.INHERITED
        self._finalizer.detach()
        self._process.close_files()

    def _take_shortcut(self, data: bytes) -> None:
        """The child has begun to write to the socket, which from now on is its output."""
        assert self._stdout is not None and self._shortcut is not None
        self._uses_shortcut = True
        self._stdout.catch_up()
        # Whatever else is printed must not land in the middle of a frame.
        self._stdout.redirect(self._on_stderr)
        if (receiver := self._receiver) is not None:
            self._shortcut.redirect(receiver.received, lambda: self._pipe_closed(CLOSED_OUTPUT))
            if frames := data.removeprefix(Shortcut.GREETING):
                receiver.received(frames)

    def _stdout_closed(self) -> None:
        if self._shortcut is not None:
            self._shortcut.catch_up()
        if not self._uses_shortcut:
            self._pipe_closed(CLOSED_OUTPUT)

    def _advance(self, stage: _ChildStage, grace: float, then: Callable[[], None]) -> bool:
        """Enter `stage` if it lies ahead, and allow the child `grace` seconds to exit in it."""
        if self._loop.is_closed():
            self.kill_and_reap()
        if stage <= self._stage:
            return False
        self._stage = stage
        if self._next_step is not None:
            self._next_step.cancel()
        self._next_step = self._loop.call_later(grace, then, context=Context())
        return True

    def _drained(self) -> None:
        if self._receiver is not None:
            self._receiver.drained()

    def _stdin_closed(self) -> None:
        self._pipe_closed(CLOSED_INPUT)

    def _pipe_closed(self, fault: str) -> None:
        def give_up() -> None:
            # A dying child closes its pipes, which is only worth telling if it has to be killed.
            self.abort(None if self._process.poll() else fault)

        self._advance(_ChildStage.PIPE_CLOSED, _PIPE_CLOSED_GRACE, give_up)

    def _terminate(self) -> None:
        grace = min(_TERMINATED_GRACE, self._shutdown_timeout)
        if self._advance(_ChildStage.TERMINATED, grace, self.abort):
            self._process.signal_group(signal.SIGTERM)

    def _poll_later(self) -> None:
        def poll() -> None:
            if self._process.poll():
                self._finish()
            else:
                self._poll_later()

        self._next_poll = self._loop.call_later(_POLL_INTERVAL, poll, context=Context())

    def _finish(self) -> None:
        if self._stage >= _ChildStage.GONE:
            return
        self._stage = _ChildStage.GONE
        self._finalizer.detach()
        self._process.signal_group(signal.SIGKILL)
        ending = self._process.describe_exit()
        self._stop_writing(is_reader_gone=self._process.poll())
        try:
            self.catch_up_stderr()
            self.catch_up()
        finally:
            self._release()
            receiver, self._receiver = self._receiver, None
            if receiver is not None and not self._loop.is_closed():
                receiver.lost(f"{self._fault}, then {ending}" if self._fault else ending)

    def _release(self) -> None:
        for timer in (self._next_step, self._next_poll):
            if timer is not None:
                timer.cancel()
        for reader in (self._stdout, self._shortcut, self._stderr):
            if reader is not None:
                reader.close()
        if self._process.pidfd is not None:
            self._loop.remove_reader(self._process.pidfd)
        self._process.close_files()
