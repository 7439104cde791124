"""Just enough of the protocol for a sidecar that renders its own frames."""

import json
import mmap
import os
import re
from collections.abc import Iterator

PLUGIN_ID = "bench"
REF = f"plugin/{PLUGIN_ID}/x"
PREFIX = "extension/provider/stream/"
CHUNK, END, OPEN = PREFIX + "chunk", PREFIX + "end", PREFIX + "open"
HELLO = {"protocolVersion": "2", "providers": [{"ref": REF}]}

_WRITE_BYTES = 128 << 10
_HEAD = b'{"jsonrpc":"2.0","method":"%b","params":{"streamId":"%%b",'
_CHUNK = _HEAD % CHUNK.encode() + b'"seq":%d,"chunk":%b}}\n'
_END = _HEAD % END.encode() + b'"lastSeq":%d}}\n'
_RESULTS = {
    b"initialize": json.dumps(HELLO).encode(),
    b"catalog": json.dumps({"providers": HELLO["providers"]}).encode(),
    b"open": b'{"accepted":true}',
    b"cancel": b'{"cancelled":false}',
    b"shutdown": b'{"accepted":true}',
}
# Only the start of a request is read, so that a large one takes no CPU from the host.
_REQUEST = re.compile(rb'\{"jsonrpc":"2.0",(?:"id":(\d+),)?"method":"[^"]*/(\w+)"')
_STREAM_ID = re.compile(rb'"streamId":"(\w+)"')


def chunk(stream_id: bytes, seq: int, body: bytes) -> bytes:
    return _CHUNK % (stream_id, seq, body)


def text(stream_id: bytes, seq: int, text: str) -> bytes:
    quoted = json.encoder.encode_basestring(text).encode()
    return chunk(stream_id, seq, b'{"type":"text","text":%b}' % quoted)


def end(stream_id: bytes, last_seq: int) -> bytes:
    return _END % (stream_id, last_seq)


def write(data: bytes | mmap.mmap) -> None:
    view, sent = memoryview(data), 0
    while sent < len(view):
        sent += os.write(1, view[sent : sent + _WRITE_BYTES])


def opens() -> Iterator[tuple[bytes, bytes, bytes]]:
    """Yield each open's stream id, line and unsent answer, and answer every other request.

    A baseline that has no RPC sends its opens without an id, and their answer is empty.
    """
    with open(0, "rb", 1 << 20) as requests:
        for line in requests:
            id, method = _REQUEST.match(line).groups()
            answer = b""
            if id:
                answer = b'{"jsonrpc":"2.0","id":%b,"result":%b}\n' % (id, _RESULTS[method])
            if method == b"open":
                yield _STREAM_ID.search(line)[1], line, answer
            else:
                write(answer)


def accepted(count: int) -> Iterator[list[bytes]]:
    """Accept every open, and yield the stream ids each time that `count` have come."""
    ids = []
    for stream_id, _, answer in opens():
        write(answer)
        ids.append(stream_id)
        if len(ids) == count:
            yield ids
            ids = []
