"""Replies rendered to NDJSON files beforehand. MB is 10**6 bytes of UTF-8 reply text."""

import itertools
import json
import random
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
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
    title: str
    size: int
    chunk_bytes: int
    text: Callable[[int], bytes] = texts.english
    dumps: Callable[[object], str] = compact
    shuffle_block: int = 0
    streams: int = 1


WORKLOADS = {
    "W1": Workload("24 MB, 16 B chunks", 24 * MB, 16),
    "W2": Workload("32 MB, 256 B chunks", 32 * MB, 256),
    "W3": Workload("40 MB, 4 KiB chunks", 40 * MB, 4 << 10),
    "W4": Workload("40 MB, 256 KiB chunks", 40 * MB, 256 << 10),
    "W5": Workload("W2 shuffled by 128", 32 * MB, 256, shuffle_block=128),
    "W6": Workload("W2, json.dumps defaults", 32 * MB, 256, dumps=json.dumps),
    "W7": Workload("W2, Go escaping", 32 * MB, 256, texts.markup, as_go),
    "W8": Workload("W2 in Chinese", 32 * MB, 256, texts.chinese),
    "W9": Workload("W8, json.dumps defaults", 32 * MB, 256, texts.chinese, json.dumps),
    "W10": Workload("W2 over 1,000 streams", 32 * MB, 256, streams=1000),
    "W11": Workload("W2, sorted keys", 32 * MB, 256, dumps=sorted_keys),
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
    """The streams take turns, a chunk at a time."""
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
