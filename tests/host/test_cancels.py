"""Cancels on a connection, and using a stream's id again."""

import asyncio
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from seqlane import Limits, StreamError

from ..support import asking, assert_interrupted, interrupted, read_all, turns
from .peer import EXTENSIONS, accept, answer, chunk, connected, echo, end, ignore, refusal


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
        assert peer.table.core.stats()["backlog_bytes"] == 0


@pytest.mark.parametrize("give_up", ["cancel", "timeout"])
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


async def old_stream_cancelled(peer):
    (await peer.open("stall", stream_id="s")).cancel()


async def old_open_abandoned(peer):
    peer.replies["open"] = ignore
    opening = peer.open(stream_id="s")
    await peer.verbs()
    opening.cancel()
    await peer.verbs()
    peer.send(accept(peer.got("open")[0]))


def old_stream_after(frames):
    async def finish(peer):
        peer.replies["open"] = lambda call: accept(call) + frames(call)
        stream = await peer.open(stream_id="s")
        stream.cancel()

    return finish


@pytest.mark.parametrize(
    "give_up",
    [
        old_stream_cancelled,
        old_open_abandoned,
        old_stream_after(lambda call: chunk(call, 999)),
        old_stream_after(lambda call: chunk(call, 1, type="error", error={"message": "no"})),
        old_stream_after(lambda call: chunk(call, 1, type=5)),
    ],
    ids=["cancelled", "abandoned", "out of the window", "error chunk", "bad frame"],
)
async def test_an_open_waits_for_the_end_of_an_old_stream_with_its_id(give_up):
    async with connected() as peer:
        await give_up(peer)
        peer.replies["open"] = echo
        opening = peer.open("new", stream_id="s")
        assert (await peer.verbs()).count("open") == 1
        [old] = peer.got("open")
        peer.send(chunk(old, 1, "OLD") + chunk(old, 2, "OLD") + end(old, 2))
        assert await read_all(await opening) == (["new"], None)


async def test_chunks_that_an_old_end_overtook_never_land_in_a_new_stream():
    async with connected(limits=Limits(open_timeout=0.2)) as peer:
        await old_stream_after(lambda call: end(call, 1))(peer)
        [old] = peer.got("open")
        peer.replies["open"] = lambda call: chunk(old, 1, "OLD") + echo(call)
        with interrupted("busy"):
            await peer.ask("new", stream_id="s")


async def test_an_id_whose_old_stream_never_ends_is_refused():
    async with connected(limits=Limits(open_timeout=0.2)) as peer:
        await old_stream_cancelled(peer)
        with interrupted("busy", "use a new id"):
            await peer.open(stream_id="s")
        assert await peer.verbs() == ["open", "cancel"]


@pytest.mark.parametrize("first", [echo, refusal, answer], ids=["complete", "refused", "declined"])
async def test_an_id_is_free_when_no_old_stream_runs(first):
    async with connected(open=first) as peer:
        await asyncio.gather(peer.ask(stream_id="s"), return_exceptions=True)
        peer.replies["open"] = echo
        assert await peer.ask("new", stream_id="s") == "new"


async def test_an_open_that_waits_for_an_id_learns_of_a_lost_connection_at_once():
    async with connected() as peer:
        await old_stream_cancelled(peer)
        opening = peer.open(stream_id="s")
        await peer.verbs()
    await turns(5)
    error = opening.exception()
    assert (isinstance(error, StreamError), error.reason) == (True, "disconnected")


async def test_an_end_that_overtakes_the_news_of_another_threads_cancel_frees_the_id():
    async with connected() as peer:
        stream = await peer.open("stall", stream_id="s")
        with ThreadPoolExecutor() as threads:
            threads.submit(stream.cancel)
        peer.connection.received(end(peer.got("open")[0], 0))
        assert await peer.ask("new", stream_id="s") == "new"
