"""A kept reply whose source is an endpoint's stream."""

import asyncio

import pytest

from ..http.support import ASK, DONE, HI, ROLE, connected, finish, whole
from ..support import read_all, waiting
from .sources import ANN, take
from .test_ending import Save

pytestmark = pytest.mark.one_loop


@pytest.mark.parametrize("dialect", ["chat", "responses", "messages"])
async def test_readers_and_on_end_get_the_models_text_and_usage(stores, dialect):
    async with stores() as (runner, reader), connected(dialect) as (server, endpoint):
        (save := Save()).may_return.set()
        await runner.start("r", lambda: endpoint.stream(ASK), on_end=save, **ANN)
        await runner.start("copy", lambda: runner.attach("r", **ANN), **ANN)
        early = await reader.attach("r", **ANN)
        (await server.request()).answer(*whole(dialect))
        saved, _ = await save.calls.get()
        assert (saved.text, saved.usage.completion_tokens, len(saved.events)) == (
            "hi",
            4,
            len(whole(dialect)),
        )
        assert (await early.collect(), early.dialect, early.usage) == (saved, dialect, saved.usage)
        for id in ("r", "copy"):
            assert await (await reader.attach(id, **ANN)).collect() == saved
        assert [text async for text in (await reader.attach("r", **ANN)).text()] == ["hi"]


async def test_a_finish_reason_is_kept_though_no_counts_came(stores):
    async with stores() as (runner, reader), connected() as (server, endpoint):
        (save := Save()).may_return.set()
        await runner.start("r", lambda: endpoint.stream(ASK), on_end=save, **ANN)
        (await server.request()).answer(ROLE, HI, finish("length"), DONE)
        async with reader.attach("r", **ANN) as stream:
            for reply in (await stream.collect(), (await save.calls.get())[0]):
                assert (reply.finish_reason, reply.usage, stream.usage) == ("length", None, None)


async def test_on_end_gets_the_text_of_a_reply_that_was_cut(few_stores):
    async with few_stores() as (runner, _), connected() as (server, endpoint):
        (save := Save()).may_return.set()
        await runner.start("r", lambda: endpoint.stream(ASK), on_end=save, **ANN)
        (await server.request()).break_off(ROLE, HI)
        reply, error = await save.calls.get()
        assert (reply.text, error.partial, error.retryable) == ("hi", reply, True)


@pytest.mark.parametrize("is_saved", [True, False])
async def test_the_last_event_is_held_until_on_end_has_succeeded(stores, is_saved):
    async def save(reply, error):
        await held(reply, error)
        assert is_saved

    held = Save()
    async with stores() as (runner, other), connected() as (server, endpoint):
        await runner.start("r", lambda: endpoint.stream(ASK), on_end=save, **ANN)
        (await server.request()).answer(ROLE, HI, finish(), DONE)
        assert (await held.calls.get())[0].events[-1].text == "[DONE]"
        streams = [await store.attach("r", **ANN) for store in (runner, other)]
        for stream in streams:
            await take(stream, 3)
        nexts = [await waiting(read_all(stream)) for stream in streams]
        assert not await runner.drain(0.05)
        assert [stream.stats.chunks for stream in streams] == [3, 3]
        held.may_return.set()
        for texts, error in await asyncio.gather(*nexts):
            assert (texts, error and error.code) == (
                (["[DONE]"], None) if is_saved else ([], "on_end_failed")
            )
