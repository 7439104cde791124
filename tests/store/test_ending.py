"""What happens between a source's end and its readers': `on_end`, and the store's own shutdown."""

import asyncio
import logging

import pytest

import seqlane
from seqlane import Chunk, Limits, ProviderFailedError, StreamError, UnknownReplyError

from ..support import KEY, assert_interrupted, read_all, waiting
from .server import host, needs_redis
from .sources import ANN, USAGE, Live, finished, giving, read, take

pytestmark = pytest.mark.one_loop


class Save:
    """An `on_end` that returns when it is allowed to."""

    def __init__(self):
        self.calls, self.may_return = asyncio.Queue(), asyncio.Event()
        self.was_cancelled = False

    async def __call__(self, reply, error):
        self.calls.put_nowait((reply, error))
        try:
            await self.may_return.wait()
        except asyncio.CancelledError:
            self.was_cancelled = True
            raise


def assert_on_end_failed(error, saying):
    assert (type(error), error.code) == (ProviderFailedError, "on_end_failed")
    assert saying in str(error)
    assert error.public_message == "the request failed"


async def test_on_end_runs_once_before_readers_see_the_end(stores):
    async with stores() as (runner, reader):
        await runner.start(
            "r", giving("a", Chunk("usage", usage=USAGE)), on_end=(save := Save()), **ANN
        )
        reply, error = await save.calls.get()
        assert (reply.text, reply.usage, error) == ("a", USAGE, None)
        async with reader.attach("r", **ANN) as stream:
            await take(stream, 2)
            end, cancel = await waiting(read_all(stream)), await waiting(reader.cancel("r", **ANN))
            assert not await runner.drain(0.05)
            assert (end.done(), cancel.done()) == (False, False)
            save.may_return.set()
            assert (await end, await cancel) == (([], None), False)
        assert await runner.drain()
    assert save.calls.empty()


@pytest.mark.parametrize("raised", [OSError(f"no database at {KEY}"), asyncio.CancelledError()])
async def test_an_on_end_that_raises_fails_the_reply(stores, caplog, raised):
    async def save(reply, error):
        raise raised

    async with stores() as (runner, reader):
        await runner.start("reply-7", giving("a"), on_end=save, **ANN)
        texts, error = await read(reader, "reply-7")
    assert texts == ["a"]
    assert_on_end_failed(error, type(raised).__name__)
    [record] = caplog.records
    assert (record.levelno, "on_end of reply 'reply-7'" in record.message) == (logging.ERROR, True)
    assert KEY not in record.message + str(error)


async def test_a_reply_that_had_failed_keeps_its_own_error(stores, caplog):
    async def save(reply, error):
        raise OSError(f"{error.partial.text} {error.reason}")

    async with stores() as (runner, reader):
        await runner.start("r", giving("a", StreamError("no")), on_end=save, **ANN)
        assert str((await read(reader))[1]) == "no"
    assert "OSError: a provider" in caplog.text


async def test_an_on_end_that_hangs_is_cancelled_after_idle_timeout(few_stores, caplog):
    async with few_stores(limits=Limits(idle_timeout=0.05)) as (runner, reader):
        await runner.start("r", giving("a"), on_end=(save := Save()), **ANN)
        assert_on_end_failed((await read(reader))[1], "idle_timeout=0.05")
    assert save.was_cancelled
    assert "and was cancelled" in caplog.text


async def test_closing_gives_on_end_no_longer_than_shutdown_timeout(few_stores):
    async with few_stores(limits=Limits(shutdown_timeout=0.05)) as (runner, _):
        saves = {"saving": Save(), "running": Save()}
        await runner.start("saving", giving("a"), on_end=saves["saving"], **ANN)
        await runner.start("running", Live("a"), on_end=saves["running"], **ANN)
        await saves["saving"].calls.get()
        saving, running = [await runner.attach(id, **ANN) for id in saves]
        await runner.aclose()
        assert_on_end_failed((await read_all(saving))[1], "shutdown_timeout=0.05")
        await assert_interrupted(running, "disconnected", ["a"])
    assert [save.was_cancelled for save in saves.values()] == [True, True]


@pytest.mark.parametrize("wait", [read, seqlane.ReplyStore.drain, seqlane.ReplyStore.aclose])
async def test_on_end_is_refused_a_wait_for_its_own_end(few_stores, wait):
    async with few_stores() as (runner, reader):
        await runner.start("r", giving("a"), on_end=lambda *_: wait(runner), **ANN)
        assert_on_end_failed((await read(reader))[1], "on_end cannot wait for its own reply's end")
        assert await finished(runner, reader, "b", id="next") == (["b"], None)


async def test_on_end_can_start_a_reply_that_reads_its_own(stores):
    async def copy(reply, error):
        await runner.start("copy", lambda: runner.attach("r", **ANN), **ANN)

    async with stores() as (runner, reader):
        await runner.start("r", giving("a"), on_end=copy, **ANN)
        assert [await read(reader, id) for id in ("r", "copy")] == [(["a"], None)] * 2


@pytest.mark.parametrize("method", ["cancel", "delete"])
async def test_cancel_and_delete_return_once_on_end_has_run(stores, method):
    async with stores() as (runner, other):
        await runner.start("r", Live("a"), conversation="c", on_end=(save := Save()), **ANN)
        stopping = await waiting(getattr(other, method)("r", **ANN))
        assert (await save.calls.get())[1].reason == "cancelled"
        assert await other.running("c", **ANN) == "r"
        assert not stopping.done()
        save.may_return.set()
        await stopping
        assert await other.start("next", giving(), conversation="c", **ANN)


async def test_a_source_can_cancel_its_own_reply(stores):
    async def source():
        yield "a"
        results.append(await runner.cancel("r", **ANN))
        await asyncio.Future()

    results = []
    async with stores() as (runner, reader):
        await runner.start("r", source, **ANN)
        await assert_interrupted(await reader.attach("r", **ANN), "cancelled", ["a"])
    assert results == [True]


async def test_a_delete_inside_on_end_gives_every_reader_one_outcome(stores):
    async def delete(reply, error):
        await asyncio.gather(runner.delete("r", **ANN))  # A task of its own must not wait either.

    async with stores() as (runner, other):
        await runner.start("r", source := Live("a"), on_end=delete, **ANN)
        streams = [await store.attach("r", **ANN) for store in (runner, other)]
        assert [await take(stream, 1) for stream in streams] == [["a"]] * 2
        source.give(None)
        for stream in streams:
            await assert_interrupted(stream, "cancelled")
        for store in (runner, other):
            with pytest.raises(UnknownReplyError):
                await store.attach("r", **ANN)


@pytest.mark.virtual_time
@pytest.mark.parametrize(("seconds_left", "is_complete"), [(0.5, True), (6, False)])
async def test_leaving_the_store_lets_replies_finish_for_shutdown_timeout(
    seconds_left, is_complete
):
    async def source():
        await asyncio.sleep(seconds_left)
        yield "a"

    async with seqlane.ReplyStore() as store:
        await store.start("r", source, **ANN)
        stream = await store.attach("r", **ANN)
    texts, error = await read_all(stream)
    assert (texts, error and error.reason) == (
        (["a"], None) if is_complete else ([], "disconnected")
    )


@pytest.mark.virtual_time
async def test_leaving_the_store_with_an_error_ends_replies_at_once():
    with pytest.raises(KeyError):
        async with seqlane.ReplyStore() as store:
            await store.start("r", Live(), **ANN)
            began = asyncio.get_running_loop().time()
            raise KeyError
    assert asyncio.get_running_loop().time() - began < 1


@needs_redis
async def test_leaving_the_store_leaves_its_last_replies_whole_in_redis(server):
    async with host(server.url) as reader, host(server.url) as runner:
        await runner.start("r", source := Live("a"), **ANN)
        leaving = await waiting(runner.__aexit__(None, None, None))
        source.give("b", None)
        await leaving
        assert await read(reader) == (["a", "b"], None)
