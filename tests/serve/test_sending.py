"""When a generator's chunks are written, and when it is made to wait."""

import asyncio

import pytest

from seqlane import Chunk, ToolCall

from .hosts import CANCEL, OPEN, OURS, Endless, hosting, opening, yielding


async def test_a_burst_shares_its_writes():
    async with hosting(yielding(*["token "] * 5000)) as host:
        await host.open()
        assert (await host.end(), host.text()) == ({}, "token " * 5000)
    assert len(host.writes) < 1000


async def test_a_short_reply_shares_one_write_with_its_answer():
    async with hosting(yielding("a", "b")) as host:
        await host.settle()
        host.writes.clear()
        await host.open()
        await host.end()
        assert b"accepted" in host.writes[0] and b'"a"' in host.writes[0]


async def test_a_burst_is_written_when_its_generator_awaits():
    async def reply(call):
        for _ in range(20):
            yield "a"
        await asyncio.Event().wait()

    async with hosting(reply) as host:
        await host.open()
        await host.until(lambda: host.text() == "a" * 20)


async def test_generators_that_never_wait_take_turns_and_can_be_cancelled():
    endless, ids = Endless(), [f"s{n}" for n in range(40)]
    async with hosting(endless) as host:
        for stream_id in ids:
            host.request(OPEN, opening(stream_id))
        await host.until(lambda: all(len(host.frames(each)) > 40 for each in ids))
        for stream_id in ids:
            host.request(CANCEL, {"streamId": stream_id})
        assert [await host.end(each) for each in ids] == [{"interrupted": True}] * 40
    assert sorted(endless.closed) == sorted(ids)


async def test_a_full_pipe_stops_the_generator_until_the_host_reads():
    endless = Endless()
    async with hosting(endless) as host:
        await host.settle()
        host.transport.pause_reading()
        host.request(OPEN, opening())
        for _ in range(100):
            await asyncio.sleep(0)
        # Its first slice of a turn, at most.
        assert 1 <= endless.yielded["s"] <= 16
        host.transport.resume_reading()
        await host.until(lambda: len(host.frames()) > 500)


async def test_a_host_that_reads_no_answers_is_dropped():
    async with hosting(yielding(), display_name="x" * (1 << 20)) as host:
        host.transport.pause_reading()
        for _ in range(50):
            host.request("extension/provider/catalog", {})
            await asyncio.sleep(0)
        await host.running


async def test_text_is_split_by_the_hosts_own_frame_limit():
    text, call = '\0🙂"' * 2000, Chunk("tool_call", tool_call=ToolCall("c", "f", "x" * 1000))
    async with hosting(yielding(text, call), announcing=OURS | {"maxFrameBytes": 1000}) as host:
        await host.open()
        error = "ValueError: a tool_call chunk does not fit a frame of 1000 bytes"
        assert (await host.end(), host.text()) == ({"error": error, "public": False}, text)
    assert max(map(len, b"".join(host.writes).splitlines(keepends=True))) <= 1000


async def test_halves_of_a_character_are_sent_as_they_are():
    async with hosting(yielding("a\ud83d", Chunk("text", "\ude42b"))) as host:
        await host.open()
        assert (await host.end(), host.text()) == ({}, "a\ud83d\ude42b")


def costs(host):
    frames = b"".join(host.writes).splitlines(keepends=True)
    return [len(frame) for frame in frames if b'"streamId":"s","seq"' in frame]


async def test_a_stream_waits_at_its_credit_while_all_else_goes_on():
    endless = Endless()
    async with hosting(endless) as host:
        await host.open(credit=3000)
        await host.open("other", credit=50_000)
        await host.until(lambda: len(host.frames("other")) > 40)
        assert (len(host.frames()), endless.yielded["s"]) == (3, 4)
        offset = sum(costs(host))
        for limit, chunks in [(offset, 3), (offset + 1, 4), (offset + 1, 4), (1, 4)]:
            host.grant(limit)
            await host.settle()
            assert len(host.frames()) == chunks
        assert await host.call(CANCEL, streamId="s") == {"cancelled": True}
        assert (await host.end(), len(costs(host))) == ({"interrupted": True}, 4)


@pytest.mark.parametrize("last", [(), (ValueError("no"),)])
async def test_a_chunk_larger_than_the_window_passes_and_an_end_is_free(last):
    async with hosting(yielding("x" * 5000, *last)) as host:
        await host.open(credit=1)
        assert ("error" in await host.end(), host.text()) == (bool(last), "x" * 5000)


async def test_malformed_and_stray_grants_change_nothing():
    async with hosting(yielding("a", "b")) as host:
        await host.open(credit=0)
        for limit in [None, "9999", -1, 1e6, True, [9999]]:
            host.grant(limit)
        for stream_id in ["absent", None, ["s"]]:
            host.grant(9999, stream_id)
        host.transport.send(b'{"jsonrpc":"2.0","method":"seqlane/credit","params":[]}\n')
        await host.settle()
        assert host.frames() == []
        host.grant(2**64)
        assert (await host.end(), host.text()) == ({}, "ab")
        host.grant(9999)
        await host.settle()


@pytest.mark.parametrize("announcing", [OURS | {"extensions": ["errors"]}, "malformed"])
async def test_credit_counts_only_if_it_was_agreed(announcing):
    async with hosting(yielding("a", "b"), announcing=announcing) as host:
        await host.open(credit=0)
        assert (await host.end(), host.text()) == ({}, "ab")
