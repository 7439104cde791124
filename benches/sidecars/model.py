"""The generator that both `serve` and its baseline run.

A request's first message is an `Order`, which says what to yield.
"""

import asyncio
import functools
import time
from collections.abc import AsyncIterator
from typing import Any, NamedTuple, Self

from ..texts import PARAGRAPH

# This prompt asks for the sidecar's own CPU time, in seconds.
CPU_TIME = "cpu"
_DISTINCT_PIECES = 1000


class Order(NamedTuple):
    """A reply of `yields` pieces of `characters` each. With `awaits`, the loop turns for each."""

    characters: int
    yields: int
    awaits: bool = False

    @classmethod
    def of_size(cls, size: int, characters: int) -> Self:
        """The order for about `size` bytes of UTF-8."""
        return cls(characters, size * len(PARAGRAPH) // len(PARAGRAPH.encode()) // characters)

    def prompt(self) -> str:
        return f"{self.characters} {self.yields} {self.awaits:d}"

    def length(self) -> int:
        return self.characters * self.yields

    def text(self) -> str:
        cycle = "".join(_pieces(self.characters))
        return (cycle * (self.yields // _DISTINCT_PIECES + 1))[: self.length()]


@functools.cache
def _pieces(size: int) -> list[str]:
    text = PARAGRAPH * (_DISTINCT_PIECES * size // len(PARAGRAPH) + 1)
    return [text[n * size : (n + 1) * size] for n in range(_DISTINCT_PIECES)]


async def generate(call: Any) -> AsyncIterator[str]:
    prompt = call.request.messages[0].content
    if prompt == CPU_TIME:
        yield str(time.process_time())
        return
    characters, yields, awaits = map(int, prompt.split())
    for start in range(0, yields, _DISTINCT_PIECES):
        for piece in _pieces(characters)[: yields - start]:
            if awaits:
                await asyncio.sleep(0)
            yield piece
