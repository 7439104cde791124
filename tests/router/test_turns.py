"""Sharing a loop among readers, and a router among loops."""

import asyncio
import threading
import time

import pytest

from seqlane import Chunk, Limits, Router

from ..support import assert_interrupted, complete, counting_turns, read_all, run_python, text


@pytest.mark.parametrize("routers", [1, 20])
async def test_readers_with_backlogs_share_one_turn_of_the_loop_fairly(routers):
    async def read(number, stream):
        async for _ in stream:
            reads.append((len(turns), number))
            time.sleep(0.0005)

    reads, routers = [], [Router() for _ in range(routers)]
    streams = [complete([text("a")] * 5, routers[each % len(routers)]) for each in range(40)]
    with counting_turns() as turns:
        await asyncio.gather(*(read(*each) for each in enumerate(streams)))
    # A turn is a millisecond and a read half of that, so a slow machine only lowers the counts.
    turn_of_each = [turn for turn, _ in reads]
    assert max(map(turn_of_each.count, turn_of_each)) <= 6
    assert {number for _, number in reads[:80]} == set(range(40))


async def test_text_discards_other_chunks_as_they_come_and_counts_only_what_it_gave():
    router = Router(limits=Limits(max_stream_bytes=1 << 20))
    stream, thought = router.open("s"), Chunk("reasoning", "x" * 1000)
    reading = asyncio.create_task(anext(stream.text()))
    for seq in range(1, 20_001):
        router.route_chunk("s", seq, thought)
        if seq % 250 == 0:
            await asyncio.sleep(0)
    router.disconnect()
    [error] = await asyncio.gather(reading, return_exceptions=True)
    assert (error.reason, error.delivered) == ("disconnected", 0)


async def test_delivered_counts_the_chunks_that_were_merged_into_text():
    router = Router()
    stream = router.open("s")
    for seq, chunk in enumerate([text("a"), Chunk("reasoning", "hm"), text("b"), Chunk("done")], 1):
        router.route_chunk("s", seq, chunk)
    router.disconnect()
    assert await anext(stream.text()) == "ab"
    assert (await assert_interrupted(stream, "disconnected")).delivered == 2


@pytest.mark.one_loop
async def test_loops_that_share_a_router_do_not_share_a_clock():
    async def blocked_loop():
        stream = router.open("blocked")
        opened.set()
        released.wait()
        await asyncio.sleep(0.01)
        router.route_end("blocked", 0)
        return await read_all(stream)

    router = Router(limits=Limits(idle_timeout=0.2))
    opened, released = threading.Event(), threading.Event()
    other = asyncio.create_task(asyncio.to_thread(asyncio.run, blocked_loop()))
    await asyncio.to_thread(opened.wait)
    try:
        await assert_interrupted(router.open(), "idle")
    finally:
        released.set()
    assert await other == ([], None)


async def test_a_slow_reader_that_always_has_data_lets_the_loop_run():
    stream, seen = complete([text("a")] * 20), []
    with counting_turns() as turns:
        async for _ in stream:
            time.sleep(0.002)
            seen.append(len(turns))
    assert len(set(seen)) == 20


async def test_a_huge_backlog_starves_none_of_a_thousand_slow_streams():
    router = Router()
    backlog = complete([text("a")] * 300_000, router)
    slow = [router.open() for _ in range(1000)]
    reads = asyncio.gather(*map(anext, slow))
    for stream in slow:
        asyncio.get_running_loop().call_soon(router.route_chunk, stream.id, 1, text("b"))
    async for _ in backlog:
        pass
    assert reads.done()
    assert reads.result() == [text("b")] * 1000


async def test_threads_route_to_many_streams_at_once():
    def send(stream_id):
        for pair in range(1, 2000, 2):
            router.route_chunk(stream_id, pair + 1, text(f"{stream_id}:{pair + 1}"))
            router.route_chunk(stream_id, pair, text(f"{stream_id}:{pair}"))
        router.route_end(stream_id, 2000)

    threads = set()
    router = Router(on_done=lambda summary: threads.add(threading.current_thread()))
    streams = [router.open() for _ in range(8)]
    senders = [asyncio.to_thread(send, stream.id) for stream in streams]
    results = await asyncio.gather(*map(read_all, streams), *senders)
    for stream, result in zip(streams, results, strict=False):
        assert result == ([f"{stream.id}:{seq}" for seq in range(1, 2001)], None)
    assert threads == {threading.current_thread()}


def test_a_reader_may_run_its_loop_again_inside_itself():
    # What nest_asyncio does, for a blocking call in a notebook.
    result = run_python("""
        import asyncio, seqlane

        async def ask():
            stream = router.open()
            loop.call_later(0.01, router.route_chunk, stream.id, 1, seqlane.Chunk("text", "a"))
            loop.call_later(0.02, router.route_end, stream.id, 1)
            return (await stream.collect()).text

        async def outer():
            first, task, inner = await ask(), asyncio.current_task(), asyncio.create_task(ask())
            asyncio._leave_task(loop, task)
            while not inner.done():
                loop._run_once()
            asyncio._enter_task(loop, task)
            print(first, inner.result())

        loop, router = asyncio.new_event_loop(), seqlane.Router()
        loop.run_until_complete(outer())
        loop.close()
    """)
    assert (result.stdout, result.stderr) == ("a a\n", "")
