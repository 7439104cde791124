"""A seeded chaos run through real sidecars. `make soak` runs the long form."""

import asyncio
import collections
import gc
import json
import os
import random
import subprocess

import pytest

from seqlane import Limits, ProviderFailedError, Resolver, Sidecar, StreamError

from ..children.chaos import pieces
from ..support import REF, asking, child, descriptors, has_children

STREAMS = int(os.getenv("SEQLANE_SOAK_STREAMS", 3000))
READERS, SIDECARS = 240, 3
LIMITS = Limits(gap_timeout=0.5, idle_timeout=1.5, shutdown_timeout=1)
FAULTS = {None: 800, "drop": 50, "no end": 10, "fail": 50, "interrupt": 50, "kill": 0.7}
OUTCOMES = {None: "complete", "drop": "gap", "no end": "idle", "fail": "failed"}
OUTCOMES |= {"interrupt": "provider", "kill": "disconnected"}


class Slot:
    """A sidecar that is replaced whenever it has died."""

    def __init__(self):
        self.resolver, self.sidecar, self.lock = Resolver(), None, asyncio.Lock()

    async def provider(self):
        async with self.lock:
            if not (self.sidecar and self.sidecar.alive):
                self.sidecar = await Sidecar("demo", child("chaos"), limits=LIMITS).start()
                if dead := self.resolver.add(self.sidecar):
                    await dead.aclose()
        return self.resolver.resolve(REF)


async def one_stream(slot, seed):
    rng, received, outcome = random.Random(seed), [], "complete"
    [fault] = rng.choices(list(FAULTS), list(FAULTS.values()))
    slow, cancel_at = rng.random() < 0.05, rng.randrange(1, 150)
    provider, sidecar = await slot.provider(), slot.sidecar
    try:
        async with provider.stream(asking(json.dumps([seed, fault]))) as stream:
            async for item in rng.choice([stream, stream.text()]):
                received.append(getattr(item, "text", item))
                if slow:
                    await asyncio.sleep(0.002)
                if len(received) == cancel_at:
                    stream.cancel()
    except StreamError as error:
        outcome = "failed" if isinstance(error, ProviderFailedError) else error.reason
        assert "".join(received) == "".join(pieces(seed)[: error.delivered])

    allowed = {OUTCOMES[fault]}
    allowed |= {"cancelled"} if len(received) == cancel_at else set()
    allowed |= set() if sidecar.alive else {"disconnected"}
    assert outcome in allowed, (seed, fault)
    if outcome in ("complete", "failed", "provider"):
        assert "".join(received) == "".join(pieces(seed))
    return outcome


async def chaos(seeds):
    slots, outcomes = [Slot() for _ in range(SIDECARS)], collections.Counter()

    async def reader(slot):
        for seed in seeds:
            async with asyncio.timeout(30):
                outcome = await one_stream(slot, seed)
            outcomes[outcome] += 1

    await asyncio.gather(*(reader(slots[index % SIDECARS]) for index in range(READERS)))
    for slot in slots:
        assert (slot.sidecar.router.active, slot.sidecar.router.stats.backlog_bytes) == (0, 0)
        await slot.sidecar.aclose()
    return outcomes


def resources():
    gc.collect()
    rss_kib = int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(os.getpid())]))
    return rss_kib / 1024, (descriptors(), len(asyncio.all_tasks()), has_children())


@pytest.mark.hang_seconds(1200)
async def test_every_stream_is_exact_or_an_honest_prefix_and_nothing_leaks():
    await chaos(iter(range(-2000, 0)))  # Brings the allocators to their working size.
    rss_before, before = resources()
    outcomes = await chaos(iter(range(STREAMS)))
    rss_after, after = resources()
    print(f"\n{dict(outcomes)}\nRSS {rss_before:.1f} -> {rss_after:.1f} MiB; {before} -> {after}")
    assert (outcomes.total(), set(outcomes)) == (STREAMS, {*OUTCOMES.values(), "cancelled"})
    assert after == before
    assert rss_after - rss_before < 8
