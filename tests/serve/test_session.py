"""A session's requests, errors and drain, under a host that has seqlane's extensions."""

import asyncio

import pytest

from seqlane import Chunk, ChunkError, Limits, ProviderFailedError, StreamInterruptedError

from ..support import KEY
from .hosts import CANCEL, CATALOG, EXTENSIONS, OPEN, OURS, Endless, hosting, opening, yielding

PUBLIC, HIDDEN = {"public": True}, {"public": False}
BUSY = {"code": "overloaded", "status": 529, "retry_after": 1.5}
BUSY_END = {"code": "overloaded", "status": 529, "retryAfter": 1.5}
CUT = {"error": "cut", "interrupted": True}


async def waiting(call):
    yield "a"
    await asyncio.Event().wait()


async def test_the_hello_announces_the_extensions_and_the_frame_limit():
    limits = Limits(max_frame_bytes=5000)
    async with hosting(waiting, limits=limits, input_modalities=["text"]) as host:
        assert host.hello["seqlane"] == {"extensions": EXTENSIONS, "maxFrameBytes": 5000}
        for answer in (host.hello, await host.call(CATALOG)):
            assert answer["providers"][0]["inputModalities"] == ["text"]


async def test_options_and_metadata_reach_the_generator():
    async def reply(call):
        yield repr((call.request.options, call.request.metadata, call.request.tools[0].strict))

    tools = [{"name": "f", "parameters": {}, "strict": True}]
    async with hosting(reply) as host:
        await host.open(request={"options": {"seed": 1}, "metadata": {"a": "b"}, "tools": tools})
        assert (await host.end(), host.text()) == ({}, "({'seed': 1}, {'a': 'b'}, True)")


class Uninitialised(StreamInterruptedError):
    def __init__(self, message):
        pass


def group(*errors):
    return BaseExceptionGroup("group", errors)


@pytest.mark.parametrize(
    ("item", "end"),
    [
        (StreamInterruptedError("cut", **BUSY), CUT | BUSY_END | HIDDEN),
        (ProviderFailedError("no", code=KEY), {"error": "no", "code": "[REDACTED]"} | PUBLIC),
        (
            Chunk("error", error=ChunkError("quota", "no")),
            {"error": "no", "code": "quota"} | PUBLIC,
        ),
        (group(group(StreamInterruptedError("cut", **BUSY))), CUT | BUSY_END | HIDDEN),
        (group(asyncio.CancelledError(), StreamInterruptedError("cut")), CUT | PUBLIC),
        (
            group(StreamInterruptedError("cut"), group(KeyError(1))),
            {"error": "KeyError: 1"} | HIDDEN,
        ),
        (group(asyncio.CancelledError()), {"interrupted": True}),
        (Uninitialised("cut"), CUT),
        (BaseException("odd"), {"error": "BaseException: odd"} | HIDDEN),
    ],
)
@pytest.mark.one_loop
async def test_an_error_reaches_the_host_with_its_class_and_details(item, end):
    async with hosting(yielding(item)) as host:
        await host.open()
        assert await host.end() == end


async def test_details_are_kept_from_a_host_that_lacks_that_extension():
    provider = yielding(StreamInterruptedError("cut", **BUSY))
    async with hosting(provider, announcing=OURS | {"extensions": ["credit"]}) as host:
        await host.open()
        assert await host.end() == CUT


@pytest.mark.parametrize("credit", [None, 0])
async def test_a_task_that_fails_in_a_task_group_gives_its_own_error(credit, capsys):
    async def fail():
        raise StreamInterruptedError("cut")

    async def reply(call):
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(fail())
            yield "a"  # With no credit, the failure finds the generator here.

    async with hosting(reply) as host:
        await host.open(credit=credit)
        assert await host.end() == CUT | PUBLIC
    assert capsys.readouterr().err == ""


async def test_a_request_over_the_frame_limit_fails_alone():
    async with hosting(waiting, limits=Limits(max_frame_bytes=5000)) as host:
        await host.open("before")
        refusal = await host.open(prompt="x" * 5000)
        assert refusal["data"]["reason"] == "frame_too_large"
        assert "max_frame_bytes of 5000" in refusal["message"]
        assert await host.open("after") == {"accepted": True}
        assert await host.call(CANCEL, streamId="before") == {"cancelled": True}


async def test_an_open_past_max_streams_is_refused_as_retryable():
    async with hosting(waiting, limits=Limits(max_streams=1)) as host:
        await host.open()
        refusal = await host.open("second")
        assert refusal["data"] == {"reason": "provider_interrupted", "retryable": True}
        assert "max_streams=1" in refusal["message"]


@pytest.mark.one_loop
async def test_thousands_of_opens_and_cancels_at_once_all_get_their_ends():
    ids = [f"s{n}" for n in range(3000)]
    async with hosting(waiting) as host:
        for stream_id in ids[:1500]:
            host.request(OPEN, opening(stream_id))
        await host.settle()
        for stream_id in ids[1500:]:  # These are cancelled before their first step.
            host.request(OPEN, opening(stream_id))
        for stream_id in ids:
            host.request(CANCEL, {"streamId": stream_id})
        assert [await host.end(each) for each in ids] == [{"interrupted": True}] * 3000
    assert len(host.writes) < 2000


async def test_a_cancel_ends_the_stream_and_frees_its_id_before_the_clean_up():
    cleaned_up, closed = asyncio.Event(), []

    async def reply(call):
        prompt = call.request.messages[0].content
        try:
            yield prompt
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            await cleaned_up.wait()
            yield "too late"
        finally:
            closed.append(prompt)

    async with hosting(reply) as host:
        await host.open(prompt="old")
        host.request(CANCEL, {"streamId": "s"})
        assert await host.open(prompt="new") == {"accepted": True}
        cleaned_up.set()
        await host.settle()
        assert [each.get("chunk", {}).get("text") for each in host.frames()] == ["old", None, "new"]
        assert closed == ["old"]


async def test_a_drain_refuses_opens_and_lets_streams_finish():
    go_on = asyncio.Event()

    async def reply(call):
        await go_on.wait()
        yield "whole"

    async with hosting(reply) as host:
        await host.open()
        host.session.drain()
        assert (await host.open("late"))["data"]["reason"] == "provider_interrupted"
        go_on.set()
        await host.running
        assert (await host.end(), host.text()) == ({}, "whole")


async def test_a_drain_cuts_what_outlasts_the_shutdown_timeout():
    endless = Endless()
    async with hosting(endless, limits=Limits(shutdown_timeout=0.01)) as host:
        await host.open(credit=1)
        host.session.drain()
        await host.running
        assert await host.end() == {"interrupted": True, "error": "the sidecar is shutting down"}
        assert endless.closed == ["s"]


async def test_an_event_fails_the_stream_under_a_host_that_has_not_agreed():
    async with hosting(yielding(Chunk("event")), announcing=OURS | {"extensions": []}) as host:
        await host.open()
        assert await host.end() == {"error": "ValueError: this host does not take event chunks"}
