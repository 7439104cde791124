"""`Stream.ready`, a read that takes nothing."""

import asyncio

import pytest

from seqlane import Chunk, ProviderFailedError, Router

from ..support import (
    assert_interrupted,
    chunk_frame,
    complete,
    interrupted,
    read_all,
    text,
    turns,
    waiting,
)


async def test_ready_waits_for_a_released_chunk_of_any_type_and_takes_nothing():
    router = Router()
    stream = router.open("s")
    ready = await waiting(stream.ready())
    router.route_chunk("s", 2, text("early"))
    await turns(3)
    assert not ready.done()
    router.route_chunk("s", 1, Chunk("reasoning", "hm"))
    await ready
    router.route_end("s", 2)
    await stream.ready()
    reply = await stream.collect()
    assert (reply.reasoning, reply.text) == ("hm", "early")


async def test_an_empty_reply_is_ready_and_so_is_one_that_has_been_read():
    await complete([]).ready()
    stream = complete([text("a")])
    assert await read_all(stream) == (["a"], None)
    await stream.ready()


async def test_ready_raises_a_failure_before_any_chunk_and_so_does_the_next_read():
    router = Router()
    stream = router.open("s")
    ready = await waiting(stream.ready())
    router.route_end("s", 0, error="no")
    for read in (ready, anext(stream)):
        with pytest.raises(ProviderFailedError, match="no"):
            await read


async def test_an_error_chunk_is_not_a_first_chunk():
    router = Router()
    stream = router.open("s")
    router.feed(chunk_frame("s", 1, type="error", error={"code": "quota", "message": "no"}))
    with pytest.raises(ProviderFailedError) as caught:
        await stream.ready()
    assert caught.value.code == "quota"


async def test_a_failure_after_a_chunk_is_left_to_the_reader():
    router = Router()
    stream = router.open("s")
    router.route_chunk("s", 1, text("a"))
    router.disconnect()
    await stream.ready()
    await assert_interrupted(stream, "disconnected", ["a"])


async def test_ready_can_time_out_and_be_woken_by_a_cancel():
    stream = Router().open()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(stream.ready(), 0.001)
    ready = await waiting(stream.ready())
    stream.cancel()
    with interrupted("cancelled"):
        await ready
