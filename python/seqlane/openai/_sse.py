"""Cuts a response body into server-sent events, wherever its pieces were split."""

from codecs import BOM_UTF8

from .._values.errors import ProviderFailedError

# The name, which is usually empty, and the data.
Event = tuple[bytes, bytes]


class EventParser:
    """Holds at most `limit` bytes. `stray` has the lines that belong in no event stream."""

    def __init__(self, limit: int) -> None:
        self.stray = bytearray()
        self._limit = limit
        self._unfinished_line = bytearray()
        self._at_start = True
        self._after_cr = False
        self._name = b""
        self._data = bytearray()

    @property
    def has_stray_text(self) -> bool:
        """Whether such a line has come, or the start of a page or a document."""
        return bool(self.stray.strip()) or self._unfinished_line.startswith((b"<", b"{"))

    def feed(self, piece: bytes) -> list[Event]:
        events = []
        for line in self._lines(piece):
            if line.startswith(b"data: "):
                self._data += line[6:] + b"\n"
            elif line:
                self._read_field(line)
            else:
                if self._data:
                    events.append((self._name, bytes(self._data)))
                    self._data.clear()
                self._name = b""
        if len(self._unfinished_line) + len(self._data) + len(self.stray) > self._limit:
            raise ProviderFailedError(
                f"the endpoint sent a line or event over the limit of {self._limit} bytes"
            )
        return events

    def finish(self) -> list[Event]:
        """The last event, if no blank line followed it. It may have been cut short."""
        return self.feed(b"\n\n")

    def _lines(self, piece: bytes) -> list[bytes]:
        if self._after_cr:
            piece = piece.removeprefix(b"\n")
        self._after_cr = piece.endswith(b"\r")
        if b"\r" in piece:
            piece = piece.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        *lines, rest = piece.split(b"\n")
        if lines and self._unfinished_line:
            lines[0] = bytes(self._unfinished_line) + lines[0]
            self._unfinished_line.clear()
        if lines and self._at_start:
            lines[0] = lines[0].removeprefix(BOM_UTF8)
            self._at_start = False
        self._unfinished_line += rest
        return lines

    def _read_field(self, line: bytes) -> None:
        # Spaces that kept the connection alive must not cost the event that follows them.
        field, _, value = line.lstrip().partition(b":")
        match field:
            case b"data":
                self._data += value + b"\n"
            case b"event":
                self._name = value.strip()
            case b"error":  # How older llama.cpp servers write an error event.
                self._name = field
                self._data += value + b"\n"
            case b"" | b"id" | b"retry":
                pass
            case _:
                self.stray += line + b"\n"
