"""A soak run of flow control, between `serve` sidecars and readers of every pace and kind.

Meanwhile streams are cancelled, the pool is reloaded, and sidecars are killed. Streams have no idle
timeout, so credit that was lost would show as a hang.
"""

import asyncio
import itertools
import os
import random
import signal
import sys

import pytest

from seqlane import Limits, Pool, Sidecar, StreamError

from ..children.flood import plan, text_of
from ..support import CHILDREN, asking, provider_of, read_all
from .harness import LONG_STREAMS, run_streams, run_without_leaks

STREAMS = LONG_STREAMS // 5 or 400
READERS = 60
STREAMS_PER_DISTURBANCE = min(STREAMS // 4, 500)
WINDOWS = [1, 700, 16 << 10, 1 << 20]
# The budget is above the largest chunk and below the largest reply.
BUDGET = 128 << 10
# The weight of each shape of reply, which is its number of chunks and their size.
SHAPES = {(5, 4): 30, (60, 30): 30, (150, 1000): 10, (20, 20_000): 5}
OUTCOMES = {None: "complete", "fail": "provider", "interrupt": "provider"}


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
    [last_act] = rng.choices(list(OUTCOMES), [8, 1, 1])
    try:
        async with provider.stream(asking(plan(count, size, kind, last_act, seed))) as stream:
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
        assert (outcome, text) == (OUTCOMES[last_act], whole), seed
    return outcome


async def kill_in_mid_reply(sidecar, seed):
    """Kills the sidecar once it has begun a reply that is too long ever to finish."""
    async with provider_of(sidecar).stream(asking(plan(10**12, 30, tag=seed))) as stream:
        first = await anext(stream)
        os.kill(sidecar.pid, signal.SIGKILL)
        rest, error = await read_all(stream)
    assert error.reason == "disconnected", seed
    assert "".join([first.text, *rest]) == text_of(1 + len(rest), 30, seed), seed
    return "cut by a kill"


async def chaos(seeds):
    def make():
        limits = Limits(read_ahead_bytes=next(windows), max_stream_bytes=BUDGET, idle_timeout=None)
        return Sidecar("demo", [sys.executable, CHILDREN / "flood.py"], limits=limits)

    async def disturb_and_read(seed):
        turn, place = divmod(seed, STREAMS_PER_DISTURBANCE)
        if place == STREAMS_PER_DISTURBANCE // 2:
            # Disturbances take turns, so that a reload never retires the member that is to die.
            async with disturbing:
                if turn % 2 == 0:
                    busiest = max(pool.sidecars, key=lambda sidecar: sidecar.router.active)
                    return await kill_in_mid_reply(busiest, seed)
                await pool.reload(drain_timeout=600)
        return await one_stream(provider, seed)

    windows, disturbing = itertools.cycle(WINDOWS), asyncio.Lock()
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
    kills = range(STREAMS_PER_DISTURBANCE // 2, STREAMS, 2 * STREAMS_PER_DISTURBANCE)
    assert outcomes.pop("cut by a kill") == len(kills)
    # A kill may also cut the other replies of its sidecar, and those count as `disconnected`.
    assert set(outcomes) - {"disconnected"} == {"complete", "provider", "cancelled", "unread"}
