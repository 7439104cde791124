"""Generated text, the same for the same seed."""

import itertools
import random
from collections.abc import Iterator

_WORDS = (
    "a the every each one of in and to with from before after until stream chunk reply reader "
    "window order sidecar pipe frame budget waits arrives holds keeps follows carries ends whole "
    "early late quiet honest"
).split()
_RARE_WORDS = ['"quoted"', "back\\slash", "café", "顺序", "🙂", "\n\n"]


def sentences(seed: str) -> Iterator[str]:
    rng = random.Random(seed.encode(errors="replace"))
    while True:
        words = rng.choices(_WORDS, k=rng.randint(5, 12))
        yield " ".join(words).capitalize() + ". "


def long_text(size: int) -> bytes:
    """UTF-8 of exactly `size` bytes, with some characters that are wide or need escapes."""
    rare = itertools.cycle([*_RARE_WORDS, *[""] * len(_RARE_WORDS)])
    some = itertools.islice(sentences("demo"), 20_000)
    sample = "".join(f"{each}{next(rare)} " for each in some).encode()
    text = (sample * (size // len(sample) + 1))[:size]
    return text.decode(errors="ignore").encode().ljust(size)


def pieces(text: bytes, chunk_bytes: int) -> Iterator[str]:
    start = 0
    while start < len(text):
        end = start + chunk_bytes
        while end < len(text) and text[end] & 0xC0 == 0x80:  # Never inside a character.
            end += 1
        yield text[start:end].decode()
        start = end
