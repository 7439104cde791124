"""An `event` chunk reaches its reader as it was, however it is read."""

import pickle

import pytest

from seqlane import Chunk, Reply, Usage

from ..support import complete, text

EVENTS = [
    Chunk("event", '{"a":1}'),
    Chunk("event", "two\nlines\r", name="délta"),
    Chunk("event"),
    Chunk("event", "\n", name=" "),
    Chunk("event", "x" * 100_000, name="large"),
    Chunk("event", "billed", name="last", usage=Usage(total_tokens=3)),
]
MIXED = [text("a"), *EVENTS, text("b")]


async def test_events_keep_their_names_and_bounds():
    assert [chunk async for chunk in complete(MIXED)] == MIXED
    assert [chunk async for batch in complete(MIXED).batches() for chunk in batch] == MIXED


async def test_text_discards_events():
    assert "".join([piece async for piece in complete(MIXED).text()]) == "ab"


async def test_a_reply_has_the_events():
    expected = Reply(text="ab", events=tuple(EVENTS), usage=Usage(total_tokens=3))
    assert await complete(MIXED).collect() == Reply.from_chunks(MIXED) == expected
    assert pickle.loads(pickle.dumps(expected)) == expected


@pytest.mark.parametrize(("kind", "name"), [("event", "a\nb"), ("event", "a\r"), ("text", "a")])
def test_only_an_event_has_a_name_and_it_is_one_line(kind, name):
    with pytest.raises(ValueError, match="name"):
        Chunk(kind, "data", name=name)


async def test_an_events_name_is_not_counted_as_its_text():
    assert complete([Chunk("event", "data", name="a long name")]).stats.bytes == len("data")
