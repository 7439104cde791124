"""A connection's handshake, its clock, its writes, and what else a peer may send."""

import asyncio
import logging

import pytest

from seqlane import Limits, OpenParams, SidecarError

from ..support import REF, asking, assert_interrupted, interrupted, read_all, turns
from ..virtual import block_loop
from .peer import EXTENSIONS, answer, chunk, connected, echo, end, ignore, line, refusal


@pytest.mark.parametrize(
    "before",
    [
        b"loading...",
        b"10%\r50%\r\x1b[2K",
        b"\xff\xfe caf\xe9 ",
        b'{"level":"info"}',
        b'{"id": 7, "cut short',
        b'{"id":1}' * 50,
        b"a line\nand a half {",
        b"[" * 100_000,
    ],
    ids=lambda before: repr(before[:12]),
)
async def test_the_answer_to_the_hello_is_found_behind_text(before):
    def hello(call):
        return before + answer(call, protocolVersion="2", providers=[{"ref": REF}])

    async with connected(initialize=hello) as peer:
        assert await peer.ask() == "hi"


@pytest.mark.parametrize(
    "reply",
    [
        lambda call: refusal(call, -32602, reason="invalid_params", retryable=False),
        lambda call: refusal(call, reason="unsupported_version", retryable=False),
        lambda call: answer(call, protocolVersion="1"),
    ],
)
async def test_a_version_1_sidecar_gets_a_hint(reply):
    with pytest.raises(SidecarError, match="pass protocol_version=1"):
        async with connected(initialize=reply):
            pass


@pytest.mark.parametrize(
    ("result", "saying"),
    [
        ({"protocolVersion": "2.0"}, "protocol version '2.0', not '2'"),
        ({"protocolVersion": 2}, "protocol version 2, not '2'"),
        ({}, "no protocol version, not '2'"),
    ],
)
async def test_a_malformed_version_is_quoted(result, saying):
    with pytest.raises(SidecarError, match=saying) as caught:
        async with connected(initialize=lambda call: answer(call, **result)):
            pass
    assert caught.value.reason == "protocol_error"


@pytest.mark.virtual_time
async def test_a_slow_reader_is_not_timed_out_while_it_makes_progress():
    async with connected(limits=Limits(write_timeout=0.15)) as peer:
        peer.transport.pause_reading()
        asking = asyncio.create_task(peer.ask("x" * 1000))
        for _ in range(25):
            await asyncio.sleep(0.02)
            peer.transport.take(1)
        peer.transport.resume_reading()
        assert await asking == "x" * 1000


@pytest.mark.parametrize("abandoned", [False, True])
@pytest.mark.virtual_time
async def test_a_peer_that_reads_nothing_is_given_up(abandoned):
    async with connected(limits=Limits(write_timeout=0.05)) as peer:
        peer.transport.pause_reading()
        opening = peer.open()
        await turns(2)
        if abandoned:
            opening.cancel()
        await peer.connection.wait_gone()
        await asyncio.gather(opening, return_exceptions=True)
        assert "Limits.write_timeout=0.05" in peer.connection.cause


@pytest.mark.parametrize("blocks", [[0.38], [0.5], [0.25, 0.25]], ids=str)
@pytest.mark.virtual_time
async def test_time_in_which_the_host_is_blocked_counts_against_no_deadline(blocks):
    timeouts = dict.fromkeys(["open_timeout", "idle_timeout", "gap_timeout", "write_timeout"], 0.4)
    async with connected(limits=Limits(**timeouts)) as peer:
        idle, gapped = [await peer.open("stall") for _ in range(2)]
        first, second = peer.got("open")
        peer.send(chunk(second, 2, "b") + end(second, 2))
        peer.transport.pause_reading()
        unread = peer.open()
        await turns(3)
        for seconds in blocks:
            block_loop(seconds)
            await asyncio.sleep(0.03)
        peer.transport.resume_reading()
        peer.send(end(first, 0) + chunk(second, 1, "a"))
        outcomes = [await read_all(stream) for stream in (idle, gapped, await unread)]
        assert outcomes == [([], None), (["a", "b"], None), (["hi"], None)]


async def test_one_stream_goes_idle_while_another_flows():
    async with connected(limits=Limits(idle_timeout=0.05)) as peer:
        silent = await peer.open("stall")
        while peer.connection.load:
            assert await peer.ask() == "hi"
        await assert_interrupted(silent, "idle")


@pytest.mark.virtual_time
async def test_only_a_silent_peer_with_work_and_no_extensions_is_pinged():
    async with (
        connected() as unused,
        connected(EXTENSIONS) as extended,
        connected() as plain,
    ):
        await unused.ask()
        with_work = [await each.open("stall") for each in (extended, plain)]
        plain.replies["ping"] = lambda _: end(plain.got("open")[0], 0) * len(plain.got("ping")[1:])
        assert await read_all(with_work[1]) == ([], None)
        assert (await unused.verbs(), await extended.verbs()) == (["open"], ["open"])


@pytest.mark.virtual_time
async def test_a_wedged_peer_is_given_up_though_its_callers_leave_first():
    async with connected(EXTENSIONS, cancel=ignore, catalog=ignore) as peer:
        peer.connection.fail_if_silent_for(12)
        (await peer.open("stall")).cancel()
        assert peer.connection.load == 1
        await peer.connection.wait_gone()
        assert "health_timeout" in peer.connection.cause


async def test_every_request_from_the_sidecar_is_answered():
    def with_params(call_id, params):
        return line(id=call_id, method="host/other", params="@").replace(b'"@"', params)

    def requests(call):
        frames = line(id=call["id"], method="host/ui/request")
        frames += line(id="x", method="host/content/read")
        frames += with_params(5, b"[" * 99999 + b"]" * 99999) + with_params(6, b"9" * 9999)
        frames += line(id=[], method=7) + line(method="host/notice")
        return frames + line(id=99, result={}) + line(id={}, result={}) + line() + echo(call)

    async with connected(open=requests) as peer:
        await peer.ask()
        await peer.verbs()
        codes = [(each["id"], each["error"]["code"]) for each in peer.got("")]
        assert codes == [(2, -32601), ("x", -32000), (5, -32601), (6, -32601), (None, -32601)]


@pytest.mark.parametrize("call_id", [b"1e999", b"9" * 5000, b"-0.5", b'"\\ud800"', b'"\xff"'])
async def test_a_request_with_an_odd_id_harms_no_stream(call_id):
    request = line(id="@", method="host/other").replace(b'"@"', call_id)
    async with connected(open=lambda call: request + echo(call)) as peer:
        assert (await peer.ask(), await peer.verbs()) == ("hi", ["open", ""])


async def test_a_peer_that_asks_and_never_reads_the_answers_is_given_up():
    async with connected() as peer:
        peer.transport.pause_reading()
        while peer.connection.alive:
            peer.send(line(id="x" * 1_000_000, method="host/other"))
            await turns(2)
        await peer.connection.wait_gone()
        assert "answers unread" in peer.connection.cause


@pytest.mark.virtual_time
async def test_a_peer_that_is_reading_a_large_request_is_not_silent():
    content = "x" * 7_000_000
    async with connected(EXTENSIONS) as peer:
        peer.connection.fail_if_silent_for(1.5)
        peer.transport.pause_reading()
        asking = asyncio.create_task(peer.ask(content))
        while not asking.done():
            await asyncio.sleep(0.2)
            peer.transport.take(200_000)
        assert asking.result() == content


@pytest.mark.virtual_time
async def test_a_peer_that_reads_each_probe_and_answers_none_is_silent():
    async with connected(EXTENSIONS, catalog=ignore) as peer:
        peer.connection.fail_if_silent_for(30)
        await assert_interrupted(await peer.open("stall"), "disconnected", saying="health_timeout")


@pytest.mark.virtual_time
async def test_timeouts_run_on_the_loops_own_clock():
    loop = asyncio.get_running_loop()
    async with connected(EXTENSIONS, Limits(idle_timeout=2000)) as peer:
        stream, began = await peer.open("stall"), loop.time()
        await assert_interrupted(stream, "idle")
        assert 2000 <= loop.time() - began <= 2000.25


async def test_noise_and_unwanted_messages_of_any_depth_harm_no_stream():
    nested = b"[" * 100_000 + b"]" * 100_000
    unwanted = line(id=999, result="@") + line(method="log", params="@")
    async with connected() as peer:
        peer.send(nested + b"\n" + unwanted.replace(b'"@"', nested))
        assert await peer.ask() == "hi"


async def test_the_first_suspect_frame_is_logged(caplog):
    async with connected() as peer:
        peer.send(chunk({"params": {"streamId": "s"}}, 1).replace(b"streamId", b"stream_id") * 3)
        await peer.ask()
        assert [each.levelno for each in caplog.records] == [logging.WARNING]
        assert "streamId" in caplog.text


@pytest.mark.virtual_time
async def test_closing_sends_no_queued_open_and_no_cancel():
    async with connected(open=ignore) as peer:
        tasks = [peer.open() for _ in range(10)]
        await peer.verbs()
        await peer.connection.aclose()
        assert await peer.verbs() == ["open"] * 4 + ["shutdown"]
    for task in tasks:
        with interrupted("disconnected", "was closed"):
            await task


async def test_catalogs_that_were_given_up_hold_up_no_other():
    async with connected(catalog=ignore) as peer:
        *abandoned, last = [asyncio.create_task(peer.connection.catalog()) for _ in range(3)]
        await peer.verbs()
        peer.replies["catalog"] = lambda call: answer(call, providers=[])
        for task in abandoned:
            task.cancel()
        assert (await peer.verbs(), await last) == (["catalog"] * 3, [])


async def test_a_catalog_that_is_still_queued_at_the_close_says_so():
    async with connected(catalog=ignore) as peer:
        catalogs = [asyncio.create_task(peer.connection.catalog()) for _ in range(3)]
        await peer.verbs()
        await peer.connection.aclose()
        errors = await asyncio.gather(*catalogs, return_exceptions=True)
    assert str(errors[-1]) == "sidecar demo was closed"


@pytest.mark.virtual_time
async def test_a_peer_that_shows_life_once_after_a_probe_and_then_wedges_is_given_up():
    async with connected(catalog=ignore) as peer:
        peer.connection.fail_if_silent_for(30)
        stream = await peer.open("stall")
        while not peer.got("catalog"):
            await asyncio.sleep(1)
        await asyncio.sleep(5)
        # The answer to this cancel is its last word, and leaves it with no work but the probe.
        stream.cancel()
        last_word = asyncio.get_running_loop().time()
        await peer.connection.wait_gone()
        assert 30 <= asyncio.get_running_loop().time() - last_word < 31
    assert "health_timeout" in peer.connection.cause


@pytest.mark.virtual_time
async def test_the_open_of_a_stream_that_its_caller_registered_times_out_and_is_cancelled():
    async with connected(limits=Limits(open_timeout=1), open=ignore) as peer:
        stream = peer.table.register("s", None, None)
        params = OpenParams(stream_id="s", provider_ref=REF, request=asking())
        with interrupted("open_timeout"):
            await peer.connection.open_registered(params)
        await assert_interrupted(stream, "open_timeout")
        assert await peer.verbs() == ["open", "cancel"]
