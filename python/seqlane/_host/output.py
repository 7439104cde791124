"""What a sidecar prints besides its frames, kept to explain a failure."""

import os
import threading
from collections.abc import Callable

from .._redaction import Redactor, StderrLines, Tail, one_line

_QUOTED_BYTES = 4 << 10


class Output:
    """The latest part of a sidecar's stderr, and of the stray lines (noise) on its stdout."""

    def __init__(
        self, redactor: Redactor, on_stderr: Callable[[str], object] | None = None
    ) -> None:
        self._catch_up: Callable[[], None] | None = None
        self._reader = _this_thread()
        self._redactor = redactor
        self._on_stderr = on_stderr
        self._stderr = Tail(redactor)
        self._noise = Tail(redactor)
        self._lines: StderrLines | None = None

    def follow(self, catch_up: Callable[[], None]) -> None:
        """Set the function that reads any waiting stderr. Only the calling thread will use it."""
        self._catch_up, self._reader = catch_up, _this_thread()

    def add_stderr(self, data: bytes) -> None:
        self._stderr.add(data)
        if self._on_stderr is not None:
            self._lines = self._lines or StderrLines(self._redactor, self._on_stderr)
            self._lines.add(data)

    def add_noise(self, line: bytes) -> None:
        self._noise.add(line + b"\n")

    def forget_noise(self) -> None:
        self._noise = Tail(self._redactor)

    def flush(self) -> None:
        """Pass an unfinished last line to `on_stderr`, as the sidecar is gone."""
        self._catch_up = None
        if self._lines is not None:
            self._lines.flush()

    def stderr_tail(self) -> str:
        return self._stderr.text()

    def latest_stderr(self) -> str:
        """The tail of stderr for an error. It reads the pipe first, which may hold the cause."""
        if self._catch_up is not None and self._reader == _this_thread():
            self._catch_up()
        return self._stderr.text()

    def quote(self) -> str:
        """The tails of stdout and stderr, redacted, to append to a failed handshake's message.

        They are safe to quote there, as the sidecar has not yet seen a prompt.
        """
        if self._catch_up is not None:
            self._catch_up()
        tails = {"stdout": self._noise, "stderr": self._stderr}
        texts = {name: tail.text(_QUOTED_BYTES).strip() for name, tail in tails.items()}
        return "".join(f"; {name}: {one_line(text)}" for name, text in texts.items() if text)


def _this_thread() -> tuple[int, int]:
    return os.getpid(), threading.get_ident()
