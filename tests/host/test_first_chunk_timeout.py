"""A `first_chunk_timeout` that is shorter than any of the connection's own timeouts."""

import time

import pytest

from seqlane import Limits
from seqlane._streams.alarm import Alarm

from ..support import (
    asking,
    assert_interrupted,
    chunk_frame,
    counted,
    interrupted,
    provider_of,
    puppet,
    turns,
    waiting,
)


@pytest.mark.one_loop
async def test_a_blocked_loop_does_not_use_up_a_short_first_chunk_timeout():
    async with puppet() as sidecar:
        stream_of = provider_of(sidecar).stream
        opening = await waiting(stream_of(asking("stall"), stream_id="s", first_chunk_timeout=0.12))
        time.sleep(0.3)
        await turns(2)
        sidecar.router.feed(chunk_frame("s", 1, "in time"))
        assert (await anext(await opening)).text == "in time"


@pytest.mark.one_loop
async def test_a_short_first_chunk_timeout_does_not_speed_up_the_ticks_for_good(monkeypatch):
    async with puppet(limits=Limits(idle_timeout=1)) as sidecar:
        provider = provider_of(sidecar)
        with interrupted("idle"):
            await provider.stream(asking("stall"), first_chunk_timeout=0.02)
        ticks = counted(monkeypatch, Alarm, "_ring")
        await assert_interrupted(await provider.stream(asking("stall")), "idle")
    assert len(ticks) < 15
