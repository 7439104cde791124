"""Flow control, with a real `serve` sidecar and with ones that have no use for it."""

import asyncio
import json
import sys

import pytest

from seqlane import Limits, Pool, Resolver, Sidecar

from ..children.flood import plan, text_of
from ..host.stopped_clock import pass_time, stopped_clock
from ..routing.pools import kill
from ..support import (
    CHILDREN,
    ask,
    asking,
    assert_interrupted,
    interrupted,
    provider_of,
    puppet,
    read_all,
    report_of,
    until,
)

pytestmark = pytest.mark.one_loop

WINDOW = 64 << 10
AGREES = """
def handshake(call):
    ours = {"extensions": ["credit"], "maxFrameBytes": 1 << 20}
    return answer(call, protocolVersion="2", providers=[{"ref": REF}], seqlane=ours)
check_message = lambda message: None
"""


def flood(on_done=None, **limits):
    limits = Limits(**{"read_ahead_bytes": WINDOW, "max_stream_bytes": 4 * WINDOW} | limits)
    return Sidecar("demo", [sys.executable, CHILDREN / "flood.py"], limits=limits, on_done=on_done)


async def progress_of(client):
    stream = await Resolver([client]).resolve("plugin/demo/progress").stream(asking())
    return json.loads((await stream.collect()).text)


async def paused(client, prompt):
    """An unread stream whose sidecar has stopped sending it."""
    stream, last = await provider_of(client).stream(asking(prompt)), None
    while (now := (await progress_of(client))[stream.id]) != last:
        last = now
    return stream


async def by_chunks(stream):
    return "".join([chunk.text async for chunk in stream])


async def by_batches(stream):
    return "".join([chunk.text async for batch in stream.batches() for chunk in batch])


async def by_text(stream):
    return "".join([text async for text in stream.text()])


async def by_collecting(stream):
    return (await stream.collect()).text


async def test_an_unread_stream_pauses_and_every_kind_of_read_resumes_it():
    async with flood() as sidecar:
        for read in (by_chunks, by_batches, by_text, by_collecting):
            stream = await paused(sidecar, plan(2000))
            assert WINDOW * 3 // 4 < stream.stats.bytes < WINDOW + 1000
            assert await read(stream) == text_of(2000)
            assert stream.stats.peak_backlog_bytes < WINDOW + 2000


@pytest.mark.parametrize("kind", ["reasoning", "tool_call_args_delta"])
async def test_discarded_chunks_return_their_credit(kind):
    async with flood() as sidecar:
        for read in (by_text, by_collecting):
            stream = await paused(sidecar, plan(5000, 200, kind))
            assert (await read(stream), stream.stats.chunks) == ("", 5000)


@pytest.mark.parametrize("kind", ["text", "reasoning", "tool_call_args_delta"])
async def test_the_widest_window_never_overflows_the_budget(kind):
    async with flood(read_ahead_bytes=1 << 30) as sidecar:
        stream = await paused(sidecar, plan(20_000, 1, kind))
        texts, error = await read_all(stream)
        assert (len(texts), error) == (20_000, None)


async def test_a_chunk_larger_than_the_window_passes():
    async with flood(read_ahead_bytes=1) as sidecar:
        assert await by_chunks(await paused(sidecar, plan(20, 50_000))) == text_of(20, 50_000)


async def test_other_streams_answers_and_cancels_go_on():
    async with flood() as sidecar:
        stream = await paused(sidecar, plan(2000))
        assert (await ask(sidecar, plan(2000))).text == text_of(2000)
        assert len(await sidecar.catalog()) == 2
        stream.cancel()
        while await progress_of(sidecar):
            pass
        assert sidecar.router.stats.backlog_bytes == 0


@pytest.mark.virtual_time
async def test_a_paused_stream_has_no_deadline_and_its_summary_waits():
    summaries = []
    pool = Pool(lambda: flood(summaries.append, idle_timeout=0.5), health_timeout=0.8)
    async with stopped_clock(pool):
        stream = await paused(pool, plan(2000))
        for _ in range(4):
            await pass_time(0.3)
            await pool.sidecars[0].catalog()
        assert stream.id not in [each.stream_id for each in summaries]
        assert await by_text(stream) == text_of(2000)
        assert (summaries[-1].stream_id, summaries[-1].error) == (stream.id, None)


async def test_a_crash_leaves_a_paused_streams_reader_what_had_come():
    async with flood() as sidecar:
        stream = await paused(sidecar, plan(2000))
        await kill(sidecar)
        with interrupted("disconnected") as caught:
            await stream.collect()
        assert caught.value.partial.text == text_of(stream.stats.chunks) != ""


@pytest.mark.parametrize("lift", [Pool.drain, Pool.reload])
async def test_drain_and_reload_lift_the_window_to_the_budget(lift):
    async with Pool(lambda: flood(max_stream_bytes=40 * WINDOW)) as pool:
        [old], stream = pool.sidecars, await paused(pool, plan(2000))
        await lift(pool)
        assert (old.router.active, await by_text(stream)) == (0, text_of(2000))


async def test_a_lifted_stream_pauses_at_the_budget_and_does_not_overflow():
    async with flood() as sidecar:
        stream = await paused(sidecar, plan(2000))
        draining = asyncio.create_task(sidecar.drain())
        await until(lambda: stream.stats.bytes > 3 * WINDOW)
        for _ in range(10):
            await sidecar.catalog()
        assert (await by_chunks(stream), await draining) == (text_of(2000), True)


@pytest.mark.parametrize("limit", [{"max_queued_chunks": 8}, {"max_total_bytes": WINDOW // 2}])
@pytest.mark.parametrize("window", [WINDOW, None])
async def test_every_budget_pauses_a_stream_where_it_would_have_overflowed(limit, window):
    async with flood(read_ahead_bytes=window, **limit) as sidecar:
        stream = await paused(sidecar, plan(2000))
        assert 0 < sidecar.router.stats.backlog_bytes <= sidecar.router.limits.max_total_bytes
        assert await by_chunks(stream) == text_of(2000)


async def test_by_default_an_unread_reply_that_fits_arrives_whole():
    async with flood(read_ahead_bytes=None, max_stream_bytes=40 * WINDOW) as sidecar:
        stream = await provider_of(sidecar).stream(asking(plan(2000)))
        await until(lambda: not sidecar.router.active)
        assert await by_text(stream) == text_of(2000)


async def length_of(stream):
    return sum([len(text) async for text in stream.text()])


async def filled(sidecar):
    """The backlog, once the sidecar has sent all that it may."""
    backlog = None
    while backlog != (backlog := sidecar.router.stats.backlog_bytes):
        for _ in range(5):
            await sidecar.catalog()
    return backlog


@pytest.mark.parametrize(
    ("readers", "mebibytes", "window", "reloads"),
    [
        (1500, 1, None, False),
        (20, 32, None, True),
        (600, 2, 1 << 20, False),
        (40, 16, 1 << 20, True),
    ],
)
@pytest.mark.hang_seconds(110)
async def test_late_readers_of_more_than_the_total_all_finish(readers, mebibytes, window, reloads):
    limits = Limits(read_ahead_bytes=window)
    argv = [sys.executable, CHILDREN / "flood.py"]
    async with Pool(lambda: Sidecar("demo", argv, limits=limits), health_timeout=None) as pool:
        [sidecar], request = pool.sidecars, asking(plan(16 * mebibytes, 64 << 10))
        streams = await asyncio.gather(*(provider_of(pool).stream(request) for _ in range(readers)))
        reloading = asyncio.create_task(pool.reload(drain_timeout=600)) if reloads else None
        await until(lambda: not reloads or pool.sidecars != (sidecar,))
        assert await filled(sidecar) <= limits.max_total_bytes
        assert [await length_of(stream) for stream in streams] == [mebibytes << 20] * readers
        assert sidecar.router.stats.evicted == 0
        if reloading:
            await reloading


async def test_late_readers_of_texts_that_are_too_large_for_a_frame_all_finish():
    size = 9 << 20
    limits = {"read_ahead_bytes": None, "max_stream_bytes": 16 << 20, "max_total_bytes": 16 << 20}
    async with flood(**limits) as sidecar:
        request = asking(plan(1, size))
        streams = [await provider_of(sidecar).stream(request) for _ in range(6)]
        await filled(sidecar)
        assert [await length_of(stream) for stream in streams] == [size] * 6


async def test_a_reader_goes_on_while_stalled_ones_hold_the_whole_budget():
    async with flood(read_ahead_bytes=None, max_total_bytes=4 * WINDOW) as sidecar:
        stalled = [await provider_of(sidecar).stream(asking(plan(2000))) for _ in range(30)]
        assert 3 * WINDOW < await filled(sidecar) <= 4 * WINDOW
        assert await by_chunks(await provider_of(sidecar).stream(asking(plan(500)))) == text_of(500)
        assert [await by_text(stream) for stream in stalled] == [text_of(2000)] * 30


@pytest.mark.parametrize("hello", ["", AGREES], ids=["never agreed", "ignores its credit"])
async def test_a_sidecar_that_does_not_pause_costs_only_the_budget(hello):
    floods = """
def on_open(call):
    write(accept(call) + b"".join(chunk(call, seq, "x" * 1000) for seq in range(1, 1001)))
"""
    limits = Limits(read_ahead_bytes=WINDOW, max_stream_bytes=4 * WINDOW)
    async with puppet(hello + floods, limits=limits) as sidecar:
        stream = await provider_of(sidecar).stream(asking())
        await until(lambda: not sidecar.router.active)
        assert stream.stats.peak_backlog_bytes <= 4 * WINDOW
        await assert_interrupted(stream, "overflow", after=["x" * 1000] * stream.stats.chunks)
        assert await report_of(sidecar) == ["open", "cancel"]


async def test_credit_is_an_offset_in_frame_bytes_granted_a_quarter_window_at_a_time():
    sends_one_window = """
def on_open(call):
    global sent
    frames, sent = [], 0
    while sent < call["params"]["credit"]:
        frames.append(chunk(call, len(frames) + 1, "é" * 20))
        sent += len(frames[-1])
    write(accept(call) + b"".join(frames))
def report():
    return sent, [each["params"]["limit"] for each in received if verb(each) == "credit"]
"""
    limits = Limits(read_ahead_bytes=WINDOW)
    async with (
        puppet(AGREES + sends_one_window, limits=limits) as sidecar,
        provider_of(sidecar).stream(asking()) as stream,
    ):
        assert (await report_of(sidecar))[1] == []
        for _ in range(stream.stats.chunks):
            await anext(stream)
        sent, grants = await report_of(sidecar)
    assert 3 <= len(grants) <= 4 and sent + WINDOW * 3 // 4 < grants[-1] <= sent + WINDOW
    steps = [high - low for low, high in zip([WINDOW, *grants], grants, strict=False)]
    assert min(steps) >= WINDOW // 4


async def test_a_stream_that_has_credit_and_stays_silent_is_idle():
    async with puppet(AGREES, limits=Limits(read_ahead_bytes=WINDOW, idle_timeout=0.05)) as sidecar:
        with interrupted("idle"):
            await ask(sidecar, "stall")
