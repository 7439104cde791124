"""A `first_chunk_timeout` that is shorter than any of the connection's own timeouts."""

import asyncio

import pytest

from seqlane import Limits

from ..support import assert_interrupted, counted, interrupted, turns
from ..virtual import block_loop
from .peer import EXTENSIONS, chunk, connected


@pytest.mark.virtual_time
async def test_a_blocked_loop_does_not_use_up_a_short_first_chunk_timeout():
    async with connected() as peer:
        opening = peer.open("stall", first_chunk_timeout=0.12)
        await peer.verbs()
        block_loop(0.3)
        await turns(2)
        peer.send(chunk(peer.got("open")[0], 1, "in time"))
        assert (await anext(await opening)).text == "in time"


@pytest.mark.virtual_time
async def test_a_short_first_chunk_timeout_is_on_time_and_speeds_no_later_tick_up(monkeypatch):
    loop = asyncio.get_running_loop()
    async with connected(EXTENSIONS, Limits(idle_timeout=2)) as peer:
        stream, began = await peer.open("stall"), loop.time()
        with interrupted("idle"):
            await peer.open("stall", first_chunk_timeout=0.02)
        assert loop.time() - began == pytest.approx(0.02, abs=0.001)
        timers = counted(monkeypatch, loop.clock, "select")
        await assert_interrupted(stream, "idle")
        assert len(timers) < 20
