"""Fairness and latency.

How long the event loop, and a live reader, have to wait.
"""

import asyncio
import time

import pytest

from . import hosts, reads
from .harness import column, contenders, interleaved, scaled
from .workloads import WORKLOADS, stream_ids

TICK_SECONDS = 0.001
TIMED_CHUNKS = scaled(2000)


def percentile(samples, percent):
    return sorted(samples)[len(samples) * percent // 100]


async def loop_lags(reply, read, backlog):
    """By how many milliseconds each short sleep of another task overran."""
    lags = []

    async def tick():
        while True:
            due = time.perf_counter() + TICK_SECONDS
            await asyncio.sleep(TICK_SECONDS)
            lags.append((time.perf_counter() - due) * 1000)

    async with hosts.ours(hosts.replaying(reply)) as open_streams:
        opened = [await hosts.unread(open_streams, reply)] if backlog else None
        ticker = asyncio.create_task(tick())
        await asyncio.sleep(0)
        [stream] = opened or await open_streams(stream_ids(1))
        assert [await read(stream)] == reply.chars
        await asyncio.sleep(TICK_SECONDS)  # A ticker that was starved throughout records that now.
        ticker.cancel()
    return lags


async def latencies(host):
    """The p50 and p99 microseconds from the sender's write to the reader."""
    async with host(hosts.canned("clock", TIMED_CHUNKS)) as open_streams:
        [stream] = await open_streams(stream_ids(1))
        samples = [(time.monotonic_ns() - int(chunk.text)) / 1000 async for chunk in stream]
    assert len(samples) == TIMED_CHUNKS
    return percentile(samples, 50), percentile(samples, 99)


@pytest.mark.parametrize("backlog", [True, False], ids=["backlog", "flood"])
def test_fairness(benchmark, rendered, report, backlog):
    jobs = {
        (name, read): (loop_lags, rendered(WORKLOADS[name]), read, backlog)
        for name in ("24MB-16B", "40MB-256KiB")
        for read in (reads.chunks, reads.batches, reads.text)
    }
    rounds = interleaved(benchmark, jobs, rounds=3).values()
    worst = max(percentile([lag for lags in each for lag in lags], 99) for each in rounds)
    label = "draining a backlog" if backlog else "while the pipe floods"
    report.figure(f"p99 loop lag {label}", worst, "ms", at_most=5)


def test_latency(benchmark, report):
    both = contenders(seqlane=hosts.ours, msgspec=hosts.msgspec_for_text)
    results = interleaved(benchmark, {name: (latencies, host) for name, host in both.items()})
    for index, name in enumerate(["p50", "p99"]):
        report.costs(f"{name} latency at 1,000 chunks/s", column(results, index), "µs", floor=1)
