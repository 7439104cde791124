"""One end of a byte stream that travels in packets, any of which may be lost. It has no I/O.

Each packet tells all of its sender's state, so any later one makes up for a lost acknowledgement
and shows up lost data. Nothing is sent twice: a loss ends the link.
"""

import enum
import struct
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple, Self

LINK_ID_BYTES = 12
MAX_WINDOW = 1 << 20

_HEADER = struct.Struct(f"!{LINK_ID_BYTES}sBQQI")
# Several fit in a window, so that the sender, the broker and the receiver work side by side.
_MAX_DATA_BYTES = MAX_WINDOW // 4


class Flag(enum.IntEnum):
    # Asks for a packet in answer.
    PING = 1
    # The worker takes no more opens.
    LEAVING = 2
    # The sender's last packet.
    CLOSE = 4


class Packet(NamedTuple):
    link_id: bytes
    flags: int
    # How many bytes were sent before `data`.
    offset: int
    # How many bytes its sender has received, and how many more it has room for.
    received: int
    window: int
    data: bytes

    @classmethod
    def decode(cls, message: bytes) -> Self | None:
        if len(message) < _HEADER.size:
            return None
        return cls._make((*_HEADER.unpack_from(message), message[_HEADER.size :]))

    @property
    def starts_a_link(self) -> bool:
        return self.flags == Flag.PING and not (self.offset or self.received or self.data)


class Flow:
    """Bytes count as `written` once the peer has room for them, as with a pipe."""

    def __init__(self, link_id: bytes) -> None:
        self.link_id = link_id
        self.written = 0
        self.unsent = 0
        self._queue: deque[memoryview] = deque()
        self._sent = 0
        self._acknowledged = 0
        self._peer_window = 0
        self._received = 0
        self._acknowledge_at = 1
        self._flags = 0
        self._owes_packet = False

    @property
    def has_packet(self) -> bool:
        return self._owes_packet or self._sent < self.written

    def write(self, data: bytes) -> None:
        self._queue.append(memoryview(data))
        self.unsent += len(data)
        self._fill_window()

    def signal(self, flag: Flag) -> None:
        self._flags |= flag
        self._owes_packet = True

    def next_packet(self, window: int, max_payload: int) -> bytes:
        room = max(max_payload - _HEADER.size, 1)
        size = min(self.written - self._sent, room, _MAX_DATA_BYTES) if self._queue else 0
        flags = self._flags
        if self._sent + size < self.written:
            flags &= ~Flag.CLOSE
        header = _HEADER.pack(self.link_id, flags, self._sent, self._received, window)
        self._sent += size
        self._acknowledge_at = self._received + window // 4
        self._flags &= ~Flag.PING
        self._owes_packet = False
        return b"".join([header, *self._dequeue(size)])

    def could_be_next(self, packet: Packet) -> bool:
        """False for a repeat, and for anything that the peer cannot have sent."""
        return (
            packet.link_id == self.link_id
            and self._received <= packet.offset <= self._received + MAX_WINDOW
            and self._acknowledged <= packet.received <= self._sent
        )

    def take(self, packet: Packet) -> bool:
        """Returns false if data before this packet was lost."""
        if packet.offset != self._received:
            return False
        self._received += len(packet.data)
        self._acknowledged, self._peer_window = packet.received, min(packet.window, MAX_WINDOW)
        if packet.flags & Flag.PING or self._received >= self._acknowledge_at:
            self._owes_packet = True
        self._fill_window()
        return True

    def close(self) -> None:
        """Send what is written, and then a last packet."""
        self.unsent = 0
        self.signal(Flag.CLOSE)

    def abort(self, peer_received: int | None = None) -> None:
        """Leave in `written` only what may have arrived, so that an open that did not can move."""
        self._queue.clear()
        self.written = self._sent if peer_received is None else peer_received
        self.close()

    def _dequeue(self, size: int) -> Iterator[memoryview]:
        while size:
            part = self._queue.popleft()
            if len(part) > size:
                self._queue.appendleft(part[size:])
                part = part[:size]
            size -= len(part)
            yield part

    def _fill_window(self) -> None:
        if (size := min(self.unsent, self._acknowledged + self._peer_window - self.written)) > 0:
            self.written += size
            self.unsent -= size
