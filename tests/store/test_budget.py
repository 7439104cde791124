"""Who gives way when a store is full, and what its readers cost."""

import asyncio

import pytest

from seqlane import Limits, ReplyStore, UnknownReplyError

from ..support import assert_interrupted, interrupted, read_all, until
from .server import closing, host, needs_redis
from .sources import ANN, Live, finished, giving, read, take

pytestmark = pytest.mark.one_loop

BOB = {"owner": "bob"}
KB = 1000


def kilobytes(count):
    return [f"{n:{KB}}" for n in range(count)]


def store_of(size):
    return closing(ReplyStore(limits=Limits(max_total_bytes=size)))


async def run_unread(store, id, texts, **owner):
    """Run a reply to its end, with no reader."""
    ended = asyncio.Event()
    assert await store.start(id, giving(*texts), on_end=lambda *_: ended.set(), **owner)
    await ended.wait()
    await store.cancel(id, **owner)


async def test_only_a_reply_whose_end_a_reader_has_had_goes_early():
    texts = kilobytes(100)
    async with store_of(450 * KB) as store:
        await run_unread(store, "unread", texts, **ANN)
        for id in ("being read", "oldest", "newer"):
            await finished(store, store, *texts, id=id)
        reading = await store.attach("being read", **ANN)
        assert await finished(store, store, *texts, id="newest") == (texts, None)
        with pytest.raises(UnknownReplyError):
            await store.attach("oldest", **ANN)
        assert [await read(store, id) for id in ("unread", "newer")] == [(texts, None)] * 2
        assert await read_all(reading) == (texts, None)


async def test_one_owners_unread_replies_make_only_that_owner_busy():
    async with store_of(1000 * KB) as store:
        await run_unread(store, "small", ["hello"], **ANN)
        for n in range(8):
            await run_unread(store, str(n), kilobytes(100), **BOB)
        with interrupted("busy", "max_total_bytes"):
            await store.start("more", never := Live(), **BOB)
        assert await finished(store, store, "a", id="next") == (["a"], None)
        assert (await read(store, "small"), never.calls) == ((["hello"], None), 0)


async def test_a_store_that_many_owners_fill_is_busy_for_all():
    async with store_of(1000 * KB) as store:
        for n in range(9):
            await run_unread(store, "r", kilobytes(95), owner=str(n))
        with interrupted("busy"):
            await store.start("r", giving(), **ANN)


@pytest.mark.parametrize("has_finished", [False, True])
async def test_a_reply_that_needs_room_takes_it_from_the_owner_who_holds_most(has_finished):
    ends = []
    async with store_of(1000 * KB) as store:
        sizes = {"largest": 400, "second": 300, "third": 250}
        sources = {id: Live() for id in sizes}
        for id, source in sources.items():
            await store.start(id, source, on_end=lambda _, error: ends.append(error), **BOB)
        stalled = {id: await store.attach(id, **BOB) for id in sizes}
        for id, source in sources.items():
            source.give(*kilobytes(sizes[id]), *[None] * has_finished)
            await take(await store.attach(id, **BOB), sizes[id])
        await until(lambda: len(ends) == 3 * has_finished)

        assert await finished(store, store, *kilobytes(100)) == (kilobytes(100), None)
        texts, error = await read_all(stalled["largest"])
        assert (texts, error.reason) == (kilobytes(len(texts)), "overflow")
        await assert_interrupted(await store.attach("largest", **BOB), "overflow")
        assert await take(stalled["second"], 300) == kilobytes(300)
        await sources["largest"].closed.wait()
        await until(lambda: ends)
        assert [end and end.reason for end in ends] == (
            [None] * 3 if has_finished else ["overflow"]
        )


async def test_early_cancels_are_bounded_and_are_the_first_to_go():
    async with store_of(100 * KB) as store:
        await finished(store, store, *kilobytes(10), id="kept")
        for n in range(2000):
            await store.cancel(str(n), **BOB)
        assert await finished(store, store, *kilobytes(50)) == (kilobytes(50), None)
        assert await read(store, "kept") == (kilobytes(10), None)
        assert [await store.start(id, giving(), **BOB) for id in ("0", "1999")] == [True, False]


async def test_idle_readers_hold_no_copy_of_a_large_chunk(few_stores):
    large = "x" * 4_000_000
    async with few_stores(limits=Limits(max_total_bytes=32 << 20)) as (runner, reader):
        await runner.start("r", source := Live("a"), **ANN)
        streams = [await reader.attach("r", **ANN) for _ in range(100)]
        assert [await take(stream, 1) for stream in streams] == [["a"]] * 100
        source.give(large, None)
        assert await read(reader) == (["a", large], None)
        streams += [await reader.attach("r", after=streams[0].cursor, **ANN) for _ in range(100)]
        await asyncio.gather(*(stream.ready() for stream in streams))
        assert max(stream.stats.peak_backlog_bytes for stream in streams) < 100
        assert [await read_all(stream) for stream in streams[::150]] == [([large], None)] * 2


@needs_redis
@pytest.mark.parametrize("chunk_bytes", [KB, 900 * KB])
async def test_a_host_reads_more_replies_at_once_than_its_budget_holds(server, chunk_bytes):
    texts = [f"{n:{chunk_bytes}}" for n in range(3000 * KB // chunk_bytes)]
    async with (
        host(server.url) as runner,
        host(server.url, limits=Limits(max_total_bytes=2500 * KB)) as reader,
    ):
        for n in range(16):
            await runner.start(str(n), giving(*texts), **ANN)
        assert await runner.drain()
        idle = [await reader.attach(str(n), **ANN) for n in range(16)]
        results = await asyncio.gather(*(read(reader, str(n)) for n in range(16)))
        assert [result == (texts, None) for result in results] == [True] * 16
        assert await finished(reader, reader, *kilobytes(2000), id="own") == (kilobytes(2000), None)
        assert await read_all(idle[0]) == (texts, None)


@needs_redis
async def test_resuming_near_the_end_fetches_little_and_not_through_the_script(server):
    texts = kilobytes(10_000)
    async with host(server.url) as runner, host(server.url) as reader:
        await runner.start("r", giving(*texts), **ANN)
        async with runner.attach("r", **ANN) as stream:
            await take(stream, len(texts) - 4)
        assert await runner.drain()
        server.command("CONFIG", "RESETSTAT")
        assert await read(reader, after=stream.cursor) == (texts[-4:], None)
        assert server.command("INFO", "stats")["total_net_output_bytes"] < 100 * KB
        assert await read(reader) == (texts, None)
        assert server.calls("evalsha") <= 2 < server.calls("getrange")


@needs_redis
async def test_a_finished_reply_that_redis_holds_gives_way_and_its_reader_goes_on(server):
    texts = kilobytes(700)
    async with (
        host(server.url, limits=Limits(max_total_bytes=1000 * KB)) as store,
        host(server.url) as other,
    ):
        await store.start("r", source := Live(), **ANN)
        stalled = await store.attach("r", **ANN)
        source.give(*texts, None)
        await read(other)
        assert await finished(store, other, *texts, id="next") == (texts, None)
        assert await read_all(stalled) == (texts, None)


@needs_redis
@pytest.mark.parametrize("is_remote", [False, True])
async def test_keep_does_not_cut_a_reader_on_redis(server, is_remote):
    texts = kilobytes(2000)
    async with host(server.url, keep=0.5) as runner, host(server.url, keep=0.5) as other:
        await runner.start("r", source := Live(*texts), **ANN)
        stream = await (other if is_remote else runner).attach("r", **ANN)
        assert await take(stream, 1) == texts[:1]
        source.give(None)
        await until(lambda: not server.heads())
        assert await read_all(stream) == (texts[1:], None)
        with pytest.raises(UnknownReplyError):
            await other.attach("r", **ANN)
