"""The native read behaves as a coroutine does, and a view as an async generator does."""

import asyncio
import collections.abc
import contextlib
import contextvars
import io
import sys
import threading
import types

import pytest

from seqlane import Chunk, Router, Stream, StreamError, ToolCall, Usage

from ..support import complete, read_all, text, turns, waiting

each_view = pytest.mark.parametrize("view", [aiter, Stream.text, Stream.batches])


@types.coroutine
def delegate(read):
    return (yield from read.__await__())


async def test_a_read_can_be_delegated_to():
    router = Router()
    stream = router.open("s")
    asyncio.get_running_loop().call_soon(router.route_chunk, "s", 1, text("a"))
    assert await delegate(anext(stream)) == text("a")


@each_view
async def test_closing_another_read_does_not_harm_the_one_that_waits(view):
    router = Router()
    reader = view(router.open("s"))
    router.route_chunk("s", 1, text("a"))
    finished, unstarted, refused = anext(reader), anext(reader), anext(reader)
    first = await finished
    task = await waiting(anext(reader))
    with pytest.raises(RuntimeError, match="another task"):
        await refused
    for read in (finished, unstarted, refused):
        read.close()
        with pytest.raises(KeyError):
            read.throw(KeyError())
    router.route_chunk("s", 2, text("a"))
    assert await task == first
    task = await waiting(anext(reader))
    finished.close()
    with pytest.raises(RuntimeError, match="another task"):
        anext(reader).send(None)
    await by_wait_for(task)


@pytest.mark.filterwarnings("ignore:the .* signature of throw:DeprecationWarning")
@pytest.mark.parametrize(
    "arguments",
    [
        (ValueError,),
        (ValueError("m"),),
        (ValueError, "m"),
        (ValueError, ("m", 2)),
        (ValueError, ValueError("m"), None),
        (ValueError("m"), "n"),
        (ValueError, "m", "no traceback"),
        ("no exception",),
    ],
    ids=str,
)
async def test_throw_raises_what_a_coroutine_raises(arguments):
    def thrown(coroutine):
        coroutine.send(None)
        with contextlib.closing(coroutine), pytest.raises((ValueError, TypeError)) as caught:
            coroutine.throw(*arguments)
        return caught.type is ValueError and caught.value.args

    assert thrown(anext(Router().open())) == thrown(asyncio.sleep(0))


async def test_a_read_is_awaited_once_and_starts_with_none():
    read = anext(complete([text("a"), text("b")]))
    assert isinstance(read, collections.abc.Coroutine) and asyncio.iscoroutine(read)
    with pytest.raises(TypeError, match="non-None"):
        read.send(1)
    assert await read == text("a")
    with pytest.raises(RuntimeError, match="already awaited"):
        await read


@each_view
async def test_closing_a_view_ends_it_alone(view):
    stream = complete([text("a")])
    async with contextlib.aclosing(view(stream)) as reader:
        assert isinstance(reader, collections.abc.AsyncIterator)
    assert await anext(reader, "over") == "over"
    await reader.aclose()
    assert await read_all(stream) == (["a"], None)


@pytest.mark.parametrize("view", [aiter, Stream.batches])
@pytest.mark.parametrize(
    "part", [{"usage": Usage()}, {"tool_call": ToolCall("c", "f")}], ids=["usage", "call"]
)
async def test_a_signal_handler_that_raises_during_a_read_loses_no_chunk(view, part):
    def interrupt(frame, event, argument):
        # A signal's handler can run wherever Python code is entered.
        if event == "call":
            raise TimeoutError

    chunks, got = [Chunk("text", each, **part) for each in "abc"], []
    reader = view(complete(chunks))
    await asyncio.sleep(0)
    first = anext(reader)
    try:
        sys.setprofile(interrupt)
        got.append(await first)
    except TimeoutError:
        pass
    finally:
        sys.setprofile(None)
    with contextlib.suppress(StreamError):
        got += [each async for each in reader]
        assert (got if view is aiter else [each for batch in got for each in batch]) == chunks


async def by_wait_for(read):
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(read, 0.001)


async def by_timeout(read):
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0):
            await read
    assert asyncio.current_task().cancelling() == 0


async def by_task_group(read):
    async def fail():
        raise KeyError

    with pytest.raises(ExceptionGroup):
        async with asyncio.TaskGroup() as group:
            task = group.create_task(read)
            group.create_task(fail())
    assert task.cancelled()


async def by_gather(read):
    both = await waiting(asyncio.gather(read, asyncio.sleep(60)))
    both.cancel()
    with pytest.raises(asyncio.CancelledError):
        await both


async def by_python_task(read):
    task = await waiting(asyncio.tasks._PyTask(read))  # noqa: SLF001
    task.cancel("why")
    with pytest.raises(asyncio.CancelledError, match="why"):
        await task


async def by_anyio_scope(read):
    with pytest.importorskip("anyio").move_on_after(0.001) as scope:
        await read
    assert scope.cancelled_caught


async def by_anyio_group(read):
    async with pytest.importorskip("anyio").create_task_group() as group:
        group.start_soon(lambda: read)
        await turns(2)
        group.cancel_scope.cancel()


@pytest.mark.parametrize("debug", [False, True], ids=["plain", "debug"])
@pytest.mark.parametrize(
    "cancel",
    [
        by_wait_for,
        by_timeout,
        by_task_group,
        by_gather,
        by_python_task,
        by_anyio_scope,
        by_anyio_group,
    ],
)
async def test_every_way_to_cancel_a_read_loses_nothing(cancel, debug):
    asyncio.get_running_loop().set_debug(debug)
    router = Router()
    chunks, pieces, whole = streams = [router.open() for _ in range(3)]
    reads = [chunks.__anext__, pieces.text().__anext__, whole.collect]
    for read in reads:
        await cancel(read())
    tasks = [await waiting(read()) for read in reads]
    for stream in streams:
        router.route_chunk(stream.id, 1, text("a"))
        router.route_end(stream.id, 1)
    chunk, piece, reply = await asyncio.gather(*tasks)
    assert chunk.text == piece == reply.text == "a"


async def test_a_shielded_read_outlives_its_waiter():
    router = Router()
    task = asyncio.create_task(anext(router.open("s")))
    await by_timeout(asyncio.shield(task))
    router.route_chunk("s", 1, text("a"))
    assert await task == text("a")


@pytest.mark.parametrize("kind", [asyncio.Task, asyncio.tasks._PyTask])  # noqa: SLF001
async def test_a_woken_reader_is_the_current_task_in_its_own_context(kind):
    async def read(stream):
        name.set(stream.id)
        return [(name.get(), current_task()) async for _ in stream]

    # From 3.14 on, the two kinds of task keep separate records.
    current_task = asyncio.current_task
    if kind is not asyncio.Task:
        current_task = getattr(asyncio.tasks, "_py_current_task", current_task)
    name, router = contextvars.ContextVar("name"), Router()
    tasks = {each: await waiting(kind(read(router.open(each)))) for each in "ab"}
    for each in tasks:
        router.route_chunk(each, 1, text("x"))
        router.route_end(each, 1)
    assert await asyncio.gather(*tasks.values()) == [[each] for each in tasks.items()]


async def test_a_waiting_task_can_be_printed():
    stream = Router().open()
    task = await waiting(anext(stream))
    task.print_stack(file=io.StringIO())
    assert "pending" in repr(task)
    await by_wait_for(task)


@pytest.mark.parametrize("debug", [False, True], ids=["plain", "debug"])
async def test_a_thread_wakes_a_sleeping_loop_for_every_chunk(debug):
    def feed():
        for seq in range(1, 51):
            router.route_chunk("s", seq, text("a"))
            taken.acquire()
        router.route_end("s", 50)

    asyncio.get_running_loop().set_debug(debug)
    router, taken = Router(), threading.Semaphore(0)
    stream, feeding = router.open("s"), asyncio.create_task(asyncio.to_thread(feed))
    assert len([taken.release() async for _ in stream]) == 50
    await feeding


async def test_a_second_task_on_the_same_read_is_refused_and_the_first_is_unharmed():
    async def wait():
        return await read

    router = Router()
    read = anext(router.open("s"))
    first, second = asyncio.create_task(wait()), asyncio.create_task(wait())
    with pytest.raises(RuntimeError, match="awaited already"):
        await second
    router.route_chunk("s", 1, text("a"))
    assert await first == text("a")
