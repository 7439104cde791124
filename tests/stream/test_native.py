"""Each `unsafe` shortcut against the safe way to the same result."""

import asyncio
import gc
import sys
import weakref

import pytest

from seqlane import Chunk, ReplyStore, ToolCall, Usage

from ..support import complete, no_collector, run_python, text

pytest.importorskip("hypothesis")
from hypothesis import given, settings
from hypothesis import strategies as st

from ..seeded import SEEDED

EDGES = "\x00\x7f\x80\xff\u0100\u07ff\u0800\ud7ff\ue000\uffff\U00010000\U0010ffff"
# By number, as `st.characters` takes seconds to build its tables.
CHARACTERS = (st.integers(0, 0xD7FF) | st.integers(0xE000, 0x10FFFF)).map(chr)
RUNS = st.builds(
    str.__mul__,
    st.sampled_from(["a", "xyz", *EDGES]) | CHARACTERS,
    st.integers(0, 70),
)
TEXTS = st.lists(RUNS, max_size=6).map("".join)


def stream_of(contents):
    return complete([*map(text, contents)])


def assert_same_string(ours, content):
    theirs = content.encode().decode()
    same = ours == theirs  # Not in the assert, which would diff megabytes.
    assert (same, hash(ours), ours.isascii()) == (True, hash(theirs), theirs.isascii())
    # The same size means the same width. CPython shares single characters, with a cached encoding.
    assert sys.getsizeof(ours) == sys.getsizeof(theirs) or len(ours) == 1


@SEEDED
@given(TEXTS)
def test_our_strings_are_what_cpythons_decoder_builds(content):
    async def deliver():
        return (await anext(stream_of([content]))).text

    assert_same_string(asyncio.run(deliver()), content)


@pytest.mark.parametrize("size", [0, 1, 64 << 10, 1 << 20, 3 << 20])
@settings(SEEDED, max_examples=25)
@given(
    filler=st.text(["a", *EDGES], min_size=1, max_size=3) | st.just("a"),
    odd_one=st.sampled_from(EDGES),
    place=st.sampled_from([0, 1]) | st.floats(0, 1),
    offset=st.integers(-4, 4),
    chunk_chars=st.integers(1000, 100_000) | st.just(4 << 20),
)
def test_collected_strings_are_what_cpythons_decoder_builds(
    size, filler, odd_one, place, offset, chunk_chars
):
    """`size` is in bytes. One character, anywhere, may set the width of the whole."""
    content = "a" * (offset % 4) + filler * (size // len(filler.encode()) + offset)
    at = int(place * len(content))
    content = content[:at] + odd_one + content[at:]
    pieces = [content[start : start + chunk_chars] for start in range(0, len(content), chunk_chars)]

    async def collect():
        kinds = ("text", "reasoning")
        reply = await complete([Chunk(kind, each) for each in pieces for kind in kinds]).collect()
        assert_same_string(reply.text, content)
        assert_same_string(reply.reasoning, content)

    asyncio.run(collect())


@SEEDED
@given(st.lists(TEXTS | st.text(["a", *EDGES, "\ud800", "\udfff"], max_size=100), max_size=4))
def test_our_encoder_gives_what_cpythons_does(contents):
    """A `Chunk` is encoded by CPython, and a bare `str` by us, unless it has its UTF-8 cached."""

    async def kept(items):
        async def source():
            for item in items:
                yield item

        async with ReplyStore() as store:
            await store.start("a", source, owner="o")
            return [chunk.text async for chunk in await store.attach("a", owner="o")]

    fresh = ["".join([*each]) for each in contents]
    ours = asyncio.run(kept(fresh))
    assert ours == asyncio.run(kept(map(text, fresh))) == asyncio.run(kept(fresh))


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


@settings(SEEDED, max_examples=60)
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


FIELDS = st.fixed_dictionaries(
    {"text": TEXTS},
    optional={
        "signature": st.just("signed"),
        "tool_call": st.just(ToolCall("id", "name")),
        "usage": st.just(Usage(total_tokens=1)),
    },
)


@settings(SEEDED, max_examples=60)
@given(FIELDS)
def test_a_delivered_chunk_is_what_the_constructor_makes_and_gives_back_its_references(fields):
    async def deliver():
        return await anext(complete([Chunk("text", **fields)]))

    def references(chunk):
        """What each part loses when the chunk goes."""
        parts = [Chunk, *filter(None, [chunk[0].tool_call, chunk[0].usage])]
        parts += [chunk[0].text] if len(chunk[0].text) > 1 else []  # Shorter ones are immortal.
        before = [*map(sys.getrefcount, parts)]
        chunk.clear()
        return [old - new for old, new in zip(before, [*map(sys.getrefcount, parts)], strict=True)]

    with no_collector():
        ours, theirs = [asyncio.run(deliver())], [Chunk("text", **fields)]
        assert (ours, sys.getsizeof(ours[0])) == (theirs, sys.getsizeof(theirs[0]))
        lost = references(ours)
        assert lost == references(theirs) == [1] * len(lost)


class Text(str):
    pass


class Call(ToolCall):
    pass


@pytest.mark.parametrize("field", ["text", "tool_call"])
def test_a_cycle_through_a_chunk_is_collected(field):
    part = Text("a") if field == "text" else Call("id", "name")
    vars(part)["chunk"] = Chunk("tool_call", **{field: part})
    reference = weakref.ref(part)
    del part
    gc.collect()
    assert reference() is None


def test_deeply_nested_openings_are_an_error_and_not_a_crash():
    result = run_python("""
        import asyncio, seqlane
        opening = seqlane.Opening(asyncio.Event)
        for _ in range(200_000):
            opening = seqlane.Opening(opening)
    """)
    assert (result.returncode, result.stderr.splitlines()[-1].split(":")[0]) == (
        1,
        "RecursionError",
    )
