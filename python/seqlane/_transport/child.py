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

from .folders import absolute, child_folder
from .interface import Receiver
from .pipes import CLOSED_INPUT, CLOSED_OUTPUT, PipeReader, PipeWriter
from .process import Process
from .sizes import unread_bytes

_PIPE_CLOSED_GRACE = 0.25
_CLOSING_GRACE = 0.75
_TERMINATED_GRACE = 0.25
_KILLED_GRACE = 5.0
_POLL_INTERVAL = 0.02


class _State(enum.IntEnum):
    """A child only moves down this list, and may skip any step."""

    RUNNING = enum.auto()
    PIPE_CLOSED = enum.auto()  # It is probably dying, and its exit status will say why.
    CLOSING = enum.auto()  # Its stdin is closed.
    TERMINATED = enum.auto()
    KILLED = enum.auto()
    GONE = enum.auto()
    INHERITED = enum.auto()  # We are a fork of its parent.


class ChildTransport(PipeWriter):
    """Spawns `argv` in a process group of its own, or raises `OSError`.

    With `large_reads`, the receiver gets up to four times as much of a flood at once.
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
        self._process = Process(argv, env, cwd)
        # Runs at interpreter exit too, for a host that never closed its sidecar.
        self._finalizer = weakref.finalize(self, self._process.destroy)
        super().__init__(self._process.stdin, resize=True)
        self.pid = self._process.pid
        self._shutdown_timeout = shutdown_timeout
        self._large_reads = large_reads
        self._state = _State.RUNNING
        self._fault: str | None = None
        # What was still in its stdin when it died.
        self._never_read = 0
        self._next_step: asyncio.TimerHandle | None = None
        self._next_poll: asyncio.TimerHandle | None = None
        self._receiver: Receiver | None = None
        self._stdout: PipeReader | None = None
        self._stderr = PipeReader(self._process.stderr, on_stderr)
        _children.add(self)

    @property
    def returncode(self) -> int | None:
        """The exit code, or minus the signal; `None` while the child runs, or if it is unknown."""
        return self._process.returncode

    @property
    def inherited(self) -> bool:
        """Whether this is the copy in a forked process, where every method does nothing."""
        return self._state is _State.INHERITED

    @property
    def consumed(self) -> int:
        return self.written - (unread_bytes(self._process.stdin) or self._never_read)

    def start(self, receiver: Receiver) -> None:
        self._receiver = receiver
        self._stdout = PipeReader(
            self._process.stdout,
            receiver.received,
            lambda: self._pipe_closed(CLOSED_OUTPUT),
            resize=True,
            large_reads=self._large_reads,
        )
        # Exit is watched apart from EOF, which a grandchild can hold off for ever.
        if self._process.pidfd is None:
            self._poll_later()
        else:
            Context().run(self._loop.add_reader, self._process.pidfd, self._finish)

    def catch_up(self) -> None:
        if self._stdout is not None:
            self._stdout.catch_up()

    def catch_up_stderr(self) -> None:
        self._stderr.catch_up()

    def keep_buffer_large(self, keep: bool) -> None:
        if self._stdout is not None:
            self._stdout.keep_large(keep)

    def close(self) -> None:
        """Close the child's stdin, then escalate through SIGTERM to SIGKILL."""
        grace = min(_CLOSING_GRACE, self._shutdown_timeout)
        if self._advance(_State.CLOSING, grace, self._terminate):
            self._finish_writing()

    def abort(self, fault: str | None = None) -> None:
        if self._advance(_State.KILLED, _KILLED_GRACE, self._finish):
            self._fault = fault
            self._process.signal_group(signal.SIGKILL)
            self._stop_writing()

    def kill_and_reap(self) -> None:
        """Finish without the loop, which may not run again. Blocks, for about a millisecond."""
        if self._state < _State.GONE:
            self._process.kill_and_reap()
            self._finish()

    def disown(self) -> None:
        """In a forked process, let go without a signal and without touching the parent's loop."""
        self._state = _State.INHERITED
        self._accepting = False
        self._finalizer.detach()
        self._process.close_files()

    def _advance(self, state: _State, grace: float, then: Callable[[], None]) -> bool:
        """Enter `state` if it lies ahead, and allow the child `grace` seconds to exit in it."""
        if self._loop.is_closed():
            self.kill_and_reap()
        if state <= self._state:
            return False
        self._state = state
        if self._next_step is not None:
            self._next_step.cancel()
        self._next_step = self._loop.call_later(grace, then, context=Context())
        return True

    def _break(self) -> None:
        self._never_read = unread_bytes(self._process.stdin)
        super()._break()

    def _pipe_drained(self) -> None:
        if self._receiver is not None:
            self._receiver.drained()

    def _pipe_broke(self) -> None:
        self._pipe_closed(CLOSED_INPUT)

    def _pipe_closed(self, fault: str) -> None:
        def give_up() -> None:
            # A dying child closes its pipes, which is only worth telling if it has to be killed.
            self.abort(None if self._process.poll() else fault)

        self._advance(_State.PIPE_CLOSED, _PIPE_CLOSED_GRACE, give_up)

    def _terminate(self) -> None:
        grace = min(_TERMINATED_GRACE, self._shutdown_timeout)
        if self._advance(_State.TERMINATED, grace, self.abort):
            self._process.signal_group(signal.SIGTERM)

    def _poll_later(self) -> None:
        def poll() -> None:
            if self._process.poll():
                self._finish()
            else:
                self._poll_later()

        self._next_poll = self._loop.call_later(_POLL_INTERVAL, poll, context=Context())

    def _finish(self) -> None:
        if self._state >= _State.GONE:
            return
        self._state = _State.GONE
        self._finalizer.detach()
        self._process.signal_group(signal.SIGKILL)
        ending = self._process.describe_exit()
        if self._process.poll():
            self._never_read = self.written - self.consumed
        self._stop_writing()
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
        for reader in (self._stdout, self._stderr):
            if reader is not None:
                reader.close()
        if self._process.pidfd is not None:
            self._loop.remove_reader(self._process.pidfd)
        self._process.close_files()


_children: weakref.WeakSet[ChildTransport] = weakref.WeakSet()


def _disown_children() -> None:
    for child in _children:
        child.disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_children)
