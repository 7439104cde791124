"""Each `unsafe` shortcut against the safe way to the same result."""

import asyncio
import sys

import pytest

from seqlane import Router

from ..support import text

pytest.importorskip("hypothesis")
from hypothesis import given
from hypothesis import strategies as st

from ..seeded import SEEDED

EDGES = "\x00\x7f\x80\xff\u0100\u07ff\u0800\ud7ff\ue000\uffff\U00010000\U0010ffff"
RUNS = st.builds(
    str.__mul__,
    st.sampled_from(["a", "xyz", *EDGES]) | st.characters(codec="utf-8"),
    st.integers(0, 70),
)
TEXTS = st.lists(RUNS, max_size=6).map("".join)


def stream_of(contents):
    router = Router()
    stream = router.open("s")
    for seq, content in enumerate(contents, 1):
        router.route_chunk("s", seq, text(content))
    router.route_end("s", len(contents))
    return stream


@SEEDED
@given(TEXTS)
def test_our_strings_are_what_cpythons_decoder_builds(content):
    async def deliver():
        return (await anext(stream_of([content]))).text

    ours, theirs = asyncio.run(deliver()), content.encode().decode()
    assert (ours, hash(ours), ours.isascii()) == (theirs, hash(theirs), theirs.isascii())
    # The same size means the same width. CPython shares single characters, with a cached encoding.
    assert sys.getsizeof(ours) == sys.getsizeof(theirs) or len(ours) == 1


class SafeRead:
    """Steps a read through its `send` method, which does not use the raw slot."""

    def __init__(self, read):
        self.read = read

    def __await__(self):
        try:
            while True:
                yield self.read.send(None)
        except StopIteration as stop:
            return stop.value


@SEEDED
@given(st.lists(TEXTS, max_size=4))
def test_the_send_slot_gives_what_the_send_method_gives(contents):
    async def read_with(wrap):
        stream, chunks = stream_of(contents), []
        while True:
            try:
                chunks.append(await wrap(anext(stream)))
            except StopAsyncIteration:
                return [(chunk, sys.getrefcount(chunk)) for chunk in chunks]

    safe = asyncio.run(read_with(SafeRead))
    assert [chunk.text for chunk, _ in safe] == contents
    assert asyncio.run(read_with(lambda read: read)) == safe
    assert [chunk for chunk, _ in asyncio.run(read_with(asyncio.create_task))] == [
        *map(text, contents)
    ]
