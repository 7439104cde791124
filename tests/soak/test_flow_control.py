"""Readers of every pace and kind on `serve` sidecars, while streams are cancelled, windows are
lifted and sidecars are killed. Nothing has a deadline, so a lost grant would show as a hang."""

import asyncio
import itertools
import os
import random
import signal
import sys

import pytest

from seqlane import Limits, Pool, Sidecar, StreamError

from ..children.flood import plan, text_of
from ..support import CHILDREN, asking, provider_of
from .harness import LONG_STREAMS, run_streams, run_without_leaks

STREAMS = LONG_STREAMS // 5 or 400
READERS = 60
STREAMS_A_DISTURBANCE = min(STREAMS // 4, 500)
WINDOWS = [1, 700, 16 << 10, 1 << 20]
# Above the largest chunk and below the largest reply.
BUDGET = 128 << 10
SHAPES = {(5, 4): 30, (60, 30): 30, (150, 1000): 10, (20, 20_000): 5}
ENDINGS = {None: "complete", "fail": "provider", "interrupt": "provider"}


async def read(stream, rng, received):
    cancel_at, pause = rng.randrange(1, 200), rng.choice([0, 0, 0.0005])
    await asyncio.sleep(rng.choice([0, 0, 0.02]))
    if rng.random() < 0.2:
        try:
            return received.append((await stream.collect()).text)
        except StreamError as error:
            received.append(error.partial.text)
            raise
    async for item in rng.choice([stream, stream.text(), stream.batches()]):
        chunks = item if isinstance(item, list) else [item]
        texts = (
            each if isinstance(each, str) else each.text * (each.type == "text") for each in chunks
        )
        received.append("".join(texts))
        if len(received) == cancel_at:
            stream.cancel()
        if pause:
            await asyncio.sleep(pause)


async def one_stream(provider, seed):
    rng, received, outcome = random.Random(seed), [], "complete"
    [(count, size)] = rng.choices(list(SHAPES), list(SHAPES.values()))
    [kind] = rng.choices(["text", "reasoning", "tool_call_args_delta"], [8, 1, 1])
    [ending] = rng.choices(list(ENDINGS), [8, 1, 1])
    try:
        async with provider.stream(asking(plan(count, size, kind, ending, seed))) as stream:
            if rng.random() < 0.05:
                await asyncio.sleep(rng.random() / 50)
                return "unread"
            await read(stream, rng, received)
    except StreamError as error:
        outcome = error.reason
    text, whole = "".join(received), text_of(count, size, seed) if kind == "text" else ""
    if outcome in ("cancelled", "disconnected"):
        assert whole.startswith(text), seed
    else:
        assert (outcome, text) == (ENDINGS[ending], whole), seed
    return outcome


async def chaos(seeds):
    def make():
        limits = Limits(read_ahead_bytes=next(windows), max_stream_bytes=BUDGET, idle_timeout=None)
        return Sidecar("demo", [sys.executable, CHILDREN / "flood.py"], limits=limits)

    async def disturb_and_read(seed):
        turn, place = divmod(seed, STREAMS_A_DISTURBANCE)
        if place == STREAMS_A_DISTURBANCE // 2 and turn % 2:
            await pool.reload(drain_timeout=600)
        elif place == STREAMS_A_DISTURBANCE // 2 and pool.sidecars:
            busiest = max(pool.sidecars, key=lambda sidecar: sidecar.router.active)
            os.kill(busiest.pid, signal.SIGKILL)
        return await one_stream(provider, seed)

    windows = itertools.cycle(WINDOWS)
    async with Pool(make, size=2, health_timeout=None) as pool:
        provider = provider_of(pool)
        outcomes = await run_streams(seeds, READERS, disturb_and_read)
        for sidecar in pool.sidecars:
            assert (sidecar.router.active, sidecar.router.stats.backlog_bytes) == (0, 0)
    return outcomes


@pytest.mark.one_loop
@pytest.mark.hang_seconds(1200)
async def test_nothing_deadlocks_or_overflows_under_grants_cancels_and_kills():
    outcomes = await run_without_leaks(chaos, STREAMS)
    # Whether a kill cuts any reply depends on how far the sidecar has got.
    assert set(outcomes) - {"disconnected"} == {"complete", "provider", "cancelled", "unread"}
