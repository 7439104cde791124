"""Runs many streams at once and checks for leaks, for every soak run.

`make test` runs the short form of each, and `make soak` the long form.
"""

import asyncio
import collections
import ctypes
import gc
import os
import subprocess

from ..support import descriptors, has_children

LONG_STREAMS = int(os.getenv("SEQLANE_SOAK_STREAMS", 0))
# No single stream takes this long unless it has hung.
HANG_SECONDS = 60


async def run_streams(seeds, readers, one_stream):
    """Counts the outcomes of `one_stream(seed)`, with `readers` of them running at a time."""
    seeds, outcomes = iter(seeds), collections.Counter()

    async def reader():
        for seed in seeds:
            async with asyncio.timeout(HANG_SECONDS):
                outcome = await one_stream(seed)
            outcomes[outcome] += 1

    async with asyncio.TaskGroup() as tasks:
        for _ in range(readers):
            tasks.create_task(reader())
    return outcomes


async def run_without_leaks(chaos, streams, slack_mib=8):
    """Returns the outcomes of `chaos(seeds)`, which must leak no memory, file, task or child."""
    # A shorter run comes first, so that the allocators have grown to their working size.
    await chaos(range(-max(streams // 10, min(streams // 3, 1000)), 0))
    rss_before, before = _resources()
    outcomes = await chaos(range(streams))
    rss_after, after = _resources()
    print(f"\n{dict(outcomes)}\nRSS {rss_before:.1f} -> {rss_after:.1f} MiB; {before} -> {after}")
    assert (outcomes.total(), after) == (streams, before)
    assert rss_after - rss_before < slack_mib
    return outcomes


def _resources():
    gc.collect()
    # glibc keeps freed memory, so without a trim the resident size would be the run's peak.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
    rss_kib = int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(os.getpid())]))
    return rss_kib / 1024, (descriptors(), len(asyncio.all_tasks()), has_children())
