"""Shows every line that crosses a transport, on stderr."""

from .._redaction import Redactor
from .._transport import Receiver, Transport
from .output import say

# More than the redactor shows of a line, even in four-byte characters.
_KEPT_BYTES = 128 << 10


class _Lines:
    """Prints one direction's bytes as lines behind `mark`: redacted, escaped and cut."""

    def __init__(self, mark: str, redactor: Redactor) -> None:
        self._mark = mark
        self._redactor = redactor
        self._unfinished = b""

    def add(self, data: bytes) -> None:
        *lines, unfinished = (self._unfinished + data).split(b"\n")
        self._unfinished = unfinished[:_KEPT_BYTES]
        for line in lines:
            self._show(line)

    def flush(self) -> None:
        if self._unfinished:
            self.add(b"\n")

    def _show(self, line: bytes) -> None:
        say(f"{self._mark} {self._redactor.line(line[:_KEPT_BYTES].decode(errors='replace'))}")


class _TracedReceiver:
    def __init__(self, receiver: Receiver, lines: _Lines) -> None:
        self._receiver = receiver
        self._lines = lines

    def received(self, data: bytes) -> None:
        self._lines.add(data)
        self._receiver.received(data)

    def drained(self) -> None:
        self._receiver.drained()

    def lost(self, cause: str) -> None:
        self._lines.flush()
        self._receiver.lost(cause)


class TracedTransport:
    """Marks what is sent with `>` and what is received with `<`."""

    def __init__(self, transport: Transport, redactor: Redactor) -> None:
        self._transport = transport
        self._sent = _Lines(">", redactor)
        self._received = _Lines("<", redactor)

    @property
    def unsent(self) -> int:
        return self._transport.unsent

    @property
    def in_reach(self) -> bool:
        return self._transport.in_reach

    @property
    def consumed(self) -> int:
        return self._transport.consumed

    def start(self, receiver: Receiver) -> None:
        self._transport.start(_TracedReceiver(receiver, self._received))

    def send(self, data: bytes) -> None:
        self._sent.add(data)
        self._transport.send(data)

    def catch_up(self) -> None:
        self._transport.catch_up()

    def keep_buffer_large(self, keep: bool) -> None:
        self._transport.keep_buffer_large(keep)

    def close(self) -> None:
        self._transport.close()

    def abort(self, fault: str | None = None) -> None:
        self._transport.abort(fault)
