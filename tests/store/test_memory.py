"""The store of one process: its clock, its budget and its arguments."""

import asyncio
import gc
import sys
import weakref

import pytest

import seqlane
from seqlane import Limits, ReplyStore, UnknownReplyError

from ..support import (
    asking,
    assert_interrupted,
    counting_turns,
    read_all,
    run_python,
    text,
)
from ..virtual import block_loop
from .sources import ANN, Live, finished, giving, read, take


async def is_kept(store, id):
    try:
        await read(store, id)
    except UnknownReplyError:
        return False
    return True


@pytest.mark.virtual_time
async def test_keep_runs_from_the_end_and_cuts_only_a_reader_that_is_idle():
    texts = ["x" * 1000] * 100
    async with ReplyStore(keep=10, limits=Limits(idle_timeout=60)) as store:
        await store.start("r", source := Live(*texts), **ANN)
        await asyncio.sleep(50)
        stalled, slow = [await store.attach("r", **ANN) for _ in range(2)]
        source.give(None)
        await asyncio.sleep(9.9)
        assert await is_kept(store, "r")
        await asyncio.sleep(0.2)
        assert not await is_kept(store, "r")
        assert await finished(store, store, "new") == (["new"], None)
        for _ in range(5):
            await take(slow, 1)
            await asyncio.sleep(45)
        assert await read_all(slow) == (texts[5:], None)
        rest, error = await read_all(stalled)
        assert (len(rest) < 100, error.reason) == (True, "disconnected")


@pytest.mark.virtual_time
async def test_a_stream_is_timed_by_its_own_limits_and_not_the_stores():
    router = seqlane.Router(limits=Limits(idle_timeout=100))

    async def slow_open():
        await asyncio.sleep(50)
        return router.open("s")

    async with ReplyStore(limits=Limits(idle_timeout=10)) as store:
        await store.start("r", lambda: seqlane.Opening(slow_open()), **ANN)
        await asyncio.sleep(140)
        router.route_chunk("s", 1, text("a"))
        await assert_interrupted(await store.attach("r", **ANN), "idle", "a", "idle_timeout=100")


@pytest.mark.virtual_time
async def test_an_early_cancel_lasts_30_seconds():
    async with ReplyStore() as store:
        assert [await store.cancel(id, **ANN) for id in "ab"] == [False, False]
        await asyncio.sleep(29)
        assert not await store.start("a", giving(), **ANN)
        await asyncio.sleep(2)
        assert await store.start("b", giving(), **ANN)


@pytest.mark.virtual_time
async def test_only_the_sources_own_silence_is_idle():
    async with ReplyStore(limits=Limits(idle_timeout=10)) as store:
        await store.start("r", source := Live(), **ANN)
        for _ in range(3):
            await asyncio.sleep(9)
            block_loop(60)
            source.give("a")
        began = asyncio.get_running_loop().time()
        await assert_interrupted(await store.attach("r", **ANN), "idle", "aaa")
        assert 10 <= asyncio.get_running_loop().time() - began < 11


async def test_neither_a_flood_nor_its_reader_holds_up_the_loop():
    texts = ["x" * 100] * 100_000
    async with ReplyStore() as store:
        await store.start("r", giving(*texts), **ANN)
        with counting_turns() as while_copied:
            await store.drain()
        assert len(while_copied) > 3
        async with store.attach("r", **ANN) as stream:
            assert len((await stream.collect()).text) == 10**7
            assert stream.stats.peak_backlog_bytes < 100_000


@pytest.mark.one_loop
async def test_a_sidecars_reply_passes_through_under_flow_control():
    command, limits = [sys.executable, "-m", "seqlane.demo"], Limits(read_ahead_bytes=1)
    async with seqlane.Sidecar("demo", command, limits=limits) as sidecar, ReplyStore() as store:
        provider = seqlane.Resolver([sidecar]).resolve(sidecar.providers[0].ref)
        plain = await (await provider.stream(asking())).collect()
        await store.start("r", lambda: provider.stream(asking()), **ANN)
        assert await (await store.attach("r", **ANN)).collect() == plain


async def test_a_finished_reply_holds_nothing_of_its_source():
    async with ReplyStore() as store:
        router = seqlane.Router()
        await store.start("r", lambda: router.open("s"), on_end=(kept := Saver()), **ANN)
        kept = weakref.ref(kept)
        router.route_chunk("s", 1, text("a"))
        router.route_end("s", 1)
        async with store.attach("r", **ANN) as stream:
            assert await take(stream, 1) == ["a"]
        await store.drain()
        await asyncio.sleep(0)
        gc.collect()
        assert kept() is None


class Saver:
    async def __call__(self, reply, error):
        pass


def test_a_store_serves_one_lifespan_after_another_and_needs_none():
    store = ReplyStore()

    async def lifespan():
        async with store:
            return await finished(store, store, "a")

    assert [asyncio.run(lifespan()) for _ in range(2)] == [(["a"], None)] * 2
    store = ReplyStore()
    assert [asyncio.run(finished(store, store, "a")) for _ in range(2)] == [(["a"], None)] * 2


async def test_another_loop_is_refused():
    async with ReplyStore() as store:
        with pytest.raises(RuntimeError, match="another event loop"):
            await asyncio.to_thread(asyncio.run, store.cancel("r", **ANN))


@pytest.mark.parametrize(
    ("arguments", "kind", "said"),
    [
        ({"id": ""}, ValueError, "id must have from 1 to 256"),
        ({"owner": "x" * 257}, ValueError, "owner must have from 1 to 256"),
        ({"owner": None}, TypeError, "owner"),
        ({"conversation": ""}, seqlane.BadRequestError, "conversation must have from 1 to 256"),
        ({"source": "text"}, TypeError, "source must be a function"),
        ({"on_end": 1}, TypeError, "on_end"),
    ],
)
async def test_bad_arguments_start_nothing(arguments, kind, said):
    async with ReplyStore() as store:
        with pytest.raises(kind, match=said):
            await store.start(**{"id": "r", "source": giving(), **ANN} | arguments)
        assert not await is_kept(store, "r")


@pytest.mark.parametrize("options", [{"keep": 0}, {"keep": None}, {"limits": 1}, {"secrets": "s"}])
def test_bad_options_are_refused(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        ReplyStore(**options)


def test_it_loads_no_redis():
    result = run_python("import sys, seqlane; seqlane.ReplyStore(); print('redis' in sys.modules)")
    assert result.stdout == "False\n"
