"""Cancels on a connection."""

import asyncio
import tracemalloc

import pytest

from seqlane import Limits

from ..support import asking, assert_interrupted, turns
from .peer import EXTENSIONS, accept, answer, chunk, connected, ignore, refusal


@pytest.mark.parametrize("how", ["break", "cancel", "drop", "idle", "thread"])
async def test_exactly_one_cancel_reaches_the_sidecar(how):
    async def read():
        if how == "drop":
            return await anext(await peer.provider.stream(asking()))
        async with peer.provider.stream(asking()) as stream:
            if how == "idle":
                return await assert_interrupted(stream, "idle", ["a", "b"])
            if how == "thread":
                return await asyncio.to_thread(stream.cancel)
            async for _ in stream:
                if how == "break":
                    break
                asyncio.current_task().cancel()

    def reply(call):
        return accept(call) + chunk(call, 1, "a") + chunk(call, 2, "b")

    done, limits = asyncio.Event(), Limits(idle_timeout=0.05 if how == "idle" else None)
    async with connected(limits=limits, on_done=lambda _: done.set(), open=reply) as peer:
        await asyncio.wait([asyncio.create_task(read())])
        await done.wait()
        assert await peer.verbs() == ["open", "cancel"]
        assert peer.table.stats["backlog_bytes"] == 0


@pytest.mark.parametrize("give_up", ["cancel", "timeout"])
@pytest.mark.virtual_time
async def test_a_cancel_lost_during_a_slow_open_is_sent_once_more(give_up):
    limits = Limits(open_timeout=0.02 if give_up == "timeout" else 30)
    async with connected(limits=limits, open=ignore) as peer:
        peer.replies["cancel"] = lambda call: answer(call, cancelled=False)
        opening = peer.open()
        await asyncio.sleep(0)
        if give_up == "cancel":
            opening.cancel()
        await asyncio.gather(opening, return_exceptions=True)
        assert await peer.verbs() == ["open", "cancel"]
        peer.send(accept(peer.got("open")[0]))
        assert await peer.verbs() == ["open", "cancel", "cancel"]


async def test_a_stream_accepted_and_broken_in_one_write_gets_one_cancel():
    async with connected(open=lambda call: accept(call) + chunk(call, 999, "too far")) as peer:
        peer.replies["cancel"] = lambda call: answer(call, cancelled=False)
        await assert_interrupted(await peer.open(), "window")
        assert await peer.verbs() == ["open", "cancel"]


@pytest.mark.parametrize("seqlane", [None, EXTENSIONS], ids=["plain", "extended"])
async def test_no_other_call_waits_behind_cancels_and_none_of_them_is_lost(seqlane):
    async with connected(seqlane, cancel=ignore) as peer:
        for stream in await asyncio.gather(*(peer.open("stall") for _ in range(200))):
            stream.cancel()
        assert (len(await peer.connection.catalog()), await peer.ask()) == (1, "hi")
        peer.replies["cancel"] = answer
        peer.send(b"".join(map(answer, peer.got("cancel"))))
        await turns(100)
        assert len({call["params"]["streamId"] for call in peer.got("cancel")}) == 200


async def test_the_refusals_of_cancels_are_not_kept():
    async with connected(EXTENSIONS, cancel=ignore) as peer:
        for stream in await asyncio.gather(*(peer.open("stall") for _ in range(50))):
            stream.cancel()
        await peer.verbs()
        tracemalloc.start()
        try:
            for call in peer.got("cancel")[1:]:
                peer.send(refusal(call, message="x" * 100_000))
                await turns(2)
            held, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        assert held < 1_000_000
