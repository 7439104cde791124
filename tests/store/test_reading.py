"""What readers get, from either store."""

import asyncio
import re
import urllib.parse

import pytest

import seqlane
from seqlane import Chunk, ProviderFailedError, UnknownReplyError

from ..support import assert_interrupted, complete, read_all, waiting
from .sources import ANN, EVERY_KIND, USAGE, Live, finished, giving, read, streaming, take

pytestmark = pytest.mark.one_loop


@pytest.mark.parametrize("source", [giving(*EVERY_KIND), lambda: complete(EVERY_KIND)])
async def test_every_kind_of_chunk_comes_back_as_it_was(stores, source):
    async with stores() as (runner, reader):
        await runner.start("r", source, **ANN)
        async with reader.attach("r", **ANN) as stream:
            assert type(stream) is seqlane.Stream
            assert [chunk async for chunk in stream] == EVERY_KIND
        async with reader.attach("r", after=stream.cursor, **ANN) as rest:
            assert (await read_all(rest), rest.usage) == (([], None), USAGE)


async def test_readers_come_and_go_at_their_own_pace(stores):
    async with stores() as (runner, reader):
        await runner.start("r", source := Live("a", "b"), **ANN)
        stalled = await reader.attach("r", **ANN)
        async with reader.attach("r", **ANN) as leaving:
            assert await take(leaving, 1) == ["a"]
        async with reader.attach("r", after=leaving.cursor, **ANN) as back:
            source.give("c")
            assert await take(back, 2) == ["b", "c"]
            source.give(None)
            assert await read_all(back) == ([], None)
        assert await read_all(stalled) == (["a", "b", "c"], None)


async def test_every_cursor_gives_exactly_the_rest(stores):
    texts = [f"{n}," * (n % 7 * 900) for n in range(40)]
    async with stores() as (runner, reader):
        await runner.start("r", giving(*texts), **ANN)
        async with reader.attach("r", **ANN) as stream:
            cursors = [stream.cursor] + [stream.cursor async for _ in stream]
        rests = await asyncio.gather(*(read(reader, after=cursor) for cursor in cursors))
        assert rests == [(texts[n:], None) for n in range(41)]
        assert [urllib.parse.quote(cursor, safe="") for cursor in cursors] == cursors


async def test_a_cursor_counts_what_any_way_of_reading_took(stores):
    async with stores() as (runner, reader):
        await runner.start("r", source := Live(Chunk("reasoning", "hm"), "a"), **ANN)
        async with reader.attach("r", **ANN) as merged, reader.attach("r", **ANN) as batched:
            assert await anext(merged.text()) == "a"
            batch = await anext(batched.batches())
        source.give("b", None)
        assert await read(reader, after=merged.cursor) == (["b"], None)
        assert await read(reader, after=batched.cursor) == (["hm", "a", "b"][len(batch) :], None)


async def test_a_cursor_counts_nothing_that_a_collect_has_yet_to_give(stores):
    async with stores() as (runner, reader):
        await runner.start("r", source := Live("a"), **ANN)
        async with reader.attach("r", **ANN) as stream:
            await stream.ready()
            collecting = await waiting(stream.collect())
            cursors = [stream.cursor]
            collecting.cancel()
            await asyncio.wait([collecting])
            cursors.append(stream.cursor)
            source.give("b", None)
            assert (await stream.collect()).text == "ab"
            cursors.append(stream.cursor)
        rests = [await read(reader, after=cursor) for cursor in cursors]
        assert rests == [(["a", "b"], None), (["a", "b"], None), ([], None)]


async def test_a_collect_that_is_repeated_leaves_the_cursor_past_the_failure(stores):
    async with stores() as (runner, reader):
        await finished(runner, reader, "a", ProviderFailedError("no"))
        async with reader.attach("r", **ANN) as stream:
            for _ in range(2):
                with pytest.raises(ProviderFailedError):
                    await stream.collect()
                assert stream.cursor.endswith("-1-end")


async def test_a_large_reply_with_a_large_chunk_is_whole(stores):
    texts = ["é" * 1_500_000, *(f"{n:9}" for n in range(100_000))]
    async with stores() as (runner, reader):
        await runner.start("r", streaming(*texts), **ANN)
        async with reader.attach("r", **ANN) as stream:
            assert (await stream.collect()).text == "".join(texts)
        assert await read(reader) == (texts, None)


async def test_a_character_that_was_cut_in_two_is_joined(stores):
    async with stores() as (runner, reader):
        texts, _ = await finished(runner, reader, "a\ud83d", "\ude42b", "\ud83d")
        assert "".join(texts) == "a🙂b\ufffd"


async def test_a_cursor_ahead_of_a_live_reply_waits(stores):
    async with stores() as (runner, reader):
        await runner.start("r", source := Live("a"), **ANN)
        async with reader.attach("r", **ANN) as stream:
            at = {n: re.sub(r"\d+$", str(n), stream.cursor) for n in (2, 4)}
        ahead, too_far = [await reader.attach("r", after=at[n], **ANN) for n in (2, 4)]
        source.give("b", "c", None)
        assert await read_all(ahead) == (["c"], None)
        await assert_interrupted(too_far, "end_conflict")
        with pytest.raises(UnknownReplyError):
            await reader.attach("r", after=at[4], **ANN)


async def test_only_a_reader_that_saw_the_failure_has_a_cursor_past_it(stores):
    async with stores() as (runner, reader):
        await finished(runner, reader, "a", ProviderFailedError("no"))
        async with reader.attach("r", **ANN) as stream:
            await take(stream, 1)
            before = stream.cursor
            await read_all(stream)
        assert stream.cursor != before
        for cursor in (before, stream.cursor):
            texts, error = await read(reader, after=cursor)
            assert (texts, str(error)) == ([], "no")


async def test_what_is_unknown_reads_alike(stores):
    async with stores() as (runner, reader):
        await finished(runner, reader, "a")
        await finished(runner, reader, "b", id="other")
        async with reader.attach("other", **ANN) as stream:
            foreign = stream.cursor
        said = set()
        for id, owner, after in [("x", "ann", None), ("r", "bob", None), ("r", "ann", foreign)]:
            with pytest.raises(UnknownReplyError) as caught:
                await reader.attach(id, owner=owner, after=after)
            said.add((str(caught.value), caught.value.public_message))
        assert said == {("the reply is unknown or has expired", "the reply was not found")}
        assert not await reader.cancel("r", owner="bob")
        await reader.delete("r", owner="bob")
        assert await read(reader, after="") == (["a"], None)


async def test_no_two_keys_meet(stores):
    keys = [("a:b", "c"), ("a", "b:c"), ("1:a", "b"), ("*", "{x} \r\n"), ("\ud800", "é" * 256)]
    async with stores() as (runner, reader):
        for n, (owner, id) in enumerate(keys):
            assert await runner.start(id, giving(str(n)), owner=owner)
        for n, (owner, id) in enumerate(keys):
            assert await read_all(await reader.attach(id, owner=owner)) == ([str(n)], None)


@pytest.mark.parametrize(
    "cursor", ["7", "x" * 16 + "-1", "a" * 16 + "-01", "a" * 16 + "-" + "9" * 30, "\ud800"]
)
async def test_it_is_the_open_that_refuses_a_malformed_cursor(cursor):
    async with seqlane.ReplyStore() as store:
        opening = store.attach("r", after=cursor, **ANN)
        with pytest.raises(ValueError, match="cursor"):
            await opening


async def test_a_stream_that_was_not_attached_has_no_cursor():
    assert complete([]).cursor is None
