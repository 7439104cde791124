"""A soak run of a pool whose `serve` sidecars are killed, stopped, blocked and reloaded."""

import collections
import contextlib
import itertools
import os
import random
import signal
import sys

import pytest

from seqlane import Limits, Message, Pool, Request, Sidecar, StreamError

from ..children.flood import plan, text_of
from ..support import CHILDREN, asking, provider_of
from .harness import LONG_STREAMS, run_streams, run_without_leaks

STREAMS = LONG_STREAMS or 3000
READERS, RETRIES = 100, 3
STREAMS_PER_DISTURBANCE = min(STREAMS // 6, 2000)
LIMITS = Limits(read_ahead_bytes=16 << 10, shutdown_timeout=1)
OUTCOMES = {None: "complete", "fail": "provider", "interrupt": "provider"}


class Chaos:
    """A pool, the disturbances that it suffers in turn, and every attempt at each stream."""

    def __init__(self):
        self.pool = Pool(self.make, size=3, health_timeout=1.5)
        self.attempts = collections.defaultdict(list)
        self.disturbances = itertools.cycle(
            [
                self.kill,
                self.pool.reload,
                self.stop,
                self.kill_all,
                self.block_loop,
                self.pool.reload,
            ]
        )
        self.rng = random.Random(0)

    def make(self):
        argv = [sys.executable, CHILDREN / "flood.py"]
        return Sidecar("demo", argv, limits=LIMITS, on_done=self.record_attempt)

    def record_attempt(self, summary):
        if seed := summary.metadata.get("seed"):
            self.attempts[int(seed)].append(summary)

    def signal_one(self, number):
        if self.pool.sidecars:
            os.kill(self.rng.choice(self.pool.sidecars).pid, number)

    async def kill(self):
        self.signal_one(signal.SIGKILL)

    async def kill_all(self):
        for sidecar in self.pool.sidecars:
            os.kill(sidecar.pid, signal.SIGKILL)

    async def stop(self):
        self.signal_one(signal.SIGSTOP)

    async def block_loop(self):
        with contextlib.suppress(StreamError):
            stream = await provider_of(self.pool).stream(asking(plan(0, then="wedge")))
            await stream.collect()

    async def one_stream(self, seed):
        if seed % STREAMS_PER_DISTURBANCE == STREAMS_PER_DISTURBANCE // 4:
            await next(self.disturbances)()
        rng, received, outcome = random.Random(seed), [], "complete"
        count, size = rng.choice([0, 1, 5, 30]), rng.choice([4, 30, 1000])
        [last_act] = rng.choices(list(OUTCOMES), [96, 2, 2])
        prompt = Message("user", plan(count, size, then=last_act, tag=seed))
        options = rng.choice([{}, {"retries": RETRIES}])
        options |= rng.choice([{}, {"first_chunk_timeout": 1}])
        request = Request([prompt], metadata={"seed": str(seed)})
        try:
            async with provider_of(self.pool).stream(request, **options) as stream:
                async for chunk in stream:
                    received.append(chunk.text)
        except StreamError as error:
            outcome = error.reason
            assert error.delivered == len(received), seed

        assert "".join(received) == text_of(len(received), size, seed), seed
        if outcome == "idle":
            assert "first_chunk_timeout" in options and not received, seed
        elif outcome != "disconnected":
            assert (outcome, len(received)) == (OUTCOMES[last_act], count), seed
        attempts = self.attempts.pop(seed, [])
        assert len(attempts) <= 1 + options.get("retries", 0), seed
        assert not any(each.stats.chunks for each in attempts[:-1]), seed
        return "retried" if outcome == "complete" and len(attempts) > 1 else outcome


async def chaos(seeds):
    run = Chaos()
    async with run.pool:
        outcomes = await run_streams(seeds, READERS, run.one_stream)
    assert not run.attempts
    return outcomes


@pytest.mark.one_loop
@pytest.mark.hang_seconds(1200)
async def test_every_stream_is_exact_or_an_honest_prefix_and_none_is_replayed():
    outcomes = await run_without_leaks(chaos, STREAMS)
    assert set(outcomes) >= {"complete", "retried", "provider", "disconnected"}
    assert outcomes["complete"] > STREAMS // 2
