"""Bulk text from a sidecar that sends plain JSON frames.

MB/s through a real pipe, from the open to the last chunk. Both hosts get the same frames through
the same size of pipe, and each row has both of them read in the same way.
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
# The least speed chunk by chunk, as a multiple of the baseline's.
FLOORS = {
    "24MB-16B": 2,
    "32MB-256B": 2,
    "40MB-4KiB": 2,
    "40MB-256KiB": 1.5,
    "32MB-256B-shuffled": 2,
    "32MB-256B-python-json": 1.5,
    "32MB-256B-go-escapes": 1.5,
    "32MB-256B-CJK": 1.5,
    "32MB-256B-CJK-escaped": 1.5,
}
SMALLEST_CHUNKS = "24MB-16B"
ALSO_READ_MERGED = [SMALLEST_CHUNKS, "32MB-256B", "40MB-4KiB"]


async def run(host, read, reply):
    """Returns the speed, and what `read` returned for each stream."""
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
    """The speed of reading the pipe and nothing else, with no event loop and no decoding."""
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
    ways = [reads.chunks, reads.text] if name in ALSO_READ_MERGED else [reads.chunks]
    jobs = {(each, read): (speed, HOSTS[each], read, reply) for read in ways for each in HOSTS}
    for _, *arguments in jobs.values():
        isolated(verify, *arguments)
    if name == SMALLEST_CHUNKS:
        jobs["pipe"] = (pipe_speed, reply)
    speeds = interleaved(benchmark, jobs, rounds=3 if name == SMALLEST_CHUNKS else ROUNDS)

    by_chunk = {each: speeds[each, reads.chunks] for each in HOSTS}
    report.speeds(f"{name}, chunk by chunk", by_chunk, "MB/s", FLOORS.get(name))
    if name in ALSO_READ_MERGED:
        merged = {each: speeds[each, reads.text] for each in HOSTS}
        report.speeds(f"{name}, merged", merged, "MB/s")
    if name == SMALLEST_CHUNKS:
        share = 100 * median_ratio(speeds["seqlane", reads.text], speeds["pipe"])
        report.figure(
            f"{name}, merged, as a share of the bare pipe's speed", share, "%", at_least=60
        )


@pytest.mark.parametrize("name", ["40MB-4KiB", "40MB-256KiB"])
def test_keeping_every_string(benchmark, rendered, report, name):
    """Page faults for the kept text cost every host alike, and matter most for large chunks."""
    reply = rendered(WORKLOADS[name])
    jobs = {each: (speed_keeping_the_reply, host, reply) for each, host in HOSTS.items()}
    report.speeds(f"{name}, keeping every string", interleaved(benchmark, jobs), "MB/s")
