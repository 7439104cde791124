"""Resident memory while streaming, with a backlog, when idle, and after a burst."""

import dataclasses
import gc
import statistics
import sys
import time
from pathlib import Path

import pytest

from . import hosts, reads
from .harness import interleaved, median_ratio
from .workloads import MB, WORKLOADS, stream_ids

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def resident(field="VmRSS"):
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) * 1024


def reset_peak():
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")
    return resident()


async def keeping_up(reply):
    async with hosts.ours("file", reply.path, 1) as open_streams:
        before, began = reset_peak(), time.perf_counter()
        [stream] = await open_streams(stream_ids(1))
        assert [await reads.chunks(stream)] == reply.chars
        return (resident("VmHWM") - before) / MB, time.perf_counter() - began


async def bursts(reply):
    """The cost of an unread reply, and what is left after three have been read."""
    async with hosts.ours("file", reply.path, 1) as open_streams:
        before = reset_peak()
        for _ in range(3):
            stream = await hosts.unread(open_streams, reply)
            assert [await reads.chunks(stream)] == reply.chars
        return (resident("VmHWM") - before) / MB, (resident() - before) / MB


async def idle_streams(count):
    async with hosts.ours("rounds", count + 1, 0) as open_streams:
        ids, before, streams = stream_ids(count), reset_peak(), []
        for start in range(0, count, 100):
            streams += await open_streams(ids[start : start + 100])
        return (resident() - before) / count


def test_flat_memory_and_linear_time(benchmark, rendered, report):
    sizes = {size: dataclasses.replace(WORKLOADS["W2"], size=size * MB) for size in (40, 400)}
    jobs = {size: (keeping_up, rendered(workload)) for size, workload in sizes.items()}
    results = interleaved(benchmark, jobs | {"W1": (keeping_up, rendered(WORKLOADS["W1"]))})
    for name, label in {40: "40 MB", 400: "400 MB", "W1": "W1"}.items():
        growth = max(growth for growth, _ in results[name])
        report.add(f"peak RSS growth, {label} read live", f"{growth:.1f} MB", "< 16", growth < 16)
    small, large = ([seconds for _, seconds in results[size]] for size in sizes)
    report.add("time for 400 MB over time for 40 MB", f"{median_ratio(large, small):.1f}x", "~ 10")


def test_backlog_and_idle_streams(benchmark, rendered, report):
    jobs = {"bursts": (bursts, rendered(WORKLOADS["W1"])), "idle": (idle_streams, 10_000)}
    results = interleaved(benchmark, jobs)
    peak, left = map(max, zip(*results["bursts"], strict=True))
    report.add("RSS of an unread W1 reply", f"{peak:.1f} MB", "< 48", peak < 48)
    report.add("RSS left after three such bursts", f"{left:.1f} MB", "returns", left < peak / 4)
    each = statistics.median(results["idle"])
    report.add("RSS of an idle stream", f"{each:,.0f} B", "< 2,048", each < 2048)
