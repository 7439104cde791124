"""`Router`, for a host with its own transport."""

import asyncio
import random
import time

import pytest

import seqlane

from . import reads
from .baselines.queue_router import QueueRouter
from .harness import interleaved, scaled
from .report import median_ratio
from .sidecars import frames
from .workloads import stream_ids

FED_FRAMES = scaled(100_000)
ROUTED_CHUNKS = scaled(256_000)
BURST = 128


async def one_frame_reads(other_streams):
    """Seconds for reads that each touch one stream, while others are open."""
    router = seqlane.Router()
    stream, *_others = [router.open() for _ in range(1 + other_streams)]
    lines = [frames.text(stream.id.encode(), seq + 1, "word") for seq in range(FED_FRAMES)]
    began = time.perf_counter()
    for line in lines:
        router.feed(line)
        await anext(stream)
    return time.perf_counter() - began


async def millions_routed_a_second(make_router, shuffled):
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
    return ROUTED_CHUNKS / 1e6 / seconds


def test_other_streams_cost_nothing(benchmark, report):
    jobs = {others: (one_frame_reads, others) for others in (scaled(10_000), 0)}
    ratio = median_ratio(*interleaved(benchmark, jobs).values())
    report.figure("Cost of a read with 10,000 streams open over 1", ratio, "times", at_most=1.3)


@pytest.mark.parametrize("order", ["ordered", "shuffled"])
def test_route_chunk(benchmark, report, order):
    routers = {"seqlane": seqlane.Router, "a dict and a queue": QueueRouter}
    jobs = {
        name: (millions_routed_a_second, router, order == "shuffled")
        for name, router in routers.items()
    }
    case = f"`route_chunk` to the reader, {order}"
    report.speeds(case, interleaved(benchmark, jobs), "million/s", floor=2)
