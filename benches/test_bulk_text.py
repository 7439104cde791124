"""Bulk text.

MB/s through a real pipe, from the open to the last chunk.
"""

import asyncio
import os
import time
import zlib

import pytest

from . import hosts, reads
from .harness import ROUNDS, contenders, interleaved, isolated
from .memory import MB
from .report import median_ratio
from .workloads import WORKLOADS, stream_ids

HOSTS = contenders(seqlane=hosts.ours, msgspec=hosts.msgspec_for_text)
FLOORS = {"W1": 2, "W2": 2, "W3": 2, "W4": 1.5, "W5": 2, "W6": 1.5, "W7": 1.5, "W8": 1.5, "W9": 1.5}
# These are also read with text(). The floors are against the baseline read a chunk at a time.
TEXT_FLOORS = {"W1": 5, "W2": 3, "W3": None}


async def run(host, read, reply):
    """The speed, and what `read` returned for each stream."""
    async with host(hosts.replaying(reply)) as open_streams:
        ids, began = stream_ids(len(reply.chars)), time.perf_counter()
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


async def pipe_speed(reply):
    """Read the pipe and do nothing else: no loop, no decoding."""
    buffers, left = [bytearray(256 << 10)], reply.wire_bytes
    with hosts.spawned(hosts.replaying(reply)) as child:
        began = time.perf_counter()
        child.open(stream_ids(1))
        while left:
            left -= os.readv(child.input, buffers)
        return reply.text_bytes / MB / (time.perf_counter() - began)


@pytest.mark.parametrize("name", WORKLOADS)
def test_throughput(benchmark, rendered, report, name):
    reply = rendered(WORKLOADS[name])
    ways = [reads.chunks, reads.text] if name in TEXT_FLOORS else [reads.chunks]
    jobs = {(each, read): (speed, HOSTS[each], read, reply) for read in ways for each in HOSTS}
    for _, *arguments in jobs.values():
        isolated(verify, *arguments)
    if name == "W1":
        jobs["pipe"] = (pipe_speed, reply)
    speeds = interleaved(benchmark, jobs, rounds=3 if name == "W1" else ROUNDS)

    by_chunk = {each: speeds[each, reads.chunks] for each in HOSTS}
    report.speeds(f"{name}: {WORKLOADS[name].title}", by_chunk, "MB/s", FLOORS.get(name))
    if name in TEXT_FLOORS:
        merged = {each: speeds[each, reads.text] for each in HOSTS}
        report.speeds(f"{name}, `text()` against merged text", merged, "MB/s")
        if floor := TEXT_FLOORS[name]:
            mixed = by_chunk | {"seqlane": merged["seqlane"]}
            report.speeds(f"{name}, `text()` against single chunks", mixed, "MB/s", floor)
    if name == "W1":
        share = 100 * median_ratio(speeds["seqlane", reads.text], speeds["pipe"])
        report.figure("W1, `text()` as a share of the bare pipe's speed", share, "%", at_least=60)


@pytest.mark.parametrize("name", ["W3", "W4"])
def test_keeping_every_string(benchmark, rendered, report, name):
    """Page faults for the kept text cost every host alike, and matter most for large chunks."""
    reply = rendered(WORKLOADS[name])
    jobs = {each: (speed_keeping_the_reply, host, reply) for each, host in HOSTS.items()}
    report.speeds(f"{name}, keeping every string", interleaved(benchmark, jobs), "MB/s")
