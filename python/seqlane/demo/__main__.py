"""A sidecar that answers any prompt with generated text.

Given `--reply-bytes`, it sends that much instead, shuffled and with repeats. The prompt `checksum`
then asks for the CRC-32 of that text.
"""

import argparse
import functools
import itertools
import random
import zlib
from collections.abc import AsyncIterator, Iterator
from typing import Any

from .._core import VERSION, Chunk, ShuffledGroup
from .._values import OpenParams, Usage
from ..serve import Server

_WORDS = (
    "a the every each one of in and to with from before after until stream chunk reply reader "
    "window order sidecar pipe frame budget waits arrives holds keeps follows carries ends whole "
    "early late quiet honest"
).split()
_RARE_WORDS = ['"quoted"', "back\\slash", "café", "顺序", "🙂", "\n\n"]


async def reply(call: OpenParams) -> AsyncIterator[str | Chunk]:
    prompt = _prompt_of(call)
    words = "".join(itertools.islice(_sentences(prompt), 3)).split()
    sent = words[: call.request.max_tokens or None]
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


async def shuffled_reply(
    reply_bytes: int, chunk_bytes: int, call: OpenParams
) -> AsyncIterator[Any]:
    """The core cuts, shuffles and renders each group, so this is never the slower side."""
    text, start = _long_text(reply_bytes), 0
    if _prompt_of(call) == "checksum":
        yield str(zlib.crc32(text))
        return
    while start < len(text):
        yield (group := ShuffledGroup(text, start, chunk_bytes))
        start = group.end


def _prompt_of(call: OpenParams) -> str:
    return call.request.messages[-1].content if call.request.messages else ""


def _sentences(seed: str) -> Iterator[str]:
    """Endless nonsense, which is the same for the same seed."""
    rng = random.Random(seed.encode(errors="replace"))
    while True:
        words = rng.choices(_WORDS, k=rng.randint(5, 12))
        yield " ".join(words).capitalize() + ". "


@functools.cache
def _long_text(size: int) -> bytes:
    """Make UTF-8 of exactly `size` bytes, with some characters that are wide or need escapes."""
    rare = itertools.cycle([*_RARE_WORDS, *[""] * len(_RARE_WORDS)])
    some = itertools.islice(_sentences("demo"), 20_000)
    sample = "".join(f"{each}{next(rare)} " for each in some).encode()
    text = (sample * (size // len(sample) + 1))[:size]
    return text.decode(errors="ignore").encode().ljust(size)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m seqlane.demo", description=__doc__)
    parser.add_argument("--reply-bytes", type=int)
    parser.add_argument("--chunk-bytes", type=int, default=256)
    options = parser.parse_args()
    if options.chunk_bytes < 1 or (options.reply_bytes or 0) < 0:
        parser.error("sizes must be above zero")
    server = Server("demo", VERSION)
    if options.reply_bytes is None:
        server.provider("fake/x", display_name="Generated text", efforts=["low", "high"])(reply)
    else:
        sizes = (options.reply_bytes, options.chunk_bytes)
        server.provider("fake/x")(functools.partial(shuffled_reply, *sizes))
    server.run()


if __name__ == "__main__":
    main()
