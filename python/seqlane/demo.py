"""`python -m seqlane.demo`: a sidecar that answers any prompt with generated text.

Given `--reply-bytes`, it sends that much instead, shuffled and with repeats, from frames that it
renders only once so that it is never the slower side. A host that uses flow control, or needs
pacing, gets the same text in order. The prompt `checksum` asks for the CRC-32 of that text.
"""

import argparse
import functools
import itertools
import random
import zlib
from collections.abc import AsyncIterator, Iterator
from typing import Any

from ._core import VERSION, Chunk, dumps
from ._values import OpenParams, Usage
from ._wire import protocol
from .serve import Server
from .serve._reply import Rendered

__all__: list[str] = []

_WORDS = (
    "a the every each one of in and to with from before after until stream chunk reply reader "
    "window order sidecar pipe frame budget waits arrives holds keeps follows carries ends whole "
    "early late quiet honest"
).split()
_RARE_WORDS = ['"quoted"', "back\\slash", "café", "顺序", "🙂", "\n\n"]
_PLACEHOLDER_ID = "es_" + "0" * 24
_SHUFFLED_CHUNKS = 64
_SHUFFLED_BYTES = 4 << 20
_REPEAT_CHANCE = 0.02
_WRITE_BYTES = 256 << 10


def _sentences(seed: str) -> Iterator[str]:
    rng = random.Random(seed.encode(errors="replace"))
    while True:
        words = rng.choices(_WORDS, k=rng.randint(5, 12))
        yield " ".join(words).capitalize() + ". "


@functools.cache
def _text(size: int) -> bytes:
    sentences = itertools.islice(_sentences("demo"), 20_000)
    rare = itertools.cycle([*_RARE_WORDS, *[""] * len(_RARE_WORDS)])
    sample = "".join(f"{each}{next(rare)} " for each in sentences).encode()
    text = (sample * (size // len(sample) + 1))[:size]
    return text.decode(errors="ignore").encode().ljust(size)


def _pieces(text: bytes, chunk_bytes: int) -> Iterator[str]:
    start = 0
    while start < len(text):
        end = start + chunk_bytes
        while end < len(text) and text[end] & 0xC0 == 0x80:  # Never inside a character.
            end += 1
        yield text[start:end].decode()
        start = end


def _frames(pieces: Iterator[str]) -> Iterator[bytes]:
    params = {"streamId": _PLACEHOLDER_ID, "seq": 0, "chunk": {"type": "text", "text": ""}}
    template = protocol.notification(protocol.CHUNK, params)
    template = template.replace(b":0,", b":%d,").replace(b'""', b"%b")
    return (template % (seq, dumps(piece)) for seq, piece in enumerate(pieces, 1))


@functools.cache
def _shuffled(reply_bytes: int, chunk_bytes: int) -> list[tuple[bytes, int]]:
    """The reply as writes of whole frames, each with its number of chunks."""
    frames, rng = _frames(_pieces(_text(reply_bytes), chunk_bytes)), random.Random(0)
    group_size = max(min(_SHUFFLED_CHUNKS, _SHUFFLED_BYTES // chunk_bytes), 2)
    writes, write, chunks = [], bytearray(), 0
    while group := list(itertools.islice(frames, group_size)):
        chunks += len(group)
        group += [frame for frame in group if rng.random() < _REPEAT_CHANCE]
        rng.shuffle(group)
        write += b"".join(group)
        if len(write) >= _WRITE_BYTES:
            writes.append((bytes(write), chunks))
            write, chunks = bytearray(), 0
    return [*writes, (bytes(write), chunks)]


def _long_reply(stream_id: str, reply_bytes: int, chunk_bytes: int) -> Rendered:
    def writes() -> Iterator[tuple[bytes, int]]:
        placeholder, own_id = dumps(_PLACEHOLDER_ID), dumps(stream_id)
        for frames, chunks in _shuffled(reply_bytes, chunk_bytes):
            yield frames.replace(placeholder, own_id), chunks

    return Rendered(writes(), _pieces(_text(reply_bytes), chunk_bytes))


def _main() -> None:
    parser = argparse.ArgumentParser(prog="python -m seqlane.demo", description=__doc__)
    parser.add_argument("--reply-bytes", type=int)
    parser.add_argument("--chunk-bytes", type=int, default=256)
    options = parser.parse_args()
    if options.chunk_bytes < 1 or (options.reply_bytes or 0) < 0:
        parser.error("sizes must be above zero")
    server = Server("demo", VERSION)

    @server.provider("fake/x", display_name="Generated text", efforts=["low", "high"])
    async def reply(call: OpenParams) -> AsyncIterator[Any]:
        prompt = call.request.messages[-1].content if call.request.messages else ""
        if options.reply_bytes is None:
            for piece in _short_reply(prompt, call.request.max_tokens):
                yield piece
        elif prompt == "checksum":
            _shuffled(options.reply_bytes, options.chunk_bytes)  # Before a host starts its clock.
            yield str(zlib.crc32(_text(options.reply_bytes)))
        else:
            yield _long_reply(call.stream_id, options.reply_bytes, options.chunk_bytes)

    server.run()


def _short_reply(prompt: str, max_tokens: int) -> Iterator[str | Chunk]:
    words = "".join(itertools.islice(_sentences(prompt), 3)).split()
    sent = words[: max_tokens or None]
    for index, word in enumerate(sent):
        yield f" {word}" if index else word
    asked = len(prompt.split())
    usage = Usage(
        prompt_tokens=asked,
        completion_tokens=len(sent),
        total_tokens=asked + len(sent),
        finish_reason="stop" if sent == words else "length",
    )
    yield Chunk("usage", usage=usage)


if __name__ == "__main__":
    _main()
