"""Byte and count limits, and eviction."""

import pytest

from seqlane import Chunk, Limits, Router

from ..support import assert_interrupted, interrupted, read_all, text


def fill(router, stream, count, size=100):
    for seq in range(1, count + 1):
        router.route_chunk(stream.id, seq, text("x" * size))


@pytest.mark.parametrize("limit", [2, 256])
async def test_a_ring_of_n_holds_n_minus_one_chunks_and_the_outcome(limit):
    router = Router(limits=Limits(max_queued_chunks=limit))
    fits, overflows = router.open(), router.open()
    fill(router, fits, limit - 1, 1)
    router.route_end(fits.id, limit - 1)
    fill(router, overflows, limit, 1)
    assert router.active == 0
    assert await read_all(fits) == (["x"] * (limit - 1), None)
    error = await assert_interrupted(
        overflows, "overflow", ["x"] * (limit - 1), "max_queued_chunks"
    )
    assert not error.retryable


async def test_a_stream_over_its_bytes_fails_alone_after_what_was_released():
    cancels = []
    router = Router(limits=Limits(max_stream_bytes=350), on_cancel=cancels.append)
    greedy, modest = router.open(), router.open()
    fill(router, greedy, 5)
    fill(router, modest, 3)
    router.route_end(modest.id, 3)
    await assert_interrupted(greedy, "overflow", ["x" * 100] * 3, "max_stream_bytes=350")
    assert (await read_all(modest), cancels) == ((["x" * 100] * 3, None), [greedy.id])


@pytest.mark.parametrize(
    "chunks",
    [
        pytest.param([(seq, text("")) for seq in range(1, 1000)], id="headers"),
        pytest.param([(2, text("x" * 600)), (3, text("x" * 600))], id="pending chunks"),
        pytest.param([(2, text("x" * 600)), (1, text("x" * 600))], id="the next expected chunk"),
        pytest.param([(1, Chunk("reasoning", signature="s" * 1000))], id="other fields"),
    ],
)
async def test_everything_counts_against_the_budget(chunks):
    router = Router(limits=Limits(max_stream_bytes=1000))
    stream = router.open()
    for seq, chunk in chunks:
        router.route_chunk(stream.id, seq, chunk)
    assert (await read_all(stream))[1].reason == "overflow"
    assert stream.stats.peak_backlog_bytes <= 1000


async def test_reading_frees_the_budget():
    router = Router(limits=Limits(max_stream_bytes=200, max_total_bytes=200))
    stream = router.open()
    for seq in range(1, 1000):
        router.route_chunk(stream.id, seq, text("x" * 150))
        assert (await anext(stream)).text == "x" * 150
    assert (router.active, router.stats.backlog_bytes) == (1, 0)


@pytest.mark.parametrize("complete", [False, True])
async def test_the_largest_backlog_is_evicted_even_if_its_reply_was_complete(complete):
    router = Router(limits=Limits(max_total_bytes=1000))
    large, small = router.open(), router.open()
    fill(router, large, 7)
    if complete:
        router.route_end(large.id, 7)
    fill(router, small, 4)
    router.route_end(small.id, 4)
    await assert_interrupted(large, "overflow", saying="max_total_bytes=1000")
    assert await read_all(small) == (["x" * 100] * 4, None)
    assert (router.stats.evicted, router.stats.backlog_bytes) == (1, 0)


async def test_a_whole_40_mb_reply_fits_behind_a_stalled_reader():
    router = Router()
    stream = router.open()
    fill(router, stream, 160_000, 250)
    router.route_end(stream.id, 160_000)
    pieces = [len(piece) async for piece in stream.text()]
    assert sum(pieces) == 40_000_000
    assert max(pieces) <= 64 << 10


async def test_an_open_past_max_streams_is_busy_until_one_finishes():
    router = Router(limits=Limits(max_streams=1))
    first = router.open()
    with interrupted("busy", "max_streams=1"):
        router.open()
    router.route_end(first.id, 0)
    assert router.open().id != first.id
