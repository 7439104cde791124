"""Sidecars that cost next to nothing, so that only the host is measured.

The first argument names a function of this module, and the others are its arguments.
"""

import fcntl
import functools
import json
import mmap
import re
import sys
import termios
import time
import zlib
from pathlib import Path

from . import frames

WORD = " a token"
TOKENS = [" the", " stream", " provider", " configuration,", " naïve", "):\n    ", ' "value"']
_USAGE = (
    b'{"type":"usage","usage":{"promptTokens":9,"completionTokens":%d,"totalTokens":9,'
    b'"cacheHitTokens":0,"cacheMissTokens":9,"reasoningTokens":0,"finishReason":"stop"}}'
)
_MAX_TOKENS = re.compile(rb'"maxTokens":(\d+)')


def file(path: str, streams: str) -> None:
    """Write a file of frames, once that many streams are open."""
    with open(path, "rb") as source:
        flags = mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0)
        data = mmap.mmap(source.fileno(), 0, flags, mmap.PROT_READ)
    for _ in frames.accepted(int(streams)):
        frames.write(data)


def repeated(path: str, recorded_id: str) -> None:
    """Answer every open with a file of one stream's frames, under the id that was opened."""
    recording = Path(path).read_bytes()
    for [stream_id] in frames.accepted(1):
        frames.write(recording.replace(recorded_id.encode(), stream_id))


def silent() -> None:
    """Accept opens, and send nothing."""
    for _, _, answer in frames.opens():
        frames.write(answer)


def clock(count: str) -> None:
    """Send the time, 1,000 times a second."""
    for [stream_id] in frames.accepted(1):
        began = time.monotonic()
        for seq in range(1, int(count) + 1):
            time.sleep(max(began + seq / 1000 - time.monotonic(), 0))
            frames.write(frames.text(stream_id, seq, str(time.monotonic_ns())))
        frames.write(frames.end(stream_id, int(count)))


def token(stream_id: bytes, seq: int) -> str:
    return TOKENS[(int(stream_id.removeprefix(b"es_"), 16) + seq) % len(TOKENS)]


def tokens(burst: str, each: str) -> None:
    """Send tokens to the streams `es_…` in turn, `burst` tokens to a write.

    Opening `go…` sends `each` tokens to every one of them, and then ends that stream.
    Opening `stop` ends them all.
    """
    ids, sent = [], 0
    for [stream_id] in frames.accepted(1):
        if stream_id.startswith(b"es_"):
            ids.append(stream_id)
            continue
        if stream_id == b"stop":
            frames.write(b"".join(frames.end(id, sent) for id in ids))
        else:
            seqs = range(sent + 1, sent + 1 + int(each))
            sent = seqs[-1]
            lines = [frames.text(id, seq, token(id, seq)) for seq in seqs for id in ids]
            _write_in_bursts(lines, int(burst))
        frames.write(frames.end(stream_id, 0))


def _write_in_bursts(lines: list[bytes], burst: int) -> None:
    """Each burst waits until the pipe is empty, so that a busy machine merges no tokens."""
    for start in range(0, len(lines), burst):
        frames.write(b"".join(lines[start : start + burst]))
        time.sleep(0.001 if burst > 1 else 0.0001)
        while fcntl.ioctl(1, termios.FIONREAD, bytes(4)) != bytes(4):
            time.sleep(0.0005)


def replies() -> None:
    """Answer each open together with its whole reply: `maxTokens` words, and the usage.

    The stream `check` gets a checksum of its request instead.
    """
    for stream_id, line, answer in frames.opens():
        if stream_id == b"check":
            request = json.dumps(json.loads(line)["params"]["request"], sort_keys=True)
            reply = _reply(str(zlib.crc32(request.encode())), 1)
        else:
            reply = _reply(WORD, int(_MAX_TOKENS.match(line, line.rfind(b'"maxTokens"'))[1]))
        frames.write(answer + reply.replace(b"@", stream_id))


@functools.cache
def _reply(word: str, count: int) -> bytes:
    words = b"".join(frames.text(b"@", seq, word) for seq in range(1, count + 1))
    return words + frames.chunk(b"@", count + 1, _USAGE % count) + frames.end(b"@", count + 1)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
