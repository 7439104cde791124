"""Spawns, signals and reaps a child process, and chooses its folder. It needs no event loop."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from io import FileIO
from typing import cast

from .._core import Shortcut

_REAP_TIMEOUT = 1.0
_REAP_INTERVAL = 0.0005

# A deploy may delete the host's working directory, which then has no path, so the last is kept.
_last_working_directory: str | None = None


class ChildProcess:
    """A child in a process group of its own, with non-blocking pipes.

    `returncode` stays `None` if the child exited with no status to collect.
    """

    def __init__(self, argv: Sequence[str], env: Mapping[str, str], cwd: str | None) -> None:
        with contextlib.ExitStack() as childs_ends, contextlib.ExitStack() as on_failure:
            ours, theirs = os.pipe()
            self.stdout = on_failure.enter_context(FileIO(ours, "r"))
            childs_ends.enter_context(FileIO(theirs, "w"))
            # The socket to which the child may write instead of its stdout.
            self.shortcut: FileIO | None = None
            passed = []
            if offer := Shortcut.offer(theirs):
                self.shortcut = on_failure.enter_context(FileIO(offer[0], "r"))
                passed.append(childs_ends.enter_context(FileIO(offer[1], "w")).fileno())
                env = {**env, Shortcut.VARIABLE: offer[2]}
            child = subprocess.Popen(
                argv,
                0,
                stdin=subprocess.PIPE,
                stdout=theirs,
                stderr=subprocess.PIPE,
                pass_fds=passed,
                env=env,
                cwd=cwd,
                start_new_session=True,
            )
            on_failure.pop_all()
        # This stops `Popen` from reaping the child, as it would report an unknown status as 0.
        child.returncode = 0
        self.pid = child.pid
        self.returncode: int | None = None
        self._exited = False
        self.stdin, self.stderr = cast(FileIO, child.stdin), cast(FileIO, child.stderr)
        self._files = [*filter(None, [self.stdin, self.stdout, self.stderr, self.shortcut])]
        for file in self._files:
            os.set_blocking(file.fileno(), False)
        self.pidfd = self._open_pidfd()

    def poll(self) -> bool:
        """Reap the child if it has exited, and return whether it has."""
        if not self._exited:
            try:
                pid, status = os.waitpid(self.pid, os.WNOHANG)
            except ChildProcessError:  # SIGCHLD is ignored, or other code reaped it.
                self._exited = True
            else:
                if pid:
                    self._exited = True
                    self.returncode = os.waitstatus_to_exitcode(status)
        return self._exited

    def signal_group(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)

    def kill_and_reap(self) -> None:
        """Kill the group and wait for the child. This blocks, usually for about a millisecond."""
        self.signal_group(signal.SIGKILL)
        deadline = time.monotonic() + _REAP_TIMEOUT
        while not self.poll() and time.monotonic() < deadline:
            time.sleep(_REAP_INTERVAL)

    def close_files(self) -> None:
        for file in self._files:
            file.close()

    def destroy(self) -> None:
        self.kill_and_reap()
        self.close_files()

    def describe_exit(self) -> str:
        if not self.poll():
            return "survived SIGKILL"
        if self.returncode is None:
            return "exited with an unknown status"
        if self.returncode >= 0:
            return f"exited with code {self.returncode}"
        names = {int(each): f" ({each.name})" for each in signal.Signals}
        return f"was killed by signal {-self.returncode}{names.get(-self.returncode, '')}"

    def _open_pidfd(self) -> int | None:
        """A descriptor that turns readable when the child exits, on systems that have them."""
        try:
            pidfd = os.pidfd_open(self.pid)
        except (AttributeError, OSError):
            return None
        self._files.append(FileIO(pidfd))
        return pidfd


def absolute(path: str | os.PathLike[str]) -> str:
    """Like `os.path.abspath`, but it still works after the working directory was deleted."""
    _working_directory_exists()
    return os.path.normpath(os.path.join(_last_working_directory or os.curdir, path))


def child_folder(cwd: str | None) -> str | None:
    """The folder to start a child in, for the `cwd` that was asked for. `None` is the host's."""
    if _working_directory_exists():
        return cwd
    if cwd is not None:
        return absolute(cwd)
    # A deploy often puts a new directory there. Many runtimes cannot start in a deleted one.
    last = _last_working_directory
    return last if last and os.path.isdir(last) else os.sep


def _working_directory_exists() -> bool:
    """Whether the working directory still exists. If so, its path is remembered."""
    global _last_working_directory
    with contextlib.suppress(OSError):
        _last_working_directory = os.getcwd()
        return True
    return False
