"""`push_provider`: an engine that writes its chunks, and is never made to wait."""

import asyncio
import functools
import sys

import pytest

from seqlane import Chunk, ChunkError, Limits, ProviderFailedError, Sidecar, Usage
from seqlane.serve import Server

from ..support import asking, provider_of, turns, waiting
from .hosts import CANCEL, OURS, GoHost, Host, hosting

pushing = functools.partial(hosting, pushes=True)


def writing(*items):
    """A provider that writes `items` in one go, and raises any that is an exception."""

    async def reply(call, writer):
        for item in items:
            if isinstance(item, BaseException):
                raise item
            writer.write(item)

    return reply


class Engine:
    """A provider that hands its writers to the test, and runs until it is told to return."""

    def __init__(self):
        self.writers, self.cancelled, self.finish = {}, [], asyncio.Event()

    async def __call__(self, call, writer):
        self.writers[call.stream_id] = writer
        try:
            await self.finish.wait()
        except asyncio.CancelledError:
            self.cancelled.append(call.stream_id)
            raise

    async def open(self, host, stream_id="s", **fields):
        await host.open(stream_id, **fields)
        await host.settle()
        return self.writers[stream_id]


@pytest.mark.parametrize("kind", [Host, GoHost])
async def test_what_is_written_arrives_in_order_and_returning_ends_the_reply(kind):
    texts = [f"{number} " for number in range(500)]
    usage = Chunk("usage", usage=Usage(total_tokens=3))
    async with pushing(writing(*texts, usage, "!"), kind) as host:
        await host.open()
        assert (await host.end(), host.text()) == ({}, "".join(texts) + "!")
        assert host.frames()[-3]["chunk"]["usage"]["totalTokens"] == 3


@pytest.mark.parametrize("credit", [None, 0])
@pytest.mark.parametrize(
    ("item", "error"),
    [
        (ProviderFailedError("no"), "no"),
        (KeyError(1), "KeyError: 1"),
        (Chunk("error", error=ChunkError("quota", "no")), "no"),
        (7, "TypeError: a provider yields str or Chunk, not int"),
    ],
)
@pytest.mark.one_loop
async def test_an_error_ends_the_reply_after_what_was_written_before_it(item, error, credit):
    async with pushing(writing("a", "b", item, "never")) as host:
        await host.open(credit=credit)
        await host.settle()
        host.grant(10**6)
        assert ((await host.end())["error"], host.text()) == (error, "ab")


async def test_a_bad_item_costs_the_engine_and_its_other_streams_nothing():
    async with pushing(engine := Engine()) as host:
        bad, good = await engine.open(host, "bad"), await engine.open(host, "good")
        bad.write(None)
        good.write("fine")
        assert "TypeError" in (await host.end("bad"))["error"]
        engine.finish.set()
        assert (await host.end("good"), host.text("good")) == ({}, "fine")
    assert engine.cancelled == ["bad"]


async def test_a_writer_is_paused_without_credit_and_drains_with_it():
    async with pushing(engine := Engine()) as host:
        writer = await engine.open(host, credit=0)
        assert writer.is_paused
        writer.write("a")
        draining = await waiting(writer.drain())
        host.grant(1)
        await host.settle()
        assert (host.text(), writer.is_paused, draining.done()) == ("a", True, False)
        host.grant(10**6)
        await draining
        assert not writer.is_paused


async def test_every_caller_of_drain_is_woken():
    async with pushing(engine := Engine()) as host:
        writer = await engine.open(host, credit=0)
        given_up, *draining = [await waiting(writer.drain()) for _ in range(3)]
        await host.settle()
        given_up.cancel()
        host.grant(10**6)
        assert await asyncio.gather(*draining) == [None, None]


async def test_a_bad_item_behind_the_queue_stops_the_provider_and_loses_nothing_before_it():
    async with pushing(engine := Engine()) as host:
        writer = await engine.open(host, credit=0)
        for item in ("a", None, "never"):
            writer.write(item)
        await host.settle()
        host.grant(10**6)
        assert ("not NoneType" in (await host.end())["error"], host.text()) == (True, "a")
    assert engine.cancelled == ["s"]


async def test_a_draining_session_waits_for_the_queue_of_a_provider_that_has_returned():
    async with pushing(writing("a", "b")) as host:
        await host.open(credit=0)
        host.session.drain()
        await host.settle()
        assert not host.running.done()
        host.grant(10**6)
        await host.running
        assert (await host.end(), host.text()) == ({}, "ab")


async def test_an_end_needs_no_credit_even_after_a_drain_was_given_up():
    async with pushing(engine := Engine()) as host:
        writer = await engine.open(host, credit=0)
        (await waiting(writer.drain())).cancel()
        engine.finish.set()
        assert await host.end() == {}


async def test_a_cancel_stops_the_provider_ends_its_drain_and_makes_writes_do_nothing():
    async with pushing(engine := Engine()) as host:
        writer = await engine.open(host, credit=0)
        writer.write("queued")
        draining = await waiting(writer.drain())
        await host.call(CANCEL, streamId="s")
        await draining
        writer.write("late")
        host.grant(10**6)
        await host.settle()
        assert (await host.end(), host.text()) == ({"interrupted": True}, "")
        assert (engine.cancelled, writer.is_paused) == (["s"], False)


async def test_what_is_written_after_the_provider_has_returned_is_left_out():
    async with pushing(engine := Engine()) as host:
        writer = await engine.open(host, credit=0)
        writer.write("queued")
        engine.finish.set()
        await turns(5)
        writer.write("late")
        host.grant(10**6)
        assert (await host.end(), host.text()) == ({}, "queued")


@pytest.mark.parametrize("limit", ["max_stream_bytes", "max_total_bytes"])
async def test_a_queue_past_a_limit_interrupts_only_its_stream_and_gives_its_room_back(limit):
    async with pushing(engine := Engine(), limits=Limits(**{limit: 10_000})) as host:
        greedy, modest = [await engine.open(host, name, credit=0) for name in ("greedy", "modest")]
        for _ in range(11):
            greedy.write("x" * 1000)
        end = await host.end("greedy")
        assert end["interrupted"] and f"Limits.{limit}=10000" in end["error"]
        modest.write("y" * 9000)
        host.grant(10**6, "modest")
        engine.finish.set()
        assert (await host.end("modest"), host.text("modest")) == ({}, "y" * 9000)
    assert engine.cancelled == ["greedy"]


async def test_a_chunk_that_no_frame_can_hold_fails_its_reply_and_repeats_no_text():
    too_large = Chunk("reasoning", "abcdefgh", signature="s" * OURS["maxFrameBytes"])
    async with pushing(writing(too_large, "never")) as host:
        await host.open()
        assert "does not fit a frame" in (await host.end())["error"]
        assert "abcdefgh".startswith(host.text())


async def test_a_loop_of_write_and_drain_lets_a_cancel_through_and_goes_on_giving_way():
    async def engine(writer):
        while True:
            writer.write("")
            await writer.drain()

    async with pushing(provider := Engine()) as host:
        stepping = asyncio.create_task(engine(await provider.open(host)))
        await host.call(CANCEL, streamId="s")
        await host.settle()
        assert (provider.cancelled, stepping.cancel()) == (["s"], True)


async def test_a_write_from_another_thread_is_refused():
    async with pushing(engine := Engine()) as host:
        writer = await engine.open(host)
        with pytest.raises(RuntimeError, match="call_soon_threadsafe"):
            await asyncio.to_thread(writer.write, "a")


def test_a_generator_is_no_push_provider():
    async def generator(call, writer):
        yield "a"

    with pytest.raises(TypeError, match="no `yield`"):
        Server("p", "1").push_provider("x")(generator)


@pytest.mark.parametrize("drains", [False, True])
async def test_a_large_reply_is_pushed_whole_through_a_real_pipe_to_a_host_with_little_room(drains):
    sidecar = f"""if True:
        import seqlane
        server = seqlane.serve.Server("demo", "1")
        @server.push_provider("fake/x")
        async def reply(call, writer):
            for number in range(20_000):
                writer.write(f"{{number:>499}}\\n")
                if {drains}:
                    await writer.drain()
        server.run()
    """
    limits = Limits(max_stream_bytes=1 << 20)
    async with (
        Sidecar("demo", [sys.executable, "-c", sidecar], limits=limits) as client,
        provider_of(client).stream(asking()) as stream,
    ):
        numbers = [int(chunk.text) async for chunk in stream]
    assert numbers == list(range(20_000))
