"""Flow control.

A `serve` sidecar, and a host whose `read_ahead_bytes` is 1 MiB.
"""

import asyncio
import functools
import sys

import pytest

import seqlane

from . import generated, hosts
from .harness import interleaved, once, scaled
from .memory import MB, Growth
from .sidecars.frames import PLUGIN_ID
from .sidecars.model import Order

READ_AHEAD_BYTES = 1 << 20
READERS = scaled(200)
STALL_SECONDS = 2
CHARACTERS_A_SECOND = 2e6


async def read_slowly(provider, order):
    """Stall while every window fills, and then read at a steady pace."""
    request, characters = seqlane.Request([seqlane.Message("user", order.prompt())]), 0
    async with provider.stream(request) as stream:
        await asyncio.sleep(STALL_SECONDS)
        async for piece in stream.text():
            characters += len(piece)
            await asyncio.sleep(len(piece) / CHARACTERS_A_SECOND)
    return characters


async def slow_readers(order):
    """The peak growth of the host and of the sidecar. A reply that is not whole raises."""
    limits = seqlane.Limits(read_ahead_bytes=READ_AHEAD_BYTES)
    async with seqlane.Sidecar(PLUGIN_ID, generated.SERVED, limits=limits) as sidecar:
        provider = hosts.provider_of(sidecar)
        growths = {"host": Growth(), "sidecar": Growth(sidecar.pid)}
        lengths = await asyncio.gather(*(read_slowly(provider, order) for _ in range(READERS)))
        assert lengths == [order.length()] * READERS
        return {process: growth.peak() / MB for process, growth in growths.items()}


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_slow_readers(benchmark, report):
    peaks = once(benchmark, slow_readers, Order.of_size(scaled(24 * MB), 4096))
    for process, peak in peaks.items():
        case = f"200 slow readers of 24 MB, all complete: the {process}'s peak growth"
        report.figure(case, peak, "MB", at_most=300)


@pytest.mark.parametrize("characters", [256, 4096], ids="{}B".format)
def test_reader_that_keeps_up(benchmark, report, characters):
    """The default limits give credit for more than this reply, so they never pause its sender."""
    order = Order.of_size(scaled(32 * MB), characters)
    limited = functools.partial(hosts.ours, read_ahead_bytes=READ_AHEAD_BYTES)
    both = {"seqlane": limited, "never paused": hosts.ours}
    jobs = {name: (generated.speed, host, generated.SERVED, order) for name, host in both.items()}
    case = f"A reader that keeps up, 32 MB in yields of {characters:,} B, 1 MiB ahead"
    report.speeds(case, interleaved(benchmark, jobs, rounds=9), "MB/s", floor=0.9)
