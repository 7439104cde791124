"""Many streams at once, and hosts with their own transport."""

import asyncio
import random
import statistics
import time

import pytest

import seqlane

from . import hosts, reads, sender
from .baselines.queue_router import QueueRouter
from .harness import interleaved, median_ratio
from .workloads import stream_ids

STREAMS = 10_000
CHUNKS_EACH = 20
ROUTED_CHUNKS = 256_000
BURST = 128


async def many_streams():
    """Opens a second, and microseconds of host CPU a chunk when each chunk wakes its reader."""
    async with hosts.ours("rounds", STREAMS, CHUNKS_EACH) as open_streams:
        began = time.perf_counter()
        streams = await open_streams(stream_ids(STREAMS))
        opening, cpu = time.perf_counter() - began, time.process_time()
        early = sum(stream.stats.chunks for stream in streams)
        chars = await asyncio.gather(*map(reads.chunks, streams))
        cpu = time.process_time() - cpu
    assert chars == [16 * CHUNKS_EACH] * STREAMS
    return STREAMS / opening, cpu / (STREAMS * CHUNKS_EACH - early) * 1e6


async def one_frame_reads(bystanders):
    """Seconds for reads that each touch one stream, while others are open."""
    router = seqlane.Router()
    stream, *_others = [router.open() for _ in range(1 + bystanders)]
    frames = [sender.chunk(stream.id.encode(), seq, b"word") for seq in range(1, 200_001)]
    began = time.perf_counter()
    for frame in frames:
        router.feed(frame)
        await anext(stream)
    return time.perf_counter() - began


async def routed_chunks_a_second(make_router, shuffled):
    router, rng, [stream_id] = make_router(), random.Random(3), stream_ids(1)
    word = "word {:>11}".format
    bursts = []
    for start in range(0, ROUTED_CHUNKS, BURST):
        indexes = range(start, start + BURST)
        # Made in the order of arrival, as a transport would make them.
        arrivals = rng.sample(indexes, BURST) if shuffled else indexes
        bursts.append([(index + 1, seqlane.Chunk("text", word(index))) for index in arrivals])
    reader = asyncio.create_task(reads.keep(router.open(stream_id)))
    began = time.perf_counter()
    for burst in bursts:
        for seq, chunk in burst:
            router.route_chunk(stream_id, seq, chunk)
        await asyncio.sleep(0)
    router.route_end(stream_id, ROUTED_CHUNKS)
    received = await reader
    seconds = time.perf_counter() - began
    assert received == list(map(word, range(ROUTED_CHUNKS)))
    return ROUTED_CHUNKS / seconds


def test_ten_thousand_streams(benchmark, report):
    jobs = {"many": (many_streams,), 0: (one_frame_reads, 0), STREAMS: (one_frame_reads, STREAMS)}
    results = interleaved(benchmark, jobs)
    opens, cpu = map(statistics.median, zip(*results["many"], strict=True))
    report.add("opens a second, 10,000 streams", f"{opens:,.0f}")
    report.add("CPU a chunk, 10,000 streams", f"{cpu:.1f} µs")
    ratio = median_ratio(results[STREAMS], results[0])
    report.add("cost of a read, 10,000 streams open over 1", f"{ratio:.2f}x", "~ 1", ratio < 1.3)


@pytest.mark.parametrize("order", ["in order", "shuffled"])
def test_route_chunk(benchmark, report, order):
    routers = (seqlane.Router, QueueRouter)
    jobs = {router: (routed_chunks_a_second, router, order == "shuffled") for router in routers}
    ours, theirs = interleaved(benchmark, jobs).values()
    ratio = median_ratio(ours, theirs)
    figure = f"{statistics.median(ours) / 1e6:.1f} M/s ({ratio:.1f}x a dict and queue)"
    report.add(f"route_chunk to reader, {order}", figure, ">= 2x", ratio >= 2)
