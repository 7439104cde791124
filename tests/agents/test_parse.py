"""How `sse.parse` reads its pieces, and closes them."""

import asyncio
import contextvars
import gc
import weakref

import pytest

from seqlane import Limits, ProviderFailedError, ReplyStore, StreamInterruptedError, sse

from ..support import counting_turns, interrupted
from .support import DONE, END, ERROR, Source, outcome, parsed, text

HI = text("vercel", "hi")


@pytest.mark.parametrize("dialect", ["chat", "responses", "messages"])
async def test_a_models_dialect_is_read_as_an_endpoints_is(dialect):
    from ..http.support import whole

    reply, error = await parsed(dialect, *whole(dialect))
    assert (reply.text, reply.usage.completion_tokens, error) == ("hi", 4, None)
    _, error = await parsed(dialect, 'data: {"error":{"code":"rate_limit_exceeded"}}\n\n')
    assert (error.status, error.retryable) == (429, True)


async def test_pieces_of_either_type_may_be_split_anywhere():
    body = text("vercel", "é中😀") + DONE
    for pieces in (body, [bytes([byte]) for byte in body.encode()], [body[:9].encode(), body[9:]]):
        reply, error = await parsed("vercel", *pieces)
        assert (reply.text, error) == ("é中😀", None)


async def test_bad_arguments_are_refused_at_once():
    with pytest.raises(TypeError, match="pieces must be an async iterable, not list"):
        sse.parse([HI], "vercel")
    with pytest.raises(ValueError, match="one of chat, responses, messages, vercel, ag-ui"):
        sse.parse(Source(), "agui")
    with pytest.raises(TypeError, match="limits"):
        sse.parse(Source(), "vercel", limits=None)


@pytest.mark.parametrize(
    ("piece", "saying"),
    [
        ({"type": "start"}, "a piece must be str or bytes, not dict"),
        (None, "a piece must be str or bytes, not NoneType"),
        ("Hello there\n", "the source's answer is not an event stream: Hello there"),
        ("data: hello\n\n", "not a JSON object: hello"),
        (text("vercel", "x" * 8200), "over eight times Limits.max_frame_bytes"),
    ],
    ids=range(5),
)
async def test_a_bad_piece_fails_the_stream_and_is_named(piece, saying):
    _, error = await parsed("vercel", piece, DONE, limits=Limits(max_frame_bytes=1024))
    assert (type(error), saying in str(error)) == (ProviderFailedError, True), error


async def test_what_the_pieces_raise_counts_as_a_stores_source_would(caplog, monkeypatch):
    monkeypatch.setenv("MODEL_API_KEY", "a-long-and-private-value")
    wrapped, refused = RuntimeError(), RuntimeError()
    wrapped.__cause__, refused.status_code = StreamInterruptedError("cut", retry_after=2), 429
    _, error = await parsed("vercel", HI, wrapped)
    assert (type(error), error.retry_after, error.delivered) == (StreamInterruptedError, 2, 1)
    assert (await parsed("vercel", HI, refused))[1].status == 429
    assert (await parsed("vercel", HI, asyncio.CancelledError()))[1].retryable
    assert caplog.text.count("RuntimeError") == 0

    reply, error = await parsed("vercel", HI, KeyError("a-long-and-private-value"))
    assert (reply.text, type(error), "KeyError" in caplog.text) == ("hi", ProviderFailedError, True)
    assert "private" not in str(error) + caplog.text


async def test_one_task_reads_and_closes_the_pieces_in_a_copy_of_the_context():
    seen, variable, closed = [], contextvars.ContextVar("variable"), asyncio.Event()

    async def pieces():
        try:
            seen.append((asyncio.current_task(), variable.get()))
            variable.set("inner")
            yield ERROR["vercel"]
        finally:
            seen.append((asyncio.current_task(), variable.get()))
            closed.set()

    variable.set("outer")
    await outcome(sse.parse(pieces(), "vercel"))
    await closed.wait()
    assert seen == [(seen[0][0], "outer"), (seen[0][0], "inner")]
    assert variable.get() == "outer"


@pytest.mark.parametrize("leaves", ["before the start", "by cancel", "by dropping it"])
async def test_a_reader_that_leaves_stops_and_closes_the_pieces(leaves):
    source = Source(HI, asyncio.Event())
    stream = sse.parse(source, "vercel")
    if leaves != "before the start":
        await anext(stream)
    if leaves != "by dropping it":
        stream.cancel()
    del stream
    await source.closed.wait()
    assert not source.has_run_out


@pytest.mark.virtual_time
@pytest.mark.parametrize("read_ahead_bytes", [None, 10_000])
async def test_the_pieces_are_read_only_a_little_ahead(read_ahead_bytes):
    piece, given = text("vercel", "x" * 1000), []

    async def pieces():
        for _ in range(2000):
            given.append(len(piece))
            yield piece
        yield DONE

    stream = sse.parse(pieces(), "vercel", limits=Limits(read_ahead_bytes=read_ahead_bytes))
    await asyncio.sleep(1000)  # A reader that is behind does not make the stream idle.
    assert 0 < sum(given) <= (read_ahead_bytes or 256 << 10) + len(piece)
    assert len((await stream.collect()).text) == 2_000_000


@pytest.mark.one_loop  # Later streams with these limits would pause before so large an event.
async def test_an_unread_stream_that_overflows_still_closes_its_pieces():
    source = Source(text("vercel", "x" * 100_000), DONE)
    stream = sse.parse(source, "vercel", limits=Limits(max_stream_bytes=10_000))
    await source.closed.wait()
    assert (await outcome(stream))[1].reason == "overflow"


async def test_pieces_that_never_wait_let_the_loop_turn():
    async def pieces():
        while len(turns) < 10:
            yield ": keepalive\n\n"
        yield DONE

    with counting_turns() as turns:
        assert len((await sse.parse(pieces(), "vercel").collect()).events) == 1


@pytest.mark.virtual_time
async def test_any_piece_holds_off_the_idle_timeout():
    async def pieces():
        for _ in range(5):
            await asyncio.sleep(8)
            yield ": keepalive\n\n"
        yield HI
        await asyncio.sleep(30)
        yield DONE

    reply, error = await outcome(sse.parse(pieces(), "vercel", limits=Limits(idle_timeout=10)))
    assert (reply.text, error.reason) == ("hi", "idle")


async def test_streams_with_equal_limits_are_counted_together():
    def open_stream():
        return sse.parse(Source(asyncio.Event()), "vercel", limits=Limits(max_streams=1))

    async with open_stream():
        with interrupted("busy"):
            open_stream()
    open_stream().cancel()


@pytest.mark.virtual_time
@pytest.mark.parametrize(("seconds", "is_saved"), [(4, True), (6, False)])
@pytest.mark.parametrize("dialect", list(END))
async def test_the_end_waits_a_while_for_work_after_the_last_event(dialect, seconds, is_saved):
    saved = []

    async def pieces():
        yield END[dialect]
        await asyncio.sleep(seconds)
        saved.append(True)

    await sse.parse(pieces(), dialect, limits=Limits(idle_timeout=1)).collect()
    assert bool(saved) == is_saved
    await asyncio.sleep(10)
    assert bool(saved) == is_saved


async def test_that_work_is_done_though_the_reader_leaves_at_the_last_event():
    source = Source(DONE, may_save := asyncio.Event())
    async with sse.parse(source, "vercel") as stream:
        await anext(stream)
    may_save.set()
    await source.closed.wait()
    assert source.has_run_out


async def test_nothing_after_the_last_event_changes_the_reply(caplog):
    reply, error = await parsed("vercel", HI, DONE, HI, ERROR["vercel"], 1, OSError("not saved"))
    assert (reply.text, error, "not saved" in caplog.text) == ("hi", None, True)


@pytest.mark.parametrize("how", ["cancel", "aclose", "error"])
async def test_a_store_waits_for_the_pieces_to_clean_up_before_on_end(how):
    order = []

    async def agent():
        try:
            yield HI + ERROR["vercel"] * (how == "error")
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.01)
            order.append("cleaned up")

    async def on_end(reply, error):
        order.append("on_end")

    async with ReplyStore() as store:
        await store.start("a", lambda: sse.parse(agent(), "vercel"), owner="o", on_end=on_end)
        await anext(await store.attach("a", owner="o"))
        if how != "error":
            await (store.aclose() if how == "aclose" else store.cancel("a", owner="o"))
    assert order == ["cleaned up", "on_end"]


async def test_a_task_that_outlives_the_source_that_started_it_keeps_no_finished_parse():
    readers, workers, is_stored = weakref.WeakSet(), [], asyncio.Event()

    async def agent():
        readers.add(asyncio.current_task())
        yield HI + END["vercel"]

    async def work():
        await is_stored.wait()
        await sse.parse(agent(), "vercel").collect()
        await asyncio.gather(*readers)
        await asyncio.sleep(0)  # The loop lets go of the task in its next turn.
        gc.collect()
        return len(readers)

    async def source():
        workers.append(asyncio.create_task(work()))
        yield "a"

    async with ReplyStore() as store:
        await store.start("a", source, owner="o")
    is_stored.set()
    assert await workers[0] == 0


async def test_a_stores_secrets_are_masked_in_the_log_of_what_the_pieces_raise(caplog):
    source = Source(HI, RuntimeError("bad plain-words"))
    async with ReplyStore(secrets=["plain-words"]) as store:
        await store.start("a", lambda: sse.parse(source, "vercel"), owner="o")
    assert "RuntimeError: bad [REDACTED]" in caplog.text
    assert "plain-words" not in caplog.text
