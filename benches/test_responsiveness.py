"""How long the event loop, and a live reader, have to wait."""

import asyncio
import statistics
import time

import pytest

from . import hosts, reads
from .harness import HAS_MSGSPEC, interleaved, median_ratio, percentile
from .workloads import WORKLOADS, stream_ids

TICK = 0.001
PACED_CHUNKS = 3000


async def loop_lags(reply, read, backlog):
    """By how many milliseconds each short sleep of another task overran."""
    lags = []

    async def tick():
        while True:
            due = time.perf_counter() + TICK
            await asyncio.sleep(TICK)
            lags.append((time.perf_counter() - due) * 1000)

    async with hosts.ours("file", reply.path, 1) as open_streams:
        opened = [await hosts.unread(open_streams, reply)] if backlog else None
        ticker = asyncio.create_task(tick())
        [stream] = opened or await open_streams(stream_ids(1))
        assert [await read(stream)] == reply.chars
        await asyncio.sleep(TICK)  # A ticker that was starved throughout records that now.
        ticker.cancel()
    return lags


async def latencies(host):
    """The p50 and p99 microseconds from the sender's write to the reader."""
    async with host("paced", PACED_CHUNKS) as open_streams:
        [stream] = await open_streams(stream_ids(1))
        samples = [(time.monotonic_ns() - int(chunk.text)) / 1000 async for chunk in stream]
    assert len(samples) == PACED_CHUNKS
    return percentile(samples, 50), percentile(samples, 99)


@pytest.mark.parametrize("backlog", [True, False], ids=["backlog", "flood"])
def test_fairness(benchmark, rendered, report, backlog):
    jobs = {
        (name, read): (loop_lags, rendered(WORKLOADS[name]), read, backlog)
        for name in ("W1", "W4")
        for read in (reads.chunks, reads.batches, reads.text)
    }
    rounds = interleaved(benchmark, jobs).values()
    worst = max(percentile([lag for lags in each for lag in lags], 99) for each in rounds)
    label = "draining a backlog" if backlog else "while the pipe floods"
    report.add(f"p99 loop lag {label}, worst case", f"{worst:.1f} ms", "< 5", worst < 5)


def test_latency(benchmark, report):
    contenders = [hosts.ours, hosts.msgspec] if HAS_MSGSPEC else [hosts.ours]
    results = interleaved(benchmark, {host: (latencies, host) for host in contenders})
    for index, name in enumerate(["p50", "p99"]):
        ours, *theirs = ([pair[index] for pair in each] for each in results.values())
        figure, ratio = f"{statistics.median(ours):.0f} µs", 0
        if theirs:
            ratio = median_ratio(ours, theirs[0])
            figure += f" (msgspec {statistics.median(theirs[0]):.0f}; {ratio:.2f}x)"
        report.add(f"{name} latency at 1,000 chunks/s", figure, "<= 1x", ratio <= 1)
