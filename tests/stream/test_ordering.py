"""The window and the frozen end."""

import asyncio
import contextlib

import pytest

import seqlane
from seqlane import Chunk, ChunkError, Limits, Router, Usage

from ..support import KEY, assert_hides, assert_interrupted, read_all, text

QUICK_GAP = Limits(gap_timeout=0.02)


def routed(*events, **options):
    """A stream that has been sent `events`: (seq, text or chunk), or an end's lastSeq."""
    cancels = []
    router = Router("demo", on_cancel=cancels.append, **options)
    stream = router.open()
    for event in events:
        match event:
            case (seq, chunk):
                router.route_chunk(stream.id, seq, text(chunk) if isinstance(chunk, str) else chunk)
            case dict():
                router.route_end(stream.id, **event)
            case last_seq:
                router.route_end(stream.id, last_seq)
    return router, stream, cancels


async def test_early_chunks_wait_for_their_turn():
    router, stream, _ = routed((3, "three"), (2, "two"))
    first = asyncio.create_task(anext(stream))
    await asyncio.sleep(0)
    assert not first.done()
    router.route_chunk(stream.id, 1, text("one"))
    router.route_end(stream.id, 3)
    assert await first == text("one")
    assert await read_all(stream) == (["two", "three"], None)
    assert stream.stats.reordered == 2


async def test_the_first_copy_of_a_seq_wins_whether_held_or_released():
    router, stream, _ = routed((1, "a"), (1, "x"), (3, "c"), (3, "y"), 3, (2, "b"), (1, "late"))
    assert await read_all(stream) == (["a", "b", "c"], None)
    assert (stream.stats.repeats, router.stats.repeats, router.stats.unknown_streams) == (2, 2, 1)


async def test_an_empty_reply_is_complete():
    _, stream, cancels = routed(0)
    assert (await read_all(stream), cancels) == (([], None), [])


async def test_frames_after_the_finish_revive_nothing():
    router, stream, _ = routed((1, "a"), 1)
    assert await read_all(stream) == (["a"], None)
    router.route_chunk(stream.id, 2, text("b"))
    router.route_end(stream.id, 2)
    assert await read_all(stream) == ([], None)
    assert (router.active, router.stats.unknown_streams) == (0, 2)


def test_frames_for_unknown_streams_create_no_state():
    router = Router()
    router.route_chunk("nobody", 1, text("a"))
    router.route_end("nobody", 1)
    stats = router.stats
    assert (router.active, stats.backlog_bytes, stats.opened, stats.unknown_streams) == (0, 0, 0, 2)


async def test_the_last_seq_inside_the_window_is_held_and_the_next_interrupts():
    router, stream, cancels = routed((1, "a"), *((seq, "held") for seq in range(3, 258)))
    assert router.active == 1
    router.route_chunk(stream.id, 258, text("too far"))
    await assert_interrupted(stream, "window", after=["a"], saying="window=256")
    assert (cancels, router.stats.backlog_bytes) == ([stream.id], 0)


async def test_a_full_window_still_admits_the_chunk_that_drains_it():
    _, stream, _ = routed((2, "b"), (3, "c"), (1, "a"), 3, limits=Limits(window=3))
    assert await read_all(stream) == (["a", "b", "c"], None)


@pytest.mark.parametrize(
    ("events", "after", "saying"),
    [
        pytest.param([(2, "b"), 1], [], "exceeds frozen LastSeq 1", id="held seq above the end"),
        pytest.param([2, (3, "c")], [], "exceeds frozen LastSeq 2", id="new seq above the end"),
        pytest.param([2, (900, "z")], [], "exceeds frozen LastSeq 2", id="and past the window"),
        pytest.param([(1, "a"), (2, "b"), 1], ["a", "b"], "LastSeq 1", id="end below the released"),
        pytest.param([2, 3], [], "second end", id="second end with another lastSeq"),
        pytest.param([2, {"last_seq": 2, "error": "x"}], [], "second end", id="or another error"),
    ],
)
async def test_contradicting_the_end_is_a_conflict(events, after, saying):
    _, stream, cancels = routed(*events)
    await assert_interrupted(stream, "end_conflict", after, saying)
    assert cancels == []


async def test_an_end_may_overtake_chunks_and_be_repeated():
    _, stream, _ = routed(2, 2, (2, "b"), (1, "a"))
    assert await read_all(stream) == (["a", "b"], None)


async def test_a_gap_at_the_end_names_the_missing_chunk():
    _, stream, cancels = routed((1, "a"), (3, "c"), 3, limits=QUICK_GAP)
    error = await assert_interrupted(stream, "gap", after=["a"], saying="missing chunk 2 of 3")
    assert (error.delivered, error.retryable, cancels) == (1, True, [])
    assert (error.stream_id, error.plugin_id) == (stream.id, "demo")


async def test_a_gap_keeps_the_ends_own_error():
    _, stream, _ = routed({"last_seq": 1, "error": f"upstream 502 {KEY}"}, limits=QUICK_GAP)
    assert_hides(await assert_interrupted(stream, "gap", saying="upstream 502"), KEY)


@pytest.mark.parametrize(
    "ending",
    [
        {"last_seq": 1, "error": f"denied, token={KEY}"},
        (2, Chunk("error", error=ChunkError("provider_failed", f"denied, token={KEY}"))),
        (2, Chunk("error", error=ChunkError("a_newer_code", f"denied, token={KEY}"))),
    ],
)
async def test_a_providers_error_is_a_redacted_failure(ending):
    _, stream, _ = routed((1, "a"), ending)
    texts, error = await read_all(stream)
    assert (texts, type(error)) == (["a"], seqlane.ProviderFailedError)
    assert (error.reason, error.retryable) == ("provider", False)
    assert "denied, token=" in str(error)
    assert_hides(error, KEY)


@pytest.mark.parametrize(
    "ending",
    [
        {"last_seq": 0, "interrupted": True},
        {"last_seq": 0, "interrupted": True, "error": KEY},
        (1, Chunk("error", error=ChunkError("provider_interrupted", KEY))),
    ],
)
async def test_a_providers_interruption_is_an_interruption(ending):
    _, stream, _ = routed(ending)
    assert_hides(await assert_interrupted(stream, "provider"), KEY)


async def test_an_error_chunk_finishes_the_stream_at_its_place():
    cut = Chunk("error", error=ChunkError("provider_interrupted", "cut"))
    _, stream, cancels = routed((4, "d"), (3, cut), (2, "b"), (1, "a"))
    await assert_interrupted(stream, "provider", after=["a", "b"])
    assert cancels == [stream.id]


async def test_reading_again_raises_the_error_again():
    _, stream, _ = routed({"last_seq": 0, "interrupted": True})
    first = await assert_interrupted(stream, "provider")
    for read in (anext(stream), anext(stream.text()), anext(stream.batches()), stream.collect()):
        with pytest.raises(seqlane.StreamInterruptedError) as again:
            await read
        assert again.value is first


async def test_usage_is_the_highest_seq_received_and_survives_a_cancel():
    low, high = (Chunk("usage", usage=Usage(total_tokens=count)) for count in (1, 9))
    assert routed((1, "a"))[1].usage is None
    _, stream, _ = routed((5, high), (1, low))
    stream.cancel()
    assert (stream.usage, stream.stats.chunks) == (high.usage, 1)


async def test_silence_is_idle_and_repeats_do_not_break_it():
    router, stream, cancels = routed((1, "a"), limits=Limits(idle_timeout=0.05))
    while router.active:
        router.route_chunk(stream.id, 1, text("again"))
        await asyncio.sleep(0)
    await assert_interrupted(stream, "idle", after=["a"], saying="idle_timeout")
    assert cancels == [stream.id]


async def test_timeouts_can_be_switched_off():
    router, stream, _ = routed(1, limits=Limits(idle_timeout=None, gap_timeout=None))
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(anext(stream), 0.3)
    router.route_chunk(stream.id, 1, text("a"))
    assert await read_all(stream) == (["a"], None)
