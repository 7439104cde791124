"""A generator is resumed directly, and must behave just as it would under `async for`."""

import asyncio
import contextvars

import pytest

from .hosts import CANCEL, hosting

mark = contextvars.ContextVar("mark")


async def timing_out(call):
    """Catches what is thrown into its `await`, and then awaits and yields again."""
    for text in "ab":
        try:
            async with asyncio.timeout(0):
                await asyncio.Event().wait()
        except TimeoutError:
            await asyncio.sleep(0)
            yield text


async def interrupted_twice_before_a_yield(call):
    for _ in range(2):
        try:
            async with asyncio.timeout(0):
                await asyncio.Event().wait()
        except TimeoutError:
            continue
    yield "a"


async def ending_when_thrown_into(call):
    yield "a"
    failing = asyncio.get_running_loop().create_future()
    asyncio.get_running_loop().call_soon(failing.set_exception, KeyError())
    try:
        await failing
    except KeyError:
        return


async def yielding_when_thrown_into(call):
    asyncio.current_task().cancel()
    try:
        await asyncio.sleep(0)
    except asyncio.CancelledError:
        asyncio.current_task().uncancel()
        yield "a"
    yield "b"


async def nesting(call):
    mark.set("c")
    async for text in timing_out(call):
        yield text + mark.get()


@pytest.mark.parametrize(
    "generator",
    [
        timing_out,
        interrupted_twice_before_a_yield,
        ending_when_thrown_into,
        yielding_when_thrown_into,
        nesting,
    ],
)
async def test_a_host_gets_what_async_for_gets(generator):
    async with hosting(generator) as host:
        await host.open()
        expected = "".join([text async for text in generator(None)])
        assert (await host.end(), host.text()) == ({}, expected)


async def test_a_stray_stop_is_a_failure_and_no_clean_end():
    async def reply(call):
        yield "a"
        raise StopAsyncIteration

    async with hosting(reply) as host:
        await host.open()
        assert "RuntimeError" in (await host.end())["error"]


async def test_a_cancelled_generator_may_await_while_it_cleans_up():
    cleaned = asyncio.Event()

    async def reply(call):
        try:
            yield "a"
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0)
            cleaned.set()

    async with hosting(reply) as host:
        await host.open()
        await host.settle()
        await host.call(CANCEL, streamId="s")
        await cleaned.wait()
        assert await host.end() == {"interrupted": True}
