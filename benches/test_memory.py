"""Memory.

Growth of the resident set while streaming, with a backlog, after a burst, and when idle.
"""

import dataclasses
import statistics
import sys
import time

import pytest

from . import hosts, reads
from .harness import all_started, column, interleaved, once, scaled
from .memory import MB, Growth
from .report import median_ratio
from .workloads import WORKLOADS, stream_ids

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

ROUNDS = 3


async def keeping_up(reply):
    async with hosts.ours(hosts.replaying(reply)) as open_streams:
        growth, began = Growth(), time.perf_counter()
        [stream] = await open_streams(stream_ids(1))
        assert [await reads.chunks(stream)] == reply.chars
        return growth.peak() / MB, time.perf_counter() - began


async def bursts(reply):
    """The cost of an unread reply, and what is left after three have been read.

    Each has a sidecar of its own, since a connection never uses a recording's stream id twice.
    """
    async with all_started({n: hosts.ours(hosts.replaying(reply)) for n in range(3)}) as started:
        growth = Growth()
        for open_streams in started.values():
            stream = await hosts.unread(open_streams, reply)
            assert [await reads.chunks(stream)] == reply.chars
        return growth.peak() / MB, growth.now() / MB


async def idle_streams(count):
    async with hosts.ours(hosts.canned("silent")) as open_streams:
        ids, growth, streams = stream_ids(count), Growth(), []
        for start in range(0, count, 100):
            streams += await open_streams(ids[start : start + 100])
        return growth.now() / len(streams)


def test_flat_memory_and_linear_time(benchmark, rendered, report):
    workloads = {
        f"{size} MB": dataclasses.replace(WORKLOADS["W2"], size=size * MB) for size in (40, 400)
    }
    workloads["W1"] = WORKLOADS["W1"]
    jobs = {name: (keeping_up, rendered(workload)) for name, workload in workloads.items()}
    results = interleaved(benchmark, jobs, ROUNDS)
    for name, peaks in column(results, 0).items():
        report.figure(f"Peak, {name} read as it comes", max(peaks), "MB", at_most=16)
    seconds = column(results, 1)
    ratio = median_ratio(seconds["400 MB"], seconds["40 MB"])
    report.figure("Time for 400 MB over time for 40 MB", ratio, "times", at_most=12)


def test_backlog(benchmark, rendered, report):
    peak, left = once(benchmark, bursts, rendered(WORKLOADS["W1"]))
    report.figure("Peak, W1 unread", peak, "MB", at_most=48)
    report.figure("Share of it left after three such replies", 100 * left / peak, "%", at_most=25)


def test_idle_streams(benchmark, report):
    [sizes] = interleaved(benchmark, {"idle": (idle_streams, scaled(10_000))}, ROUNDS).values()
    report.figure("An idle stream, of 10,000", statistics.median(sizes), "B", at_most=2048)
