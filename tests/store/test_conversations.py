"""One reply at a time in a conversation, and calls that come before a reply's start."""

import asyncio

import pytest

import seqlane
from seqlane import ProviderFailedError, UnknownReplyError

from ..support import assert_interrupted, interrupted, read_all, waiting
from .sources import ANN, Live, finished, giving, read

pytestmark = pytest.mark.one_loop

CHAT = {"conversation": "chat", **ANN}


async def test_a_second_reply_in_a_conversation_is_refused_with_409(stores):
    async with stores() as (runner, other):
        assert await other.running("chat", **ANN) is None
        assert await runner.start("naïve \ud800", Live(), **CHAT)
        for store in (runner, other):
            assert await store.running("chat", **ANN) == "naïve \ud800"
            assert not await store.start("naïve \ud800", giving(), **CHAT)
            with interrupted("busy", "another reply is running") as caught:
                await store.start("second", never := Live(), **CHAT)
            assert (seqlane.error_response(caught.value)[0], never.calls) == (409, 0)
            with pytest.raises(UnknownReplyError):
                await store.attach("second", **ANN)


async def test_a_conversation_is_its_owners_own(stores):
    async with stores() as (runner, other):
        await runner.start("r", Live(), **CHAT)
        assert await other.running("chat", owner="bob") is None
        assert await other.running("r", **ANN) is None
        assert await other.start("s", Live(), conversation="chat", owner="bob")
        assert await other.start("chat", Live(), conversation="r", **ANN)


async def test_of_racing_replies_in_a_conversation_one_runs(stores):
    async with stores() as both:
        starts = [both[n % 2].start(str(n), Live(), **CHAT) for n in range(20)]
        results = await asyncio.gather(*starts, return_exceptions=True)
        assert [result.status for result in results if result is not True] == [409] * 19
        assert await both[0].running("chat", **ANN) == str(results.index(True))


@pytest.mark.parametrize("last", [None, ProviderFailedError("no")])
async def test_a_reader_that_has_seen_the_end_can_start_the_next_turn_on_any_host(stores, last):
    async with stores() as both:
        for turn in range(4):
            runner, reader = both[turn % 2], both[turn // 2]
            await runner.start(str(turn), source := Live("a"), **CHAT)
            assert not await reader.start("0", giving(), **CHAT)
            stream = await reader.attach(str(turn), **ANN)
            source.give(last)
            assert (await read_all(stream))[0] == ["a"]
        assert await both[0].running("chat", **ANN) is None


async def test_a_cancel_that_overtakes_its_start_cancels_it(stores):
    ends = []
    async with stores() as (runner, other):
        assert not await other.cancel("r", **ANN)
        with pytest.raises(UnknownReplyError):
            await other.attach("r", **ANN)
        for _ in range(2):
            assert not await runner.start(
                "r", never := Live(), on_end=lambda *end: ends.append(end), **CHAT
            )
        await assert_interrupted(await other.attach("r", **ANN), "cancelled")
        assert (never.calls, ends, await other.running("chat", **ANN)) == (0, [], None)


async def test_delete_clears_an_early_cancel_and_leaves_none(stores):
    async with stores() as (runner, other):
        await other.cancel("cancelled", **ANN)
        for id in ("cancelled", "unknown"):
            await other.delete(id, **ANN)
            assert await finished(runner, other, "a", id=id) == (["a"], None)


async def test_attach_can_wait_for_a_start(stores):
    async with stores() as (runner, reader):
        with pytest.raises(UnknownReplyError):
            await reader.attach("r", wait=0.02, **ANN)
        attaching = await waiting(reader.attach("r", wait=50, **ANN))
        assert await finished(runner, runner, "a") == (["a"], None)
        assert await read_all(await attaching) == await read(reader)


@pytest.mark.parametrize("wait", [-1, float("nan"), "1", None])
async def test_a_bad_wait_is_refused(wait):
    with pytest.raises((TypeError, ValueError), match="wait"):
        seqlane.ReplyStore().attach("r", wait=wait, **ANN)
