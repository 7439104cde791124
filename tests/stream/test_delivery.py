"""Reading, cancelling and dropping streams."""

import asyncio
import contextlib
import dataclasses
import gc
import re
import weakref

import pytest

import seqlane
from seqlane import Chunk, Reply, Router, ToolCall, Usage

from ..support import (
    KEY,
    assert_hides,
    assert_interrupted,
    complete,
    interrupted,
    read_all,
    text,
    until,
    waiting,
)

CALL = ToolCall("call-7", "grep", '{"pattern":"x"}', "thought")
USAGE = Usage(
    prompt_tokens=1,
    completion_tokens=2,
    total_tokens=3,
    cache_hit_tokens=4,
    cache_miss_tokens=5,
    reasoning_tokens=6,
    finish_reason="tool_calls",
)
EVERY_TYPE = [
    Chunk("reasoning", "so ", signature="first"),
    Chunk("reasoning", "then", signature="last"),
    text("Let me "),
    text(""),
    Chunk("tool_call_start", tool_call=ToolCall("call-7", "grep")),
    Chunk("tool_call_args_delta", tool_call=ToolCall("call-7", "grep"), arg_chars=9),
    Chunk("tool_call", tool_call=CALL),
    Chunk("tool_call_start", tool_call=ToolCall("never-finished", "grep")),
    Chunk("unknown", raw='{"type":"image"}'),
    text("look."),
    Chunk("usage", usage=USAGE),
    Chunk("done"),
]
VIEWS = {
    "stream": (lambda stream: stream, text("a")),
    "aiter": (aiter, text("a")),
    "batches": (seqlane.Stream.batches, [text("a")]),
    "text": (seqlane.Stream.text, "a"),
}
each_view = pytest.mark.parametrize(("view", "expected"), VIEWS.values(), ids=VIEWS)


async def test_every_chunk_type_arrives_with_all_its_fields():
    assert [chunk async for chunk in complete(EVERY_TYPE)] == EVERY_TYPE
    assert [batch async for batch in complete(EVERY_TYPE).batches()] == [EVERY_TYPE]


async def test_text_merges_text_and_discards_the_rest():
    stream = complete(EVERY_TYPE)
    assert [piece async for piece in stream.text()] == ["Let me look."]
    assert stream.usage == USAGE
    thoughts = [Chunk("reasoning", "x" * 1000)] * 200
    assert [piece async for piece in complete([*thoughts, text("a")]).text()] == ["a"]


async def test_collect_builds_the_reply_and_the_next_turn():
    reply = await complete(EVERY_TYPE).collect()
    assert reply == Reply.from_chunks(EVERY_TYPE)
    assert (reply.usage, reply.finish_reason) == (USAGE, "tool_calls")
    assert dataclasses.replace(reply.to_message(), layout="") == seqlane.Message(
        "assistant",
        "Let me look.",
        reasoning_content="so then",
        reasoning_signature="last",
        tool_calls=[CALL],
    )


async def test_collect_refuses_to_follow_another_read():
    stream = complete([text("a"), text("b")])
    await anext(stream)
    with pytest.raises(RuntimeError, match="another read"):
        await stream.collect()
    assert await read_all(stream) == (["b"], None)


async def test_a_cancelled_collect_carries_on_and_its_error_holds_the_partial_reply():
    router = Router()
    stream = router.open()
    router.route_chunk(stream.id, 1, text("a"))
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(stream.collect(), 0.01)
    with pytest.raises(RuntimeError, match=r"collect\(\) again"):
        await anext(stream)
    router.route_chunk(stream.id, 2, text("b"))
    router.disconnect()
    for _ in range(2):
        with interrupted("disconnected") as caught:
            await stream.collect()
        assert (caught.value.partial.text, caught.value.delivered) == ("ab", 2)


async def test_batches_are_bounded():
    sizes = [len(batch) async for batch in complete([text("")] * 5000).batches()]
    assert sum(sizes) == 5000
    assert max(sizes) <= 512


@each_view
async def test_a_cancelled_read_loses_nothing(view, expected):
    router = Router()
    stream = router.open()
    reader = view(stream)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(anext(reader), 0.001)
    task = await waiting(anext(reader))
    router.route_chunk(stream.id, 1, text("a"))
    task.cancel()  # After the wake-up, before the task has run.
    await asyncio.wait([task])
    anext(reader)  # Never awaited.
    assert (task.cancelled(), await anext(reader), router.active) == (True, expected, 1)


@each_view
async def test_anext_with_a_default_works_in_tasks_too(view, expected):
    router = Router()
    reader = view(router.open("s"))
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(anext(reader, "over"), 0.001)
    read = await waiting(anext(reader, "over"))
    router.route_chunk("s", 1, text("a"))
    router.route_end("s", 1)
    assert (await read, await anext(reader, "over")) == (expected, "over")


@each_view
async def test_a_second_reader_is_refused_and_the_first_is_unharmed(view, expected):
    router = Router()
    stream = router.open()
    reader = view(stream)
    first = await waiting(anext(reader))
    router.route_chunk(stream.id, 1, text("a"))
    for second in (anext(reader), anext(stream), stream.collect()):
        with pytest.raises(RuntimeError, match="already reading"):
            await second
    assert await first == expected


@each_view
async def test_views_and_waiting_reads_keep_a_stream_alive(view, expected):
    router = Router()
    read = await waiting(anext(view(router.open("s"))))
    gc.collect()
    await asyncio.sleep(0)
    router.route_chunk("s", 1, text("a"))
    assert await read == expected


async def test_cancel_wakes_the_reader_frees_the_backlog_and_is_sent_once():
    cancels = []
    router = Router(on_cancel=cancels.append)
    stream = router.open()
    router.route_chunk(stream.id, 2, text("held"))
    read = await waiting(anext(stream))
    stream.cancel()
    await stream.aclose()
    with interrupted("cancelled") as caught:
        await read
    assert (cancels, router.stats.backlog_bytes, caught.value.retryable) == ([stream.id], 0, False)


async def test_cancel_spoils_a_complete_reply_only_if_some_of_it_was_unread():
    unread, read = complete([text("a")]), complete([text("a")])
    await anext(read)
    for stream in (unread, read):
        stream.cancel()
    await assert_interrupted(unread, "cancelled")
    assert await read_all(read) == ([], None)


async def test_break_does_not_cancel_but_leaving_the_context_does():
    cancels = []
    router = Router(on_cancel=cancels.append)
    async with router.open("s") as stream:
        router.route_chunk("s", 1, text("a"))
        async for _ in stream:
            break
        await asyncio.sleep(0)
        assert cancels == []
    assert cancels == ["s"]


async def test_dropping_a_stream_schedules_its_cancel_and_frees_its_backlog():
    cancelled = asyncio.Event()
    router = Router(on_cancel=lambda stream_id: cancelled.set())
    stream, finished = router.open(), complete([text("unread")], router)
    router.route_chunk(stream.id, 1, text("unread"))
    del stream, finished
    assert not cancelled.is_set()
    await cancelled.wait()
    assert (router.active, router.stats.backlog_bytes) == (0, 0)


async def test_a_generator_that_is_collected_with_its_stream_can_still_clean_up():
    router, cleaned_up = Router(), asyncio.get_running_loop().create_future()

    async def read(cycle):
        stream = router.open()
        try:
            yield
        finally:
            await until(lambda: not router.active)
            stream.cancel()
            cleaned_up.set_result(stream.stats.chunks)

    cycle = []
    cycle.append(read(cycle))
    await anext(cycle[0])
    del cycle
    gc.collect()
    assert await cleaned_up == 0


async def test_a_failed_stream_and_its_readers_frame_are_freed_without_the_collector():
    async def fail():
        stream = Router().open()
        stream.cancel()
        with contextlib.suppress(seqlane.StreamError):
            await anext(stream)
        return weakref.ref(stream)

    gc.disable()
    try:
        assert (await fail())() is None
    finally:
        gc.enable()


async def test_a_cycle_through_a_view_is_collected():
    stream = complete([])
    cycle, reference = [stream.text()], weakref.ref(stream)
    cycle.append(cycle)
    del stream, cycle
    gc.collect()
    assert reference() is None


def test_a_router_outlives_a_loop_and_its_streams():
    async def open_stream():
        return router.open()

    router = Router()
    stream = asyncio.run(open_stream())
    with pytest.raises(RuntimeError, match="different loop"):
        asyncio.run(read_all(stream))
    del stream
    gc.collect()
    assert router.active == 0
    assert asyncio.run(open_stream()).id


async def test_open_read_and_close_may_be_in_three_tasks():
    async def open_stream():
        return await router.open("s").__aenter__()

    router = Router()
    stream = await asyncio.create_task(open_stream())
    router.route_chunk("s", 1, text("a"))
    assert await asyncio.create_task(anext(stream)) == text("a")
    await asyncio.create_task(stream.__aexit__(None, None, None))
    assert router.active == 0


async def test_disconnect_leaves_backlogs_readable_and_complete_streams_complete():
    cancels = []
    router = Router("demo", on_cancel=cancels.append)
    whole, cut = complete([text("a")], router), router.open()
    router.route_chunk(cut.id, 1, text("one"))
    router.route_chunk(cut.id, 2, text("two"))
    router.disconnect(f"reset by peer {KEY}")
    router.disconnect("a later detail")
    assert await read_all(whole) == (["a"], None)
    assert_hides(await assert_interrupted(cut, "disconnected", ["one", "two"], "plugin demo"), KEY)
    with interrupted("disconnected", "reset by peer"):
        router.open()
    assert (cancels, router.connected) == ([], False)


async def test_ids_are_random_and_a_live_duplicate_is_refused():
    router = Router()
    stream = router.open()
    assert re.fullmatch("es_[0-9a-f]{24}", stream.id)
    with pytest.raises(ValueError, match="already open"):
        router.open(stream.id)
    router.route_end(stream.id, 0)
    assert await read_all(stream) == ([], None)


async def test_text_counts_an_empty_text_chunk_however_the_chunks_were_merged():
    router = Router()
    stream = router.open("s")
    router.route_chunk("s", 1, text(""))
    read = await waiting(anext(stream.text()))
    router.route_chunk("s", 2, text("a"))
    router.disconnect()
    assert (await read, (await read_all(stream))[1].delivered) == ("a", 2)
