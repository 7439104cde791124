"""The child process behind every benchmark, for seqlane and the baselines alike.

    sender.py file PATH OPENS   after that many opens, write the file with plain write(2) calls
    sender.py paced COUNT       send the time, 1,000 times a second
    sender.py rounds OPENS N    after that many opens, send N rounds of one chunk to each stream

It answers the requests that have an id. The baselines have no RPC, so they send theirs without.
"""

import json
import mmap
import os
import sys
import time
from collections.abc import Iterator

WRITE_BYTES = 128 << 10
HEAD = b'{"jsonrpc":"2.0","method":"extension/provider/stream/%b","params":{"streamId":"%b",'
RESULTS = {
    "initialize": {"protocolVersion": "2", "providers": [{"ref": "plugin/bench/fake/x"}]},
    "open": {"accepted": True},
    "cancel": {"cancelled": False},
    "shutdown": {"accepted": True},
}


def chunk(stream_id: bytes, seq: int, text: bytes) -> bytes:
    body = b'"seq":%d,"chunk":{"type":"text","text":"%b"}}}\n' % (seq, text)
    return HEAD % (b"chunk", stream_id) + body


def end(stream_id: bytes, last_seq: int) -> bytes:
    return HEAD % (b"end", stream_id) + b'"lastSeq":%d}}\n' % last_seq


def write(data: bytes | mmap.mmap) -> None:
    view, sent = memoryview(data), 0
    while sent < len(view):
        sent += os.write(1, view[sent : sent + WRITE_BYTES])


def opens(count: int) -> Iterator[list[bytes]]:
    """Serve requests, and yield the stream ids each time that `count` opens have come."""
    ids = []
    for line in sys.stdin.buffer:
        request = json.loads(line)
        method = request["method"].rpartition("/")[2]
        if "id" in request:
            answer = {"jsonrpc": "2.0", "id": request["id"], "result": RESULTS[method]}
            write(json.dumps(answer).encode() + b"\n")
        if method == "open":
            ids.append(request["params"]["streamId"].encode())
        if len(ids) == count:
            yield ids
            ids = []


def send_file(path: str, count: str) -> None:
    with open(path, "rb") as file:
        flags = mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0)
        frames = mmap.mmap(file.fileno(), 0, flags, mmap.PROT_READ)
    for _ in opens(int(count)):
        write(frames)


def send_paced(count: str) -> None:
    for [stream_id] in opens(1):
        began = time.monotonic()
        for seq in range(1, int(count) + 1):
            time.sleep(max(began + seq / 1000 - time.monotonic(), 0))
            write(chunk(stream_id, seq, b"%d" % time.monotonic_ns()))
        write(end(stream_id, int(count)))


def send_rounds(count: str, rounds: str) -> None:
    for ids in opens(int(count)):
        for seq in range(1, int(rounds) + 1):
            write(b"".join(chunk(stream_id, seq, b"sixteen letters.") for stream_id in ids))
        write(b"".join(end(stream_id, int(rounds)) for stream_id in ids))


if __name__ == "__main__":
    {"file": send_file, "paced": send_paced, "rounds": send_rounds}[sys.argv[1]](*sys.argv[2:])
