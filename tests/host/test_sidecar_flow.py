"""Requests, cancels and flow, against children that behave as the Go SDK does and worse."""

import asyncio

import pytest

from seqlane import Limits, Message, Request

from ..support import (
    ask,
    asking,
    assert_interrupted,
    interrupted,
    provider_of,
    puppet,
    read_all,
    report_of,
    waiting,
)
from ..virtual import block_loop
from .peer import connected, echo, ignore
from .stopped_clock import pass_time, stopped_clock

# Each request runs on its own thread, and those past the capacity are refused.
SDK = """
    CAPACITY, running, peaks, cancelled, refused = {capacity}, [], {{}}, set(), []
    def dispatch(call):
        if verb(call) not in ("open", "cancel"):
            return globals().get("on_" + verb(call), len)(call)
        if len(running) >= CAPACITY:
            refused.append(call)
            return write(refusal(call, -32099, "busy"))
        running.append(verb(call))
        peaks[verb(call)] = max(peaks.get(verb(call), 0), running.count(verb(call)))
        spawn(serve, call)
    def serve(call):
        time.sleep(0.005)
        running.remove(verb(call))
        if verb(call) == "cancel":
            cancelled.add(call["params"]["streamId"])
        (echo if verb(call) == "open" else on_cancel)(call)
    report = lambda: [peaks, len(cancelled), len(refused)]
"""
FLOOD = """
    def on_open(call):
        if not prompt(call).isdigit():
            return echo(call)
        count, frame = int(prompt(call)), chunk(call, 0, "tiny").replace(b": 0,", b": %d,")
        write(accept(call))
        frames = [frame % seq for seq in range(1, count + 1)] + [end(call, count)]
        spawn(lambda: [write(each) for each in frames])
"""


async def test_a_storm_of_opens_and_cancels_is_queued_and_none_is_lost():
    async with puppet(SDK.format(capacity=32)) as sidecar:
        provider = provider_of(sidecar)
        streams = await asyncio.gather(*(provider.stream(asking("stall")) for _ in range(150)))
        for stream in streams:
            stream.cancel()
        while (report := await report_of(sidecar))[1] < 150:
            pass
    peaks, _, refused = report
    assert (peaks["open"] <= 24, peaks["cancel"] <= 8, refused) == (True, True, 0)


async def test_a_wedged_sidecar_is_found_out_by_a_ping():
    script = "def on_ping(call): os._exit(2)"
    async with puppet(script) as sidecar:
        stream = await provider_of(sidecar).stream(asking("stall"))
        await assert_interrupted(stream, "disconnected", saying="code 2")


async def test_a_stalled_reader_holds_up_nobody_and_overflows_alone():
    async with puppet(FLOOD, limits=Limits(max_stream_bytes=100_000)) as sidecar:
        stalled = await provider_of(sidecar).stream(asking("50000"))
        while sidecar.router.active:
            assert (await ask(sidecar, "healthy")).text == "healthy"
        texts, error = await read_all(stalled)
        assert (set(texts), error.reason) == ({"tiny"}, "overflow")
        assert (await report_of(sidecar)).count("cancel") == 1


@pytest.mark.virtual_time
async def test_a_flood_completes_though_the_loop_was_blocked_past_every_timeout():
    limits = Limits(idle_timeout=0.4, gap_timeout=0.4, open_timeout=0.4)
    async with stopped_clock(puppet(FLOOD, limits=limits)) as sidecar:
        flood = await provider_of(sidecar).stream(asking("100000"))
        behind_the_flood = asyncio.create_task(ask(sidecar, "late"))
        await asyncio.sleep(0)
        block_loop(0.7)
        assert (await flood.collect()).text == "tiny" * 100_000
        assert (await behind_the_flood).text == "late"


async def test_a_heartbeat_loop_of_timed_out_reads_gets_the_whole_reply():
    script = """
        def on_open(call):
            write(accept(call))
            for seq in range(1, 41):
                time.sleep(0.0005 * (seq % 8))
                write(chunk(call, seq, f"{seq},"))
            write(end(call, 40))
    """
    async with puppet(script) as sidecar, provider_of(sidecar).stream(asking()) as stream:
        pieces, received = stream.text(), ""
        while True:
            try:
                received += await asyncio.wait_for(anext(pieces), 0.001)
            except TimeoutError:
                continue
            except StopAsyncIteration:
                break
    assert received == "".join(f"{seq}," for seq in range(1, 41))


async def test_a_child_that_never_reads_fails_the_write_and_can_be_closed():
    async with puppet("on_initialized = hang", limits=Limits(write_timeout=0.1)) as sidecar:
        with interrupted("disconnected", "write_timeout"):
            await ask(sidecar, "x" * 5_000_000)


async def test_a_cancelled_write_leaves_no_half_frame():
    async with puppet() as sidecar:
        large = asyncio.create_task(ask(sidecar, "x" * 5_000_000))
        await asyncio.sleep(0)
        large.cancel()
        assert (await ask(sidecar, "next")).text == "next"


@pytest.mark.virtual_time
async def test_a_large_request_is_written_through_slow_turns_of_the_loop():
    async with stopped_clock(puppet(limits=Limits(write_timeout=0.5))) as sidecar:
        padded = Request([Message("user", "x" * 7_500_000), Message("user", "stall")])
        opening = asyncio.create_task(provider_of(sidecar).stream(padded))
        transport, consumed = sidecar.connection.transport, 0
        while not opening.done():
            if consumed < (consumed := transport.consumed):
                block_loop(0.1)
            await asyncio.sleep(0)
        async with await opening:
            assert sidecar.alive


@pytest.mark.virtual_time
async def test_a_queue_of_requests_outlasts_the_write_timeout_while_the_child_reads():
    async def slow_answer():
        reply = await ask(sidecar, "x" * 200_000)
        await pass_time(0.04)
        return reply

    async with stopped_clock(puppet(limits=Limits(write_timeout=0.5))) as sidecar:
        replies = await asyncio.gather(*(slow_answer() for _ in range(40)))
    assert {len(reply.text) for reply in replies} == {200_000}


@pytest.mark.virtual_time
async def test_a_stop_of_the_host_that_ends_just_before_the_open_timeout_fails_no_open():
    async with connected(limits=Limits(open_timeout=0.8), open=ignore) as peer:
        asks = asyncio.gather(*(peer.ask() for _ in range(30)))
        await peer.verbs()
        block_loop(0.7)
        await asyncio.sleep(0.2)
        peer.replies["open"] = echo
        peer.send(b"".join(map(echo, peer.got("open"))))
        assert await asks == ["hi"] * 30


async def test_an_acknowledged_cancel_frees_the_slot_of_an_open_that_is_never_answered():
    async with puppet("on_open = len") as sidecar:
        for _ in range(30):
            opening = await waiting(ask(sidecar))
            opening.cancel()
            await asyncio.wait([opening])
            verbs = await report_of(sidecar)
    assert (verbs.count("open"), verbs.count("cancel")) == (30, 30)


async def test_a_catalog_overtakes_a_queue_of_cancels():
    async with puppet() as sidecar:
        provider = provider_of(sidecar)
        for stream in await asyncio.gather(*(provider.stream(asking("stall")) for _ in range(200))):
            stream.cancel()
        assert (await report_of(sidecar)).count("cancel") <= 8
