"""A soak run of sidecars that shuffle, repeat, drop and die, under a host that often cancels."""

import asyncio
import json
import random

import pytest

from seqlane import Limits, Message, ProviderFailedError, Request, Resolver, Sidecar, StreamError

from ..children.chaos import pieces
from ..support import REF, child
from .harness import LONG_STREAMS, run_streams, run_without_leaks

STREAMS = LONG_STREAMS or 2500
READERS, SIDECARS = 240, 3
LIMITS = Limits(gap_timeout=0.5, idle_timeout=1.5, shutdown_timeout=1)
# The weight of each fault that a sidecar is told to commit.
FAULTS = {None: 800, "drop": 50, "no end": 10, "fail": 50, "interrupt": 50}
STREAMS_PER_KILL = 1400
OUTCOMES = {None: "complete", "drop": "gap", "no end": "idle", "fail": "failed"}
OUTCOMES |= {"interrupt": "provider", "kill": "disconnected"}
PADDING = [Message("user", "x" * 1_000_000)]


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


def planned(seed, fault, padding=()):
    return Request([Message("user", json.dumps([seed, fault])), *padding])


async def read(slot, seed, rng, *, stream_id=None, padding=(), cancel_within=150):
    received, outcome = [], "complete"
    # A missing chunk may yet come, so its stream's id would be refused from then on.
    faults = FAULTS | {"drop": 0} if stream_id else FAULTS
    [fault] = rng.choices(list(faults), list(faults.values()))
    if seed % STREAMS_PER_KILL == STREAMS_PER_KILL // 2:
        fault = "kill"
    slow, cancel_at = rng.random() < 0.05, rng.randrange(1, cancel_within)
    by_text = rng.random() < 0.5
    provider, sidecar = await slot.provider(), slot.sidecar
    try:
        async with provider.stream(planned(seed, fault, padding), stream_id=stream_id) as stream:
            async for item in stream.text() if by_text else stream:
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


async def send_a_large_request(slot, seed, rng):
    await read(slot, seed, rng, padding=PADDING)
    return "large"


async def reuse_an_id(slot, seed, rng):
    for turn in range(3):
        await read(slot, seed + turn, rng, stream_id=f"reused{seed}", cancel_within=4)
    return "reused"


async def abandon_an_open(slot, seed, rng):
    await cancel_opens(slot, [planned(seed, rng.choice([None, "no answer"]))], rng.random() / 100)
    return "abandoned"


async def cancel_many(slot, seed, rng):
    await cancel_opens(slot, [planned(seed, "no end")] * 200, rng.random() / 5)
    return "mass cancel"


async def cancel_opens(slot, requests, seconds):
    """Opens each request, and cancels it after `seconds`, be it queued, sent or accepted."""

    async def hold(request):
        async with provider.stream(request):
            await asyncio.Event().wait()

    provider = await slot.provider()
    tasks = [asyncio.create_task(hold(request)) for request in requests]
    await asyncio.sleep(seconds)
    for task in tasks:
        task.cancel()
    for error in await asyncio.gather(*tasks, return_exceptions=True):
        assert isinstance(error, asyncio.CancelledError) or error.reason == "disconnected"


ACTS = {read: 930, reuse_an_id: 30, abandon_an_open: 30, send_a_large_request: 4, cancel_many: 1}


async def chaos(seeds):
    async def one_stream(seed):
        rng = random.Random(f"host {seed}")
        [act] = rng.choices(list(ACTS), list(ACTS.values()))
        return await act(rng.choice(slots), seed, rng)

    slots = [Slot() for _ in range(SIDECARS)]
    outcomes = await run_streams(seeds, READERS, one_stream)
    for slot in slots:
        assert (slot.sidecar.router.active, slot.sidecar.router.stats.backlog_bytes) == (0, 0)
        await slot.sidecar.aclose()
    return outcomes


@pytest.mark.hang_seconds(1200)
async def test_every_stream_is_exact_or_an_honest_prefix_and_nothing_leaks():
    outcomes = await run_without_leaks(chaos, STREAMS)
    acts = {"cancelled", "large", "reused", "abandoned", "mass cancel"}
    assert set(outcomes) == {*OUTCOMES.values(), *acts}
