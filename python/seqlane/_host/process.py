"""Owns a child process and its process group, from the spawn to the reaping.

It runs on callbacks and has no task, so there is nothing that a cancellation could leave half done.
"""

import asyncio
import contextlib
import os
import signal
import subprocess
import weakref
from collections.abc import Callable, Mapping, Sequence
from io import FileIO
from typing import cast

from .._values.limits import Limits
from .pipes import CLOSED_INPUT, PipeReader, PipeWriter, enlarge

# After trouble on a pipe, a child gets this long to exit by itself and so tell us why.
_EXIT_GRACE = 0.25
_STDIN_CLOSED_GRACE = 0.75
_TERMINATED_GRACE = 0.25
_KILLED_GRACE = 5.0
_BLOCKING_REAP_TIMEOUT = 1.0
_POLL_INTERVAL = 0.02

_CLOSED_OUTPUT = "closed its output"

_processes: "weakref.WeakSet[Process]" = weakref.WeakSet()


class Process:
    """`on_gone(story)` is called once, after the last output, with what became of the child."""

    def __init__(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        cwd: str | None,
        limits: Limits,
        on_stdout: Callable[[bytes], object],
        on_stderr: Callable[[bytes], object],
        on_gone: Callable[[str], object],
    ) -> None:
        pipe = subprocess.PIPE
        self._child = child = subprocess.Popen(
            argv, 0, stdin=pipe, stdout=pipe, stderr=pipe, env=env, cwd=cwd, start_new_session=True
        )
        self._files = cast(list[FileIO], [child.stdin, child.stdout, child.stderr])
        # Runs at interpreter exit too, for a host that never closed its sidecar.
        self._last_resort = weakref.finalize(self, _destroy, child, self._files)
        _processes.add(self)

        self.pid = child.pid
        self.inherited = False
        self.gone = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._limits = limits
        self._on_gone = on_gone
        self._fault: str | None = None
        self._killed = False
        self._next_step: asyncio.TimerHandle | None = None

        stdin, stdout, stderr = self._files
        enlarge(stdout)
        self.stdin = PipeWriter(stdin, self.fail, limits.write_timeout)
        self.stdout = PipeReader(stdout, on_stdout, lambda: self.fail(_CLOSED_OUTPUT))
        self.stderr = PipeReader(stderr, on_stderr)
        self._stop_watching = self._watch_exit()

    @property
    def returncode(self) -> int | None:
        return None if self.inherited else self._child.returncode

    def fail(self, fault: str) -> None:
        """Give up on a child that can no longer be talked to."""
        if self._next_step is None:
            self._fault = fault
            self._schedule(_EXIT_GRACE, self.kill)

    def stop(self) -> None:
        """Close stdin, then escalate through SIGTERM to SIGKILL."""
        self.stdin.close()
        if not self._killed:
            self._schedule(min(_STDIN_CLOSED_GRACE, self._limits.shutdown_timeout), self._terminate)

    def kill(self) -> None:
        self._signal(signal.SIGKILL)
        self._schedule(_KILLED_GRACE, self._finish)

    def kill_and_reap(self) -> None:
        """Finish without the loop, which may not run again. Blocks, for about a millisecond."""
        if self._owned:
            self._signal(signal.SIGKILL)
            _reap(self._child)
            self._finish()

    @property
    def _owned(self) -> bool:
        return self._last_resort.alive

    def _terminate(self) -> None:
        self._signal(signal.SIGTERM)
        self._schedule(min(_TERMINATED_GRACE, self._limits.shutdown_timeout), self.kill)

    def _signal(self, number: int) -> None:
        if self._owned:
            self._killed = self._killed or self._child.poll() is None
            _signal_group(self._child, number)

    def _schedule(self, delay: float, step: Callable[[], None]) -> None:
        if self._next_step is not None:
            self._next_step.cancel()
        if self._owned:
            self._next_step = self._loop.call_later(delay, step)

    def _watch_exit(self) -> Callable[[], object]:
        """Exit is watched apart from EOF, which a grandchild can hold off for ever."""
        try:
            pidfd = os.pidfd_open(self.pid)
        except (AttributeError, OSError):
            self._poll_timer = self._loop.call_later(_POLL_INTERVAL, self._poll_exit)
            return lambda: self._poll_timer.cancel()
        self._files.append(FileIO(pidfd))
        self._loop.add_reader(pidfd, self._finish)
        return lambda: self._loop.remove_reader(pidfd)

    def _poll_exit(self) -> None:
        if self._owned and self._child.poll() is None:
            self._poll_timer = self._loop.call_later(_POLL_INTERVAL, self._poll_exit)
        else:
            self._finish()

    def _finish(self) -> None:
        if not self._last_resort.detach():
            return
        _signal_group(self._child, signal.SIGKILL)
        self._child.poll()
        story = self._story()
        self._stop_watching()
        if self._next_step is not None:
            self._next_step.cancel()
        self.stdin.close()
        for pipe in (self.stdout, self.stderr):
            pipe.catch_up()
            pipe.close()
        _close(self._files)
        self.gone.set()
        self._on_gone(story)

    def _story(self) -> str:
        code = self._child.returncode
        if code is None:
            ending = "survived SIGKILL"
        elif code >= 0:
            ending = f"exited with code {code}"
        else:
            names = {int(each): f" ({each.name})" for each in signal.Signals}
            ending = f"was killed by signal {-code}{names.get(-code, '')}"
        # A dying child closes its pipes, which is only worth telling if we had to kill it.
        by_itself = self._fault in (CLOSED_INPUT, _CLOSED_OUTPUT) and not self._killed
        return ending if self._fault is None or by_itself else f"{self._fault}, then {ending}"

    def _disown(self) -> None:
        """In a forked child, let go without a signal and without touching the parent's loop."""
        self.inherited = True
        if self._last_resort.detach():
            _close(self._files)
            self._child.returncode = 0  # Or `Popen` would warn that it is still running.


def _signal_group(child: subprocess.Popen[bytes], number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, number)


def _reap(child: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(_BLOCKING_REAP_TIMEOUT)


def _close(files: list[FileIO]) -> None:
    for file in files:
        file.close()


def _destroy(child: subprocess.Popen[bytes], files: list[FileIO]) -> None:
    _signal_group(child, signal.SIGKILL)
    _reap(child)
    _close(files)


def _disown_all() -> None:
    for process in _processes:
        process._disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)
