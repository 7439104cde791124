"""Replies that are written to files beforehand, as the plain JSON frames that a Go sidecar sends.

A name gives the size of the reply and of each chunk. MB is 10**6 bytes of UTF-8 text.
"""

import itertools
import json
import random
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from . import texts
from .harness import scaled
from .memory import MB
from .sidecars.frames import CHUNK, END

compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
_GO_ESCAPES = {code: f"\\u{code:04x}" for code in map(ord, "<>&\u2028\u2029")}


def as_go(value: object) -> str:
    return compact(value).translate(_GO_ESCAPES)


def sorted_keys(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=True)


@dataclass(frozen=True)
class Workload:
    """A reply's size and text, and how a sidecar cuts it into chunks and writes their frames."""

    size: int
    chunk_bytes: int
    text: Callable[[int], bytes] = texts.english
    dumps: Callable[[object], str] = compact
    shuffle_block: int = 0
    streams: int = 1


_TYPICAL = Workload(32 * MB, 256)
WORKLOADS = {
    "24MB-16B": Workload(24 * MB, 16),
    "32MB-256B": _TYPICAL,
    "40MB-4KiB": Workload(40 * MB, 4 << 10),
    "40MB-256KiB": Workload(40 * MB, 256 << 10),
    "32MB-256B-shuffled": replace(_TYPICAL, shuffle_block=128),
    "32MB-256B-python-json": replace(_TYPICAL, dumps=json.dumps),
    "32MB-256B-go-escapes": replace(_TYPICAL, text=texts.markup, dumps=as_go),
    "32MB-256B-CJK": replace(_TYPICAL, text=texts.chinese),
    "32MB-256B-CJK-escaped": replace(_TYPICAL, text=texts.chinese, dumps=json.dumps),
    "32MB-256B-1000-streams": replace(_TYPICAL, streams=1000),
    "32MB-256B-sorted-keys": replace(_TYPICAL, dumps=sorted_keys),
}


@dataclass(frozen=True)
class Rendered:
    """A workload on disk, with what each of its streams must add up to."""

    path: Path
    text_bytes: int
    wire_bytes: int
    chars: list[int]
    checksums: list[int]


def stream_ids(count: int) -> list[str]:
    return [f"es_{0x0123456789ABCDEF01234567 + index:024x}" for index in range(count)]


def render(workload: Workload, path: Path) -> Rendered:
    text, ids = workload.text(scaled(workload.size)), stream_ids(workload.streams)
    pieces = list(texts.split(text, workload.chunk_bytes))
    shares = [pieces[index :: len(ids)] for index in range(len(ids))]
    with path.open("wb") as file:
        file.writelines(
            _shuffled(_chunk_frames(pieces, ids, workload.dumps), workload.shuffle_block)
        )
        for stream_id, share in zip(ids, shares, strict=True):
            file.write(_frame(END, {"streamId": stream_id, "lastSeq": len(share)}, workload.dumps))
    return Rendered(
        path,
        len(text),
        path.stat().st_size,
        [sum(map(len, share)) for share in shares],
        [zlib.crc32("".join(share).encode()) for share in shares],
    )


def _frame(method: str, params: object, dumps: Callable[[object], str]) -> bytes:
    return dumps({"jsonrpc": "2.0", "method": method, "params": params}).encode() + b"\n"


def _chunk_frames(
    pieces: list[str], ids: list[str], dumps: Callable[[object], str]
) -> Iterator[bytes]:
    """Yields a frame for each piece, giving the pieces to the streams in turn."""
    params = {"streamId": "%(id)s", "seq": "SEQ", "chunk": {"type": "text", "text": "TEXT"}}
    template = _frame(CHUNK, params, dumps).decode()
    template = template.replace('"SEQ"', "%(seq)d").replace('"TEXT"', "%(text)s")
    for index, piece in enumerate(pieces):
        turn, stream = divmod(index, len(ids))
        yield (template % {"id": ids[stream], "seq": turn + 1, "text": dumps(piece)}).encode()


def _shuffled(frames: Iterator[bytes], block: int) -> Iterator[bytes]:
    rng = random.Random(2)
    while part := list(itertools.islice(frames, block or 1024)):
        if block:
            rng.shuffle(part)
        yield from part
