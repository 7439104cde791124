"""How a reply starts and ends, in either store."""

import asyncio
import contextvars
import time

import pytest

import seqlane
from seqlane import (
    Chunk,
    ChunkError,
    Limits,
    ProviderFailedError,
    StreamError,
    StreamInterruptedError,
    UnknownReplyError,
)

from ..support import (
    KEY,
    assert_hides,
    assert_interrupted,
    complete,
    counting_turns,
    interrupted,
    read_all,
    text,
    turns,
    waiting,
)
from .sources import ANN, USAGE, Live, finished, giving, read, streaming, take

pytestmark = pytest.mark.one_loop


async def test_of_racing_starts_one_calls_its_source_in_its_own_context(stores):
    who, called = contextvars.ContextVar("who"), []

    def source():
        called.append(who.get())
        return giving("a")()

    async def start(store, n):
        who.set(n)
        return await store.start("r", source, **ANN), await read(store)

    async with stores() as both:
        results = await asyncio.gather(*(start(both[n % 2], n) for n in range(20)))
        assert [n for n, (won, _) in enumerate(results) if won] == called
        assert [got for _, got in results] == [(["a"], None)] * 20
        assert not await both[1].start("r", source, **ANN)
        assert len(called) == 1


async def test_a_reply_runs_though_its_starter_is_cancelled(stores):
    async with stores() as (runner, reader):
        (await waiting(runner.start("r", source := Live("a", None), **ANN))).cancel()
        await source.closed.wait()
        assert await read(reader) == (["a"], None)


async def test_every_form_of_source(stores):
    async def stream():
        return complete([text("a")])

    async def opening():
        return seqlane.Opening(stream())

    async def generator():
        return giving("a")()

    async with stores() as (runner, reader):
        forms = [giving("a"), stream, lambda: seqlane.Opening(stream()), opening, generator]
        for n, source in enumerate([*forms, lambda: runner.attach("0", **ANN)]):
            await runner.start(str(n), source, **ANN)
            assert await read(reader, str(n)) == (["a"], None)


async def test_a_live_stream_is_copied_and_a_cancel_reaches_its_sender(stores):
    told = asyncio.Queue()
    router = seqlane.Router(on_cancel=told.put_nowait)
    async with stores() as (runner, reader):
        await runner.start("r", lambda: router.open("s"), **ANN)
        async with reader.attach("r", **ANN) as stream:
            router.route_chunk("s", 1, text("a"))
            assert await take(stream, 1) == ["a"]
            await asyncio.to_thread(router.route_chunk, "s", 2, text("b"))
            assert await take(stream, 1) == ["b"]
            assert await reader.cancel("r", **ANN)
            await assert_interrupted(stream, "cancelled")
        assert await told.get() == "s"


@pytest.mark.parametrize("kind", [StreamInterruptedError, ProviderFailedError, StreamError])
async def test_a_stream_error_keeps_its_class_and_details(stores, kind):
    details = {"reason": "gap", "code": "c", "status": 429, "retry_after": 1.5, "plugin_id": "p"}
    raised = kind(f"slow down, {KEY} and hunter22", **details)
    raised.public_message = "try later"
    async with stores(secrets=["hunter22"]) as (runner, reader):
        await runner.start("r", giving("a", Chunk("usage", usage=USAGE), raised), **ANN)
        async with reader.attach("r", **ANN) as stream:
            with pytest.raises(kind, match="slow down") as caught:
                await stream.collect()
    error = caught.value
    assert (type(error), error.public_message, error.delivered) == (kind, "try later", 2)
    assert {name: getattr(error, name) for name in details} == details
    assert (error.partial.text, stream.usage) == ("a", USAGE)
    assert_hides(error, KEY)
    assert_hides(error, "hunter22")


@pytest.mark.parametrize(
    ("item", "kind", "said", "public"),
    [
        (OSError(f"db at {KEY}"), ProviderFailedError, "OSError: db at", "the request failed"),
        (7, ProviderFailedError, "str or Chunk, not int", "the request failed"),
        (Chunk("error", error=ChunkError("c", "no")), ProviderFailedError, "no", "no"),
        (ExceptionGroup("", [StreamInterruptedError("cut")]), StreamInterruptedError, "cut", "cut"),
        (asyncio.CancelledError(), StreamInterruptedError, "stopped", "the reply was interrupted"),
    ],
)
async def test_whatever_else_goes_wrong_fails_the_reply(stores, caplog, item, kind, said, public):
    async with stores() as (runner, reader):
        texts, error = await finished(runner, reader, "a", item, "b")
    assert (texts, type(error), error.public_message) == (["a"], kind, public)
    assert said in str(error)
    assert KEY not in str(error) + caplog.text
    assert (said in caplog.text) == (public == "the request failed")


async def test_only_a_reply_that_failed_before_any_chunk_starts_again(stores):
    async with stores() as (runner, reader):
        await runner.start("r", lambda: 1 / 0, **ANN)
        async with reader.attach("r", **ANN) as failed:
            assert "ZeroDivisionError" in str((await read_all(failed))[1])
        assert await finished(reader, runner, "a") == (["a"], None)
        with pytest.raises(UnknownReplyError):
            await reader.attach("r", after=failed.cursor, **ANN)

        await finished(runner, reader, id="empty")
        await finished(runner, reader, "a", StreamError("no"), id="late")
        await runner.start("cancelled", Live(), **ANN)
        await reader.cancel("cancelled", **ANN)
        await read(reader, "cancelled")
        for id in ("empty", "late", "cancelled"):
            assert not await reader.start(id, giving("b"), **ANN)


async def test_a_reader_that_saw_an_empty_reply_fail_can_start_it_on_any_host(stores):
    async with stores() as (runner, other):
        await runner.start("r", source := Live(), **ANN)
        streams = [await store.attach("r", **ANN) for store in (runner, other)]
        source.give(ProviderFailedError("no"))
        assert str((await read_all(streams[0]))[1]) == "no"
        assert await finished(other, runner, "a") == (["a"], None)
        assert str((await read_all(streams[1]))[1]) == "no"


class Closing:
    """Chunks with a clean-up of their own, as an SDK's stream has."""

    def __init__(self, close, *items):
        self.aclose = close
        self._source = giving(*items)

    def __aiter__(self):
        return self._source()


@pytest.mark.parametrize(
    "last", ["b", StreamError("no"), Chunk("error", error=ChunkError("c", "no"))]
)
async def test_a_clean_up_that_fails_is_logged_and_changes_no_end(stores, caplog, last):
    async def close():
        raise OSError("cannot close")

    async with stores() as (runner, reader):
        await runner.start("r", lambda: Closing(close, "a", last), **ANN)
        texts, error = await read(reader)
    assert (texts, error and str(error)) == ((["a", "b"], None) if last == "b" else (["a"], "no"))
    [record] = caplog.records
    assert "OSError: cannot close" in record.message


async def test_a_clean_up_that_hangs_holds_up_no_reader_and_ends_with_the_store(few_stores):
    began, ended = asyncio.Event(), asyncio.Event()

    async def close():
        began.set()
        try:
            await asyncio.Future()
        finally:
            ended.set()

    async with few_stores(limits=Limits(shutdown_timeout=0.05)) as (runner, reader):
        await runner.start("r", lambda: Closing(close, "a"), **ANN)
        await began.wait()
        assert not await runner.cancel("r", **ANN)
        assert (await read(reader), ended.is_set()) == ((["a"], None), False)
        await runner.aclose()
        assert ended.is_set()


async def test_a_cancel_stops_the_source_and_the_first_end_wins(stores):
    async with stores() as (runner, reader):
        await runner.start("r", source := Live("a"), **ANN)
        async with reader.attach("r", **ANN) as stream:
            await stream.ready()
            assert [await reader.cancel("r", **ANN) for _ in range(2)] == [True, False]
            await assert_interrupted(stream, "cancelled", ["a"])
        await source.closed.wait()
        assert not await reader.cancel("never", **ANN)


async def test_a_cancel_that_races_the_end_says_who_won(stores):
    async def race(n):
        await runner.start(str(n), source := Live("a"), **ANN)
        cancel = asyncio.create_task(reader.cancel(str(n), **ANN))
        await turns(n)
        source.give(None)
        return await cancel, (await read(reader, str(n)))[1] is not None

    async with stores() as (runner, reader):
        results = [await race(n) for n in range(0, 60, 4)]
    assert [result for result in results if result not in ((True, True), (False, False))] == []


async def test_a_source_that_ignores_its_cancel_adds_nothing(few_stores):
    may_end = asyncio.Event()

    async def stubborn():
        yield "a"
        try:
            await asyncio.Future()
        except asyncio.CancelledError:
            await may_end.wait()
            yield "b"

    async with few_stores() as (runner, reader):
        await runner.start("r", stubborn, **ANN)
        await reader.cancel("r", **ANN)
        await assert_interrupted(await reader.attach("r", **ANN), "cancelled", ["a"])
        may_end.set()
        await turns(5)
        assert (await read(reader))[0] == ["a"]


async def test_delete_cancels_and_erases(stores):
    saved = asyncio.Queue()

    async def save(reply, error):
        saved.put_nowait((reply.text, error.reason))

    async with stores() as (runner, reader):
        await finished(runner, reader, "x", id="done")
        await runner.start("r", source := Live("a"), on_end=save, **ANN)
        async with reader.attach("r", **ANN) as stream:
            await stream.ready()
            for id in ("r", "done", "never"):
                await reader.delete(id, **ANN)
            await assert_interrupted(stream, "cancelled", ["a"])
        assert await saved.get() == ("a", "cancelled")
        await source.closed.wait()
        for id in ("r", "done"):
            for store in (runner, reader):
                with pytest.raises(UnknownReplyError):
                    await store.attach(id, **ANN)
            assert await finished(runner, reader, "new", id=id) == (["new"], None)


async def test_closing_ends_unfinished_replies_for_every_reader(stores):
    saved, tasks = [], asyncio.all_tasks()

    async def save(reply, error):
        await turns(3)
        saved.append(error.reason)

    async with stores() as (runner, reader):
        await runner.start("r", source := Live("a"), on_end=save, **ANN)
        stream = await reader.attach("r", **ANN)
        await runner.aclose()
        assert (saved, source.closed.is_set()) == (["disconnected"], True)
        await assert_interrupted(stream, "disconnected", ["a"], "the store is closed")
        for refused in (runner.start("s", source, **ANN), runner.attach("r", **ANN)):
            with interrupted("disconnected"):
                await refused
    assert asyncio.all_tasks() == tasks


async def test_drain_refuses_starts_and_lets_replies_finish(stores):
    async with stores() as (runner, reader):
        await runner.start("r", source := Live("a"), **ANN)
        draining = await waiting(runner.drain())
        with interrupted("disconnected", "draining"):
            await runner.start("s", source, **ANN)
        source.give("b", None)
        assert await draining
        assert await read(reader) == (["a", "b"], None)


@pytest.mark.parametrize("limit", ["max_stream_bytes", "max_total_bytes"])
@pytest.mark.parametrize("form", [giving, streaming])
async def test_a_reply_that_cannot_grow_ends_with_no_hole(stores, limit, form):
    texts = ["a" * 4000, "b" * 4000, "c" * 4000, "d"]
    async with stores(limits=Limits(**{limit: 10_000})) as (runner, reader):
        await runner.start("r", form(*texts), **ANN)
        await assert_interrupted(await reader.attach("r", **ANN), "overflow", texts[:2], limit)


async def test_max_streams_bounds_the_running_replies_and_no_reader(stores):
    async with stores(limits=Limits(max_streams=1)) as (runner, reader):
        await runner.start("r", source := Live("a"), **ANN)
        with interrupted("busy"):
            await runner.start("s", source, **ANN)
        assert not await runner.start("r", source, **ANN)
        streams = [await reader.attach("r", **ANN) for _ in range(3)]
        source.give(None)
        assert [await read_all(stream) for stream in streams] == [(["a"], None)] * 3
        assert await runner.start("s", giving(), **ANN)


async def test_a_start_that_is_repeated_needs_no_room(stores):
    async with stores(limits=Limits(max_streams=1)) as (runner, reader):
        await finished(runner, reader, "a", id="done")
        await finished(runner, reader, StreamError("no"), id="failed")
        starts = [reader.start("r", Live(), **ANN) for _ in range(3)]
        assert await asyncio.gather(*starts) == [True, False, False]
        assert not await reader.start("done", giving(), **ANN)
        with interrupted("busy"):
            await reader.start("failed", giving(), **ANN)


async def test_a_silent_source_ends_as_idle(stores):
    async with stores(limits=Limits(idle_timeout=0.05)) as (runner, reader):
        await runner.start("r", source := Live("a"), **ANN)
        await assert_interrupted(await reader.attach("r", **ANN), "idle", ["a"])
        await source.closed.wait()


async def test_a_hidden_error_is_logged_under_its_replys_id(stores, caplog):
    hidden = ProviderFailedError("the key is wrong", status=401, stream_id="upstream-1")
    async with stores() as (runner, reader):
        _, error = await finished(runner, reader, hidden, id="reply-7")
    assert seqlane.error_response(error)[0] == 424
    [record] = caplog.records
    assert "reply-7" in record.message
    assert "the key is wrong" in record.message


class SdkError(Exception):
    def __init__(self, status_code=None, cause=None):
        super().__init__("org-1234 is over its quota")
        self.status_code, self.__cause__ = status_code, cause


@pytest.mark.parametrize(
    ("raised", "status", "is_retryable"),
    [
        (SdkError(429), 429, True),
        (SdkError(503), 503, True),
        (SdkError(400), 400, False),
        (SdkError(401), 424, False),
        (SdkError(200), 424, False),
        (SdkError(400, SdkError(cause=StreamInterruptedError("cut", reason="idle"))), 504, True),
    ],
)
async def test_an_sdks_error_counts_by_its_cause_or_its_status(
    few_stores, raised, status, is_retryable
):
    async with few_stores() as (runner, reader):
        _, error = await finished(runner, reader, "a", raised)
    assert (seqlane.error_response(error)[0], error.retryable) == (status, is_retryable)
    assert "org-1234" not in error.public_message


async def test_an_error_that_is_its_own_cause_still_ends_the_reply():
    raised = SdkError()
    raised.__cause__ = SdkError(cause=raised)
    async with seqlane.ReplyStore() as store:
        assert type((await finished(store, store, raised))[1]) is ProviderFailedError


async def test_a_source_that_blocks_gives_up_the_loop_after_each_token(few_stores):
    turns_at_tokens = []

    async def blocking():
        for _ in range(5):
            time.sleep(0.01)
            turns_at_tokens.append(len(turns_so_far))
            yield "a"

    async with few_stores() as (runner, reader):
        with counting_turns() as turns_so_far:
            await runner.start("r", blocking, **ANN)
            assert await read(reader) == (["a"] * 5, None)
    assert len(set(turns_at_tokens)) == 5
