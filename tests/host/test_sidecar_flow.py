"""Requests, cancels and flow, against children that behave as the Go SDK does and worse."""

import asyncio
import time

import pytest

from seqlane import Limits, Message, Request, SidecarError, Tool

from ..support import (
    ask,
    asking,
    assert_interrupted,
    interrupted,
    provider_of,
    puppet,
    read_all,
    report_of,
)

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
# Opens are answered only when the test asks for the catalog.
SLOW_OPEN = """
    waiting, running, answer_catalog = [], set(), on_catalog
    on_open = waiting.append
    def on_cancel(call):
        write(answer(call, cancelled=call["params"]["streamId"] in running))
    def on_catalog(call):
        while waiting:
            running.add(waiting[0]["params"]["streamId"])
            write(accept(waiting.pop(0)))
        answer_catalog(call)
"""


async def test_a_storm_of_opens_and_cancels_is_queued_and_none_is_lost():
    async with puppet(SDK.format(capacity=32)) as sidecar:
        provider = provider_of(sidecar)
        streams = await asyncio.gather(*(provider.stream(asking("stall")) for _ in range(500)))
        for stream in streams:
            stream.cancel()
        while (report := await report_of(sidecar))[1] < 500:
            pass
    peaks, _, refused = report
    assert (peaks["open"] <= 24, peaks["cancel"] <= 8, refused) == (True, True, 0)


async def test_a_busy_sidecar_is_asked_again():
    async with puppet(SDK.format(capacity=3)) as sidecar:
        replies = await asyncio.gather(*(ask(sidecar, str(each)) for each in range(40)))
        assert [reply.text for reply in replies] == [str(each) for each in range(40)]
        assert (await report_of(sidecar))[2] > 0


async def test_a_sidecar_that_stays_busy_is_busy_for_queued_opens_too():
    async with puppet(SDK.format(capacity=0), limits=Limits(open_timeout=0.5)) as sidecar:
        errors = await asyncio.gather(*(ask(sidecar) for _ in range(30)), return_exceptions=True)
        assert {(error.reason, error.retryable) for error in errors} == {("busy", True)}


async def test_an_open_abandoned_while_queued_sends_nothing():
    async with puppet(SLOW_OPEN) as sidecar:
        opens = [asyncio.create_task(provider_of(sidecar).stream(asking())) for _ in range(30)]
        await asyncio.sleep(0)
        for queued in opens[4:]:
            queued.cancel()
        await asyncio.wait(opens[4:])
        assert [await report_of(sidecar) for _ in range(2)][1] == ["open"] * 4 + ["catalog"]


async def test_time_in_the_queue_counts_and_timed_out_slots_come_back():
    script = f"""{SLOW_OPEN}
    report = lambda: [prompt(each) for each in received if verb(each) == "open"]
    """
    async with puppet(script, limits=Limits(open_timeout=0.3)) as sidecar:
        errors = await asyncio.gather(*(ask(sidecar) for _ in range(480)), return_exceptions=True)
        assert {error.reason for error in errors} == {"open_timeout"}
        with interrupted("open_timeout"):
            await ask(sidecar, "later")
        *sent, last = await report_of(sidecar)
        assert (len(sent) < 240, last) == (True, "later")


@pytest.mark.parametrize("give_up", ["cancel", "timeout"])
async def test_a_cancel_lost_during_a_slow_open_is_sent_once_more(give_up):
    limits = Limits(open_timeout=0.05 if give_up == "timeout" else 30)
    async with puppet(SLOW_OPEN, limits=limits) as sidecar:
        opening = asyncio.create_task(ask(sidecar))
        await asyncio.sleep(0)
        if give_up == "cancel":
            opening.cancel()
        await asyncio.gather(opening, return_exceptions=True)
        reports = [await report_of(sidecar) for _ in range(3)]
        assert reports[2] == ["open", "cancel", "catalog", "cancel", "catalog"]


@pytest.mark.parametrize("how", ["break", "cancel", "drop", "idle"])
async def test_exactly_one_cancel_reaches_the_sidecar(how):
    script = "def on_open(call): write(accept(call) + chunk(call, 1, 'a') + chunk(call, 2, 'b'))"

    async def read():
        if how == "drop":
            return await anext(await provider.stream(asking()))
        async with provider.stream(asking()) as stream:
            if how == "idle":
                return await assert_interrupted(stream, "idle", ["a", "b"])
            async for _ in stream:
                if how == "break":
                    break
                asyncio.current_task().cancel()

    done = asyncio.Event()
    limits = Limits(idle_timeout=0.2 if how == "idle" else None)
    async with puppet(script, limits=limits, on_done=lambda _: done.set()) as sidecar:
        provider = provider_of(sidecar)
        await asyncio.wait([asyncio.create_task(read())])
        await done.wait()
        assert (await report_of(sidecar), sidecar.router.stats.backlog_bytes) == (
            ["open", "cancel"],
            0,
        )


async def test_a_stream_accepted_and_broken_in_one_write_gets_one_cancel():
    script = """
        on_open = lambda call: write(accept(call) + chunk(call, 999, "too far"))
        on_cancel = lambda call: write(answer(call, cancelled=False))
    """
    async with puppet(script) as sidecar:
        await assert_interrupted(await provider_of(sidecar).stream(asking()), "window")
        assert [await report_of(sidecar) for _ in range(2)][1] == ["open", "cancel", "catalog"]


async def test_a_wedged_sidecar_is_found_out_by_a_ping():
    script = "def on_ping(call): os._exit(2)"
    async with puppet(script) as sidecar:
        stream = await provider_of(sidecar).stream(asking("stall"))
        await assert_interrupted(stream, "disconnected", saying="code 2")


@pytest.mark.one_loop
async def test_pings_double_their_interval_and_need_an_unfinished_stream():
    script = """
        pings = []
        def on_ping(call):
            pings.append(time.monotonic())
            if len(pings) == 2:
                write(end(received[2], 0))
        report = lambda: [pings]
    """
    async with puppet(script) as busy, puppet() as unused:
        await ask(unused)
        began = time.monotonic()
        await ask(busy, "stall")
        [[first, second]] = await report_of(busy)
        assert (first - began > 1.9, second - first > 3.9) == (True, True)
        assert await report_of(unused) == ["open"]


async def test_a_stalled_reader_holds_up_nobody_and_overflows_alone():
    async with puppet(FLOOD, limits=Limits(max_stream_bytes=100_000)) as sidecar:
        stalled = await provider_of(sidecar).stream(asking("50000"))
        while sidecar.router.active:
            assert (await ask(sidecar, "healthy")).text == "healthy"
        texts, error = await read_all(stalled)
        assert (set(texts), error.reason) == ({"tiny"}, "overflow")
        assert (await report_of(sidecar)).count("cancel") == 1


async def test_a_flood_completes_though_the_loop_was_blocked_past_every_timeout():
    limits = Limits(idle_timeout=0.4, gap_timeout=0.4, open_timeout=0.4)
    async with puppet(FLOOD, limits=limits) as sidecar:
        flood = await provider_of(sidecar).stream(asking("100000"))
        behind_the_flood = asyncio.create_task(ask(sidecar, "late"))
        await asyncio.sleep(0)
        time.sleep(0.7)
        assert (await flood.collect()).text == "tiny" * 100_000
        assert (await behind_the_flood).text == "late"


async def test_one_stream_goes_idle_while_another_flows():
    async with puppet(limits=Limits(idle_timeout=0.2)) as sidecar:
        silent = await provider_of(sidecar).stream(asking("stall"))
        while sidecar.router.active:
            assert (await ask(sidecar)).text == "hi"
        await assert_interrupted(silent, "idle")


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


async def test_a_request_too_large_for_a_frame_fails_alone_with_nothing_sent():
    async with puppet() as sidecar:
        with pytest.raises(
            SidecarError, match=r"\d+ bytes exceed Limits.max_frame_bytes"
        ) as caught:
            await ask(sidecar, "x" * (8 << 20))
        assert (caught.value.reason, await report_of(sidecar)) == ("frame_too_large", [])
        assert len((await ask(sidecar, "x" * 5_000_000)).text) == 5_000_000


async def test_requests_keep_zeros_nulls_in_schemas_and_odd_text():
    schema = {"default": None}
    request = Request([Message("user", "\ud83d\n")], tools=[Tool("t", "", schema)], temperature=0)
    script = "on_open = lambda call: write(accept(call)); report = lambda: received[2]['params']"
    async with puppet(script) as sidecar, provider_of(sidecar).stream(request):
        assert (await report_of(sidecar))["request"] == {
            "messages": [{"role": "user", "content": "\ud83d\n"}],
            "tools": [{"name": "t", "description": "", "parameters": schema}],
            "temperature": 0,
            "maxTokens": 0,
        }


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


async def test_every_request_from_the_sidecar_is_answered():
    script = r"""
        def on_open(call):
            nested = b"[" * 99999 + b"]" * 99999
            deep = line(id=5, method="host/other", params="@").replace(b'"@"', nested)
            huge = line(id=6, method="host/other", params="@").replace(b'"@"', b"9" * 9999)
            write(line(id=call["id"], method="host/ui/request"))
            write(line(id="x", method="host/content/read"))
            write(deep + huge + line(id=[], method=7) + line(method="host/notice"))
            write(line(id=99, result={}) + line(id={}, result={}) + line())
            echo(call)
        report = lambda: [[m["id"], m["error"]["code"]] for m in received if "error" in m]
    """
    async with puppet(script) as sidecar:
        await ask(sidecar)
        unknown = -32601
        expected = [[2, unknown], ["x", -32000], [5, unknown], [6, unknown], [None, unknown]]
        assert await report_of(sidecar) == expected


@pytest.mark.parametrize(
    ("response", "reason"),
    [
        ("refusal(call, -32000, 'no', reason='provider_interrupted', retryable=True)", "provider"),
        ("refusal(call, -32000, 'no', reason='provider_interrupted', retryable=False)", None),
        ("answer(call, accepted=False)", "declined"),
        ("line(id=call['id'], result=None)", "protocol_error"),
        ("line(id=call['id'], error='no')", "protocol_error"),
    ],
)
async def test_odd_answers_to_an_open_fail_it_at_once(response, reason):
    async with puppet(f"def on_open(call): write({response})") as sidecar:
        [error] = await asyncio.gather(ask(sidecar), return_exceptions=True)
        assert (error.reason, sidecar.alive, sidecar.router.active) == (reason, True, 0)


@pytest.mark.one_loop
async def test_ten_thousand_streams_share_one_sidecar_with_no_task_of_their_own():
    async with puppet() as sidecar:
        provider, tasks = provider_of(sidecar), asyncio.all_tasks()
        streams = await asyncio.gather(*(provider.stream(asking("stall")) for _ in range(10_000)))
        assert (sidecar.router.active, asyncio.all_tasks()) == (len(streams), tasks)
