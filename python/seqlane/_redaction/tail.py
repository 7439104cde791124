"""The last of what a sidecar printed."""

from .redactor import Redactor

_SHOWN_BYTES = 16 << 10
# The older half is never shown. It is kept so that a key which straddles the cut is still known.
_KEPT_BYTES = 2 * _SHOWN_BYTES


class Tail:
    """Redacts only when asked for its text, and once for as long as nothing is added."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._kept = bytearray()
        self._texts: dict[int, str] = {}

    def add(self, data: bytes) -> None:
        self._kept += data[-_KEPT_BYTES:]
        del self._kept[:-_KEPT_BYTES]
        self._texts.clear()

    def text(self, max_bytes: int = _SHOWN_BYTES) -> str:
        if max_bytes not in self._texts:
            self._texts[max_bytes] = self._redacted(max_bytes) if self._kept else ""
        return self._texts[max_bytes]

    def _redacted(self, max_bytes: int) -> str:
        shown = self._kept[-max_bytes:].lstrip(bytes(range(0x80, 0xC0)))  # From a whole character.
        before = self._kept[: len(self._kept) - len(shown)]
        text = self._redactor.tail(before.decode(errors="replace"), shown.decode(errors="replace"))
        # Masks and escapes can make it longer.
        return text.encode()[-max_bytes:].decode(errors="ignore")
