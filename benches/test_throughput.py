"""MB/s through a real pipe, from the open to the last chunk."""

import asyncio
import statistics
import time
import zlib

import pytest

from . import hosts, reads
from .harness import HAS_MSGSPEC, interleaved, isolated, median_ratio
from .report import mark
from .workloads import MB, WORKLOADS, stream_ids

MAIN_WORKLOADS = ["W1", "W2", "W3", "W4", "W5"]
CONTENDERS = {
    "async for": (hosts.ours, reads.chunks),
    "msgspec": (hosts.msgspec, reads.chunks),
    "text()": (hosts.ours, reads.text),
    "batches()": (hosts.ours, reads.batches),
    "msgspec batched": (hosts.msgspec, reads.batches),
    "stdlib": (hosts.stdlib, reads.dicts),
}
BASELINES = {"async for": "msgspec", "text()": "msgspec", "batches()": "msgspec batched"}
FLOORS = {
    "async for": dict.fromkeys(["W1", "W2", "W3", "W5"], 2.0)
    | dict.fromkeys(["W4", "W6", "W7", "W8", "W9"], 1.5),
    "text()": {"W1": 5.0, "W2": 3.0},
    "batches()": {},
}


async def run(host, read, reply):
    """The speed, and what `read` returned for each stream."""
    ids = stream_ids(len(reply.chars))
    async with host("file", reply.path, len(ids)) as open_streams:
        began = time.perf_counter()
        results = await asyncio.gather(*map(read, await open_streams(ids)))
        return reply.text_bytes / MB / (time.perf_counter() - began), results


async def speed(host, read, reply):
    megabytes_a_second, chars = await run(host, read, reply)
    assert chars == reply.chars
    return megabytes_a_second


async def verify(host, read, reply):
    _, checksums = await run(host, lambda stream: reads.checksum(stream, read), reply)
    assert checksums == reply.checksums


async def speed_keeping_the_reply(host, reply):
    megabytes_a_second, replies = await run(host, reads.keep, reply)
    assert [zlib.crc32("".join(pieces).encode()) for pieces in replies] == reply.checksums
    return megabytes_a_second


async def drain_speed(reply):
    ids = stream_ids(len(reply.chars))
    with hosts.piped("file", reply.path, len(ids)) as (fd, send_opens):
        began = time.perf_counter()
        send_opens(ids)
        hosts.drain(fd, reply.wire_bytes)
        return reply.text_bytes / MB / (time.perf_counter() - began)


@pytest.mark.parametrize("name", WORKLOADS)
def test_throughput(benchmark, rendered, report, name):
    workload = WORKLOADS[name]
    reply = rendered(workload)
    contenders = {
        label: (host, read)
        for label, (host, read) in CONTENDERS.items()
        if (HAS_MSGSPEC or host is not hosts.msgspec)
        and (name in MAIN_WORKLOADS or read in (reads.chunks, reads.text))
    }
    for contender in contenders.values():
        isolated(verify, *contender, reply)
    jobs = {label: (speed, *contender, reply) for label, contender in contenders.items()}
    stdlib = jobs.pop("stdlib", None)
    speeds = interleaved(benchmark, jobs | {"raw drain": (drain_speed, reply)})
    if stdlib:  # Once only: it takes part in no ratio, and would take a third of the whole run.
        speeds["stdlib"] = [isolated(*stdlib)]

    medians = {label: statistics.median(each) for label, each in speeds.items()}
    benchmark.extra_info["MB/s"] = medians
    cells = {label: f"{median:,.{0 if median > 20 else 1}f}" for label, median in medians.items()}
    for label, baseline in BASELINES.items():
        if baseline in speeds:
            ratio = median_ratio(speeds[label], speeds[baseline])
            benchmark.extra_info.setdefault("ratios", {})[label] = ratio
            cells[label] += " " + mark(f"({ratio:.1f}x)", ratio >= FLOORS[label].get(name, 0))
    ours = {label: cells[label] for label in BASELINES if label in cells}
    report.throughput.append({"workload": f"{name}: {workload.title}"} | ours | cells)
    if name == "W1":
        share = median_ratio(speeds["text()"], speeds["raw drain"])
        report.add("W1 text(), share of the raw drain", f"{share:.0%}", "60% (aim)", share >= 0.6)


@pytest.mark.skipif(not HAS_MSGSPEC, reason="msgspec is not installed")
@pytest.mark.parametrize("name", MAIN_WORKLOADS)
def test_throughput_keeping_the_reply(benchmark, rendered, report, name):
    """Every timed run is checked in full here, at the price of page faults for the kept text."""
    reply = rendered(WORKLOADS[name])
    jobs = {host: (speed_keeping_the_reply, host, reply) for host in (hosts.ours, hosts.msgspec)}
    ours, theirs = interleaved(benchmark, jobs).values()
    figure = f"{statistics.median(ours):,.0f} MB/s ({median_ratio(ours, theirs):.1f}x)"
    report.add(f"{name} async for, keeping every string", figure)
