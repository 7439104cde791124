"""What a host's callbacks see, and that they can harm no stream."""

import asyncio
import contextvars
import gc
import logging
import weakref

import pytest

from seqlane import Chunk, Limits, Router, Usage

from ..support import (
    assert_interrupted,
    end_frame,
    read_all,
    text,
    turns,
    waiting,
)

TENANT = contextvars.ContextVar("tenant", default=None)
USAGE = Usage(total_tokens=3)


@pytest.mark.parametrize("callback", ["on_done", "on_cancel"])
@pytest.mark.parametrize("kind", [asyncio.CancelledError, GeneratorExit, StopIteration, KeyError])
async def test_no_callback_costs_another_stream_its_wake_up(callback, kind):
    def fail(_):
        raise kind

    reports = []
    asyncio.get_running_loop().set_exception_handler(lambda _, report: reports.append(report))
    router = Router(limits=Limits(idle_timeout=0.01), **{callback: fail})
    await asyncio.gather(*(assert_interrupted(router.open(), "idle") for _ in range(3)))
    assert [type(report["exception"]) for report in reports] == [kind] * 3


@pytest.mark.parametrize("kind", [KeyboardInterrupt, SystemExit])
def test_a_request_to_stop_from_a_callback_stops_the_loop_after_every_stream_is_told(kind):
    def stop(summary):
        told.append(summary.stream_id)
        if summary.stream_id == "a":
            raise kind

    async def main():
        router = Router(on_done=stop)
        streams = [router.open(each) for each in "ab"]
        router.feed(b"".join(end_frame(stream.id, 0) for stream in streams))
        await asyncio.Event().wait()

    told = []
    with pytest.raises(kind):
        asyncio.run(main())
    assert told == ["a", "b"]


async def test_a_callback_may_use_the_router():
    def on_done(summary):
        told.append(summary.stream_id)
        if summary.stream_id == "a":
            streams["c"].cancel()
            streams["d"] = router.open("d")
            router.disconnect()

    told, router = [], Router(on_done=on_done)
    streams = {each: router.open(each) for each in "abc"}
    reading = await waiting(read_all(streams["b"]))
    router.feed(end_frame("a", 0) + end_frame("b", 0))
    assert (await reading, sorted(told), router.active) == (([], None), list("abcd"), 0)


@pytest.mark.parametrize("finish", ["idle", "feed", "thread", "drop"])
async def test_each_callback_runs_in_a_copy_of_its_openers_context(finish):
    def on_done(summary):
        seen[summary.stream_id] = TENANT.get()
        TENANT.set("changed by a callback")

    async def open_as(name):
        TENANT.set(name)
        stream = router.open(name)
        TENANT.set("changed later")
        return stream

    seen, limits = {}, Limits(idle_timeout=0.01 if finish == "idle" else None)
    router = Router(limits=limits, on_done=on_done)
    streams = await asyncio.gather(*map(open_as, "ab"))
    TENANT.set("the feeder's")
    if finish == "feed":
        router.feed(end_frame("a", 0) + end_frame("b", 0))
    elif finish == "thread":
        await asyncio.to_thread(router.disconnect)
    elif finish == "drop":
        streams.clear()
    while len(seen) < 2:
        await asyncio.sleep(0.001)
    assert (seen, TENANT.get()) == ({"a": "a", "b": "b"}, "the feeder's")


async def test_a_router_keeps_nothing_of_a_finished_requests_context():
    class Tenant:
        pass

    async def serve():
        TENANT.set(tenant := Tenant())
        stream = router.open("first")
        asyncio.get_running_loop().call_soon(router.route_end, "first", 0)
        await read_all(stream)
        return weakref.ref(tenant)

    router = Router(on_done=lambda summary: None)
    reference = await asyncio.create_task(serve())
    async with router.open("keeps the alarm ticking"):
        await turns(2)
        gc.collect()
        assert reference() is None


@pytest.mark.parametrize(
    ("finish", "reason", "counter"),
    [
        (lambda router, stream: router.route_end("s", 2), None, "completed"),
        (lambda router, stream: router.route_end("s", 2, error="no"), "provider", "failed"),
        (lambda router, stream: router.route_end("s", 1), "end_conflict", "interrupted"),
        (lambda router, stream: router.disconnect(), "disconnected", "interrupted"),
        (lambda router, stream: stream.cancel(), "cancelled", "interrupted"),
    ],
)
async def test_stats_logs_and_on_done_tell_every_outcome_once(finish, reason, counter, caplog):
    caplog.set_level(logging.DEBUG, "seqlane")
    summaries = []
    router = Router(on_done=summaries.append)
    stream = router.open("s")
    assert stream.stats.first_chunk_seconds is None
    for seq, chunk in [(2, Chunk("usage", usage=USAGE)), (1, text("naïve")), (1, text("repeat"))]:
        router.route_chunk("s", seq, chunk)
    finish(router, stream)
    stream.cancel()

    [summary] = summaries
    stats = summary.stats
    assert (summary.stream_id, summary.usage, stats) == ("s", USAGE, stream.stats)
    assert (summary.error and summary.error.reason) == reason
    assert (stats.chunks, stats.bytes, stats.repeats, stats.reordered) == (2, 6, 1, 1)
    assert 0 < stats.first_chunk_seconds <= stats.duration_seconds
    assert stats.peak_backlog_bytes > 6
    assert (router.stats.opened, getattr(router.stats, counter)) == (1, 1)
    assert (reason or "complete") in caplog.text
    assert "naïve" not in caplog.text


async def test_a_faulty_callback_is_reported_and_harms_no_stream():
    reported = []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: reported.append(context))
    router = Router(on_done=lambda summary: 1 / 0)
    reads = [await waiting(read_all(router.open())) for _ in range(2)]
    router.disconnect()
    assert [error.reason for _, error in await asyncio.gather(*reads)] == ["disconnected"] * 2
    assert [type(context["exception"]) for context in reported] == [ZeroDivisionError] * 2


async def test_callbacks_that_cancel_the_other_streams_lose_none_of_them():
    def cancel_the_rest(summary):
        done.append(summary.stream_id)
        while rest:
            rest.pop().cancel()

    done, router = [], Router(on_done=cancel_the_rest)
    streams = [router.open() for _ in range(1000)]
    rest, reads = list(streams), asyncio.gather(*map(read_all, streams))
    await asyncio.sleep(0)
    router.route_end(streams[0].id, 0)
    assert sorted(done) == sorted(stream.id for stream in streams)
    assert [error and error.reason for _, error in await reads] == [None] + ["cancelled"] * 999
