"""Redacts a sidecar's stderr: line by line for a callback, and its tail for error messages."""

import asyncio
import re
import time
from collections.abc import Callable
from contextvars import Context

from .redactor import MASK, Redactor
from .shapes import lazy_pattern, looks_opaque

_MASK = MASK.encode()
_SHOWN_CHARS = 8 << 10
# More of a line is read than is shown, so that a key which straddles the cut is still known.
_LINE_BYTES = 32 << 10
_BACKLOG_BYTES = 256 << 10
_LAST_WORDS_BYTES = 8 << 10
_TAIL_BYTES = 16 << 10
# The older half is never shown. It is kept so that a key which straddles the cut is still known.
_KEPT_TAIL_BYTES = 2 * _TAIL_BYTES

# Working off a backlog takes a fifth of the loop's time.
_TURN_SECONDS = 0.002
_PAUSE_SECONDS = 0.008
_FLUSH_SECONDS = 0.04

_KEY_MARKER = lazy_pattern(rb"-----(BEGIN|END)[ A-Z0-9]{0,30}PRIVATE KEY")
_KEY_MARKER_BYTES = 64
# A line of a key may come after a logger's prefix, so these are not anchored at its start.
_KEY_LINE = lazy_pattern(rb"[A-Za-z0-9+/=]{16,}+")
_LAST_KEY_LINE = lazy_pattern(rb"(?<!\S)(?:[A-Za-z0-9+/=]{4})++(?=\s*+\Z)")
# How many other lines may follow the marker. Headers and a blank line come before the key.
_KEY_PATIENCE_LINES = 5


class _PrivateKeyMask:
    """Masks the lines of a private key, none of which looks like a secret on its own."""

    def __init__(self) -> None:
        self._lines_left = 0
        self._last_bytes = b""

    def apply(self, line: bytes) -> bytes:
        masked = line
        if self._lines_left:
            masked = _KEY_LINE.sub(_mask_if_opaque, line)
            is_key_line = masked != line
            if self._lines_left == _KEY_PATIENCE_LINES:
                masked = _LAST_KEY_LINE.sub(_MASK, masked)
            self._lines_left = _KEY_PATIENCE_LINES if is_key_line else self._lines_left - 1
        self._follow_markers(line)
        self._last_bytes = line[-_KEY_MARKER_BYTES:]
        return masked

    def skip(self, data: bytes) -> None:
        """Follow the markers in bytes that are skipped, so that a key's later lines are masked."""
        data = self._last_bytes + data
        self._follow_markers(data)
        self._last_bytes = data[-_KEY_MARKER_BYTES:]

    def _follow_markers(self, data: bytes) -> None:
        if (last := data.rfind(b"PRIVATE KEY")) >= 0:
            for marker in _KEY_MARKER.findall(data, max(last - _KEY_MARKER_BYTES, 0)):
                self._lines_left = _KEY_PATIENCE_LINES if marker == b"BEGIN" else 0


def _mask_if_opaque(found: re.Match[bytes]) -> bytes:
    return _MASK if looks_opaque(found[0].decode()) else found[0]


class StderrLines:
    """Calls back with each line of stderr, redacted and of bounded length.

    It works in short turns, so that a flood of output does not hold up the event loop.
    A carriage return ends a line too, so that a progress bar shows as it is redrawn.
    When too many lines wait, the oldest are skipped, and a line in their place says how many.
    """

    def __init__(self, redactor: Redactor, callback: Callable[[str], object]) -> None:
        self._redactor = redactor
        self._callback = callback
        self._key_mask = _PrivateKeyMask()
        self._backlog = bytearray()
        # Whether the backlog begins with the rest of a line that was cut or skipped.
        self._mid_line = False
        self._after_cr = False
        self._skipped = 0
        self._loop: asyncio.AbstractEventLoop | None = None
        self._pause: asyncio.TimerHandle | None = None

    def add(self, data: bytes) -> None:
        new = data.removeprefix(b"\n") if self._after_cr else data
        self._after_cr = data.endswith(b"\r")
        self._backlog += new.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        self._keep_last(_BACKLOG_BYTES)
        if self._pause is None:
            self._take_turn()

    def flush(self) -> None:
        """Pass on what is left, in bounded time, and a last line that has no line break."""
        if self._pause is not None:
            self._pause.cancel()
            self._pause = None
        if self._backlog and not self._backlog.endswith(b"\n"):
            self._backlog += b"\n"
        # The last lines are the likeliest to say why the sidecar ended, so the very last is shown
        # however slow the others were.
        last_line_bytes = len(self._backlog) - self._backlog.rfind(b"\n", 0, -1) - 1
        for kept_bytes in (_BACKLOG_BYTES, _LAST_WORDS_BYTES, 0):
            self._keep_last(max(kept_bytes, last_line_bytes))
            self._deliver(_FLUSH_SECONDS)

    def _take_turn(self) -> None:
        self._loop = loop = asyncio.get_running_loop()
        self._pause = None
        if not self._deliver(_TURN_SECONDS):
            self._pause = loop.call_later(_PAUSE_SECONDS, self._take_turn, context=Context())

    def _deliver(self, seconds: float) -> bool:
        """Pass on whole lines for up to `seconds`, and return whether that was enough for all."""
        deadline = time.monotonic() + seconds
        if skipped := self._skipped:
            self._skipped = 0
            self._call(f"[seqlane skipped {skipped} line{'s' * (skipped > 1)} of stderr]")
        while (line := self._next_line()) is not None:
            self._call(self._redact(line))
            if time.monotonic() > deadline:
                return False
        return True

    def _next_line(self) -> bytes | None:
        if self._mid_line:
            self._discard(self._backlog.find(b"\n") + 1 or len(self._backlog))
        size = self._backlog.find(b"\n", 0, _LINE_BYTES) + 1
        if not size and len(self._backlog) < _LINE_BYTES:
            return None
        return self._take(size or _LINE_BYTES)

    def _redact(self, line: bytes) -> str:
        text = self._key_mask.apply(line).decode(errors="replace")
        shown = self._redactor.tail("", text.removesuffix("\n"))
        is_whole = len(shown) <= _SHOWN_CHARS and line.endswith(b"\n")
        return shown if is_whole else f"{shown[: _SHOWN_CHARS - 1]}…"

    def _keep_last(self, size: int) -> None:
        if (excess := len(self._backlog) - size) > 0:
            # Count the lines that begin in the excess.
            self._skipped += self._backlog.count(b"\n", 0, excess - 1) + (not self._mid_line)
            self._discard(excess)

    def _discard(self, size: int) -> None:
        if size:
            self._key_mask.skip(self._take(size))

    def _take(self, size: int) -> bytes:
        taken = bytes(self._backlog[:size])
        del self._backlog[:size]
        self._mid_line = not taken.endswith(b"\n")
        return taken

    def _call(self, line: str) -> None:
        try:
            self._callback(line)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            if self._loop is not None:
                context = {"message": "on_stderr raised", "exception": error}
                self._loop.call_exception_handler(context)


class Tail:
    """The last of what a sidecar printed. It is redacted only when someone asks for its text."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._kept = bytearray()
        self._texts: dict[int, str] = {}

    def add(self, data: bytes) -> None:
        self._kept += data[-_KEPT_TAIL_BYTES:]
        del self._kept[:-_KEPT_TAIL_BYTES]
        self._texts.clear()

    def text(self, max_bytes: int = _TAIL_BYTES) -> str:
        if max_bytes not in self._texts:
            self._texts[max_bytes] = self._redacted(max_bytes) if self._kept else ""
        return self._texts[max_bytes]

    def _redacted(self, max_bytes: int) -> str:
        shown = self._kept[-max_bytes:].lstrip(bytes(range(0x80, 0xC0)))  # Never half a character.
        before = self._kept[: len(self._kept) - len(shown)]
        text = self._redactor.tail(before.decode(errors="replace"), shown.decode(errors="replace"))
        # Masks and escapes can make it longer.
        return text.encode()[-max_bytes:].decode(errors="ignore")
