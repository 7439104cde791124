"""What streams cost the process, and what happens when memory runs out."""

import importlib.util
import json
import os
import sys

import pytest

from ..support import run_python

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

PRELUDE = """
import asyncio, gc, json, os, sys
from seqlane import *

def resident_mb():
    with open("/proc/self/statm") as statm:
        return int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6

def mappings():
    with open("/proc/self/maps") as maps:
        return len(maps.readlines())

def runs_out_of_memory(read, failing):
    import _testcapi

    async def starved():
        _testcapi.set_nomemory(failing, failing + 1)
        try:
            await read
        finally:
            _testcapi.remove_mem_hooks()

    # Stepped by hand, so that the loop itself never meets the failure.
    coroutine = starved()
    try:
        coroutine.send(None)
        _testcapi.remove_mem_hooks()
        coroutine.close()
    except StopIteration:
        pass
    except (MemoryError, SystemError):  # PyO3 panics at some failed allocations.
        return True
    return False

gc.disable()
"""


def measure(main, *arguments):
    """What `main` returns in a process of its own, with no garbage collector."""
    result = run_python(
        f"{PRELUDE}\nasync def main():{main}\nprint(json.dumps(asyncio.run(main())))", *arguments
    )
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@on_linux
def test_collect_keeps_nothing_of_chunks_that_are_not_in_the_reply():
    growth = measure("""
    router = Router()
    stream, before = router.open("s"), resident_mb()
    collecting = asyncio.create_task(stream.collect())
    delta = Chunk("tool_call_args_delta", tool_call=ToolCall("c", "f"), arg_chars=1)
    signed = Chunk("reasoning", signature="s" * 200)
    others = [delta, signed, Chunk("unknown", raw="{}"), Chunk("usage", usage=Usage())]
    for seq in range(1, 300_001):
        router.route_chunk("s", seq, others[seq % 4])
        if seq % 1000 == 0:
            await asyncio.sleep(0)
    return resident_mb() - before
    """)
    assert growth < 8


@on_linux
def test_idle_streams_give_back_the_room_of_their_early_chunks():
    growth = measure("""
    router, chunk, streams = Router(), Chunk("text", "a"), []
    before = resident_mb()
    for _ in range(2000):
        streams.append(stream := router.open())
        for seq in range(256, 0, -1):
            router.route_chunk(stream.id, seq, chunk)
        await anext(stream.text())
    return resident_mb() - before
    """)
    assert growth < 12


@on_linux
def test_cancelling_interleaved_backlogs_leaves_few_mappings():
    growth = measure("""
    router, chunk = Router(), Chunk("text", "a" * 4000)
    streams, before = [router.open() for _ in range(2)], mappings()
    for seq in range(1, 15_001):
        for stream in streams:
            router.route_chunk(stream.id, seq, chunk)
    streams[0].cancel()
    return mappings() - before
    """)
    assert growth < 150


@pytest.mark.skipif(not os.path.exists("/proc/self/clear_refs"), reason="cannot see what is read")
def test_an_eviction_does_not_look_at_every_stream():
    """Linux marks the pages that a process touches. The streams take some 30 MB."""
    evicted, touched_mb = measure("""
    import ctypes, re

    PR_SET_THP_DISABLE = 41  # A huge page has one mark for all of its 2 MB.
    ctypes.CDLL(None).prctl(PR_SET_THP_DISABLE, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    router, large = Router(limits=Limits(max_total_bytes=1000)), Chunk("text", "a" * 2000)
    streams = [router.open() for _ in range(50_000)]
    with open("/proc/self/clear_refs", "w") as marks:
        marks.write("1")
    router.route_chunk(streams[0].id, 1, large)
    with open("/proc/self/smaps") as smaps:
        sizes = re.findall(r"Referenced: +([0-9]+) kB\\sAnonymous: +([0-9]+)", smaps.read())
    return router.stats.evicted, sum(min(map(int, each)) for each in sizes) / 1000
    """)
    assert (evicted, 0 < touched_mb < 8) == (1, True), touched_mb


@pytest.mark.skipif(not importlib.util.find_spec("_testcapi"), reason="cannot fail an allocation")
@pytest.mark.parametrize("view", ["aiter", "Stream.text", "Stream.batches", "None"])
def test_a_read_that_runs_out_of_memory_loses_nothing_or_ends_in_an_error(view):
    """Each allocation of the first read fails in turn. No view stands for `collect()`."""
    outcomes = measure(
        """
    view = eval(sys.argv[1])

    async def outcome(failing):
        router = Router()
        stream = router.open("s")
        extras = {"signature": "signed", "usage": Usage(), "tool_call": ToolCall("call", "tool")}
        for seq in (1, 2, 3):
            router.route_chunk("s", seq, Chunk("text", f"{seq}é" * 300, **extras))
        router.route_end("s", 3)
        read = stream.collect if view is None else view(stream).__anext__
        await asyncio.sleep(0)
        if not runs_out_of_memory(read(), failing):
            return "no failure"
        try:
            items = [await read()] if view is None else [each async for each in view(stream)]
        except StreamError:
            return "error"
        items = [each for item in items for each in (item if type(item) is list else [item])]
        got = "".join(getattr(each, "text", each) for each in items)
        return "whole" if got == "".join(f"{seq}é" * 300 for seq in (1, 2, 3)) else "LOST"

    await outcome(10**6)  # What is set up at first use is not under test.
    return [await outcome(failing) for failing in range(40)]
    """,
        view,
    )
    assert "LOST" not in outcomes
    assert {"error", "whole"} & set(outcomes)


@pytest.mark.skipif(not importlib.util.find_spec("_testcapi"), reason="cannot fail an allocation")
@pytest.mark.parametrize("view", ["aiter", "Stream.text", "Stream.batches", "None"])
def test_a_kept_reply_resumes_before_a_read_that_ran_out_of_memory(view):
    rests = measure(
        """
    view = eval(sys.argv[1])

    async def source():
        for chunk in ("aé" * 300, Chunk("reasoning", "hm"), "bé" * 300):
            yield chunk

    async def rest(failing):
        async with store.attach("r", owner="me") as stream:
            read = stream.collect if view is None else view(stream).__anext__
            await asyncio.sleep(0)
            if runs_out_of_memory(read(), failing):
                resumed = await store.attach("r", owner="me", after=stream.cursor)
                return (await resumed.collect()).text

    async with ReplyStore() as store:
        await store.start("r", source, owner="me")
        await (await store.attach("r", owner="me")).collect()
        await rest(10**6)
        return [await rest(failing) for failing in range(40)]
    """,
        view,
    )
    assert set(rests) - {None} == {"aé" * 300 + "bé" * 300}
