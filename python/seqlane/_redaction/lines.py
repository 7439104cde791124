"""A sidecar's stderr as redacted lines."""

import asyncio
from collections.abc import Callable

from .redactor import Redactor


class StderrLines:
    """Calls back with each line, redacted and of bounded length."""

    def __init__(self, redactor: Redactor, callback: Callable[[str], object]) -> None:
        self._redactor = redactor
        self._callback = callback
        self._loop = asyncio.get_running_loop()
        self._unfinished = b""

    def add(self, data: bytes) -> None:
        *lines, unfinished = (self._unfinished + data).split(b"\n")
        self._unfinished = unfinished[: 32 << 10]
        for line in lines:
            self._emit(line)

    def flush(self) -> None:
        """Pass on a last line that has no line break."""
        line, self._unfinished = self._unfinished, b""
        if line:
            self._emit(line)

    def _emit(self, line: bytes) -> None:
        try:
            self._callback(self._redactor.line(line.decode(errors="replace")))
        except BaseException as error:
            self._loop.call_exception_handler({"message": "on_stderr failed", "exception": error})
