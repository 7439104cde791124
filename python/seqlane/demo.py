"""`python -m seqlane.demo`: a sidecar that answers any prompt with generated text.

Given `--reply-bytes`, it sends that much instead, shuffled and with repeats, from frames that it
renders only once so that it is never the slower side. The prompt `checksum` then asks for the
CRC-32 of that text.
"""

import argparse
import functools
import itertools
import random
import zlib
from collections.abc import AsyncIterator, Iterator

from ._core import VERSION, Chunk
from ._values.messages import OpenParams, Usage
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


def _text(size: int) -> bytes:
    sentences = itertools.islice(_sentences("demo"), 20_000)
    rare = itertools.cycle([*_RARE_WORDS, *[""] * len(_RARE_WORDS)])
    sample = "".join(f"{each}{next(rare)} " for each in sentences).encode()
    text = (sample * (size // len(sample) + 1))[:size]
    return text.decode(errors="ignore").encode().ljust(size)


def _frames(text: bytes, chunk_bytes: int) -> Iterator[bytes]:
    params = {"streamId": _PLACEHOLDER_ID, "seq": 0, "chunk": {"type": "text", "text": ""}}
    template = protocol.notification(protocol.CHUNK, params)
    template = template.replace(b":0,", b":%d,").replace(b'""', b"%b")
    start, seq = 0, 0
    while start < len(text):
        end, seq = start + chunk_bytes, seq + 1
        while end < len(text) and text[end] & 0xC0 == 0x80:  # Never inside a character.
            end += 1
        yield template % (seq, protocol.dumps(text[start:end].decode()))
        start = end


@functools.cache
def _render(reply_bytes: int, chunk_bytes: int) -> tuple[list[Rendered], int]:
    """The reply as writes of whole frames, and its checksum."""
    text, rng = _text(reply_bytes), random.Random(0)
    frames = _frames(text, chunk_bytes)
    group_size = max(min(_SHUFFLED_CHUNKS, _SHUFFLED_BYTES // chunk_bytes), 2)
    writes, write, last_seq = [], bytearray(), 0
    while group := list(itertools.islice(frames, group_size)):
        last_seq += len(group)
        group += [frame for frame in group if rng.random() < _REPEAT_CHANCE]
        rng.shuffle(group)
        write += b"".join(group)
        if len(write) >= _WRITE_BYTES:
            writes.append(Rendered(bytes(write), last_seq))
            write.clear()
    return [*writes, Rendered(bytes(write), last_seq)], zlib.crc32(text)


def _main() -> None:
    parser = argparse.ArgumentParser(prog="python -m seqlane.demo", description=__doc__)
    parser.add_argument("--reply-bytes", type=int)
    parser.add_argument("--chunk-bytes", type=int, default=256)
    options = parser.parse_args()
    if options.chunk_bytes < 1 or (options.reply_bytes or 0) < 0:
        parser.error("sizes must be above zero")
    server = Server("demo", VERSION)

    @server.provider("fake/x", display_name="Generated text", efforts=["low", "high"])
    async def reply(call: OpenParams) -> AsyncIterator[str | Chunk | Rendered]:
        prompt = call.request.messages[-1].content if call.request.messages else ""
        if options.reply_bytes is None:
            for piece in _short_reply(prompt, call.request.max_tokens):
                yield piece
            return
        writes, checksum = _render(options.reply_bytes, options.chunk_bytes)
        if prompt == "checksum":
            yield str(checksum)
            return
        placeholder, stream_id = protocol.dumps(_PLACEHOLDER_ID), protocol.dumps(call.stream_id)
        for frames, last_seq in writes:
            yield Rendered(frames.replace(placeholder, stream_id), last_seq)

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
