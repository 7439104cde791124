"""Memory.

Growth of the resident set while a reader keeps up, with a backlog, after it, and when idle.
"""

import statistics
import sys
import time

import pytest

import seqlane

from . import hosts, reads
from .generated import SERVED
from .harness import column, interleaved, once, scaled
from .memory import MB, Growth
from .report import median_ratio
from .sidecars.frames import PLUGIN_ID
from .sidecars.model import Order
from .workloads import WORKLOADS, Workload, stream_ids

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

ROUNDS = 3
REPLY_MEGABYTES = [40, 400]


async def keeping_up(reply):
    """The host's peak growth in MB, and the seconds that the reply took."""
    async with hosts.ours(hosts.replaying(reply)) as open_streams:
        growth, began = Growth(), time.perf_counter()
        [stream] = await open_streams(stream_ids(1))
        assert [await reads.chunks(stream)] == reply.chars
        return growth.peak() / MB, time.perf_counter() - began


async def keeping_up_with_serve(order):
    """The peak growth of the host and of a `serve` sidecar, in MB."""
    async with seqlane.Sidecar(PLUGIN_ID, SERVED) as sidecar:
        request = seqlane.Request([seqlane.Message("user", order.prompt())])
        host_growth, sidecar_growth = Growth(), Growth(sidecar.pid)
        async with hosts.provider_of(sidecar).stream(request) as stream:
            assert await reads.chunks(stream) == order.length()
        return host_growth.peak() / MB, sidecar_growth.peak() / MB


async def bursts(reply):
    """The peak with a reply unread, and what is left once one connection has carried three."""
    async with hosts.ours(hosts.canned("repeated", reply.path, *stream_ids(1))) as open_streams:
        growth = Growth()
        for index in range(3):
            stream = await hosts.unread(open_streams, reply, index)
            assert [await reads.chunks(stream)] == reply.chars
        return growth.peak() / MB, growth.now() / MB


async def idle_streams(count):
    async with hosts.ours(hosts.canned("silent")) as open_streams:
        ids, growth, streams = stream_ids(count), Growth(), []
        for start in range(0, count, 100):
            streams += await open_streams(ids[start : start + 100])
        return growth.now() / len(streams)


def test_flat_memory_and_linear_time_on_plain_frames(benchmark, rendered, report):
    workloads = {f"{size}MB-256B": Workload(size * MB, 256) for size in REPLY_MEGABYTES}
    workloads["24MB-16B"] = WORKLOADS["24MB-16B"]
    jobs = {name: (keeping_up, rendered(workload)) for name, workload in workloads.items()}
    results = interleaved(benchmark, jobs, ROUNDS)
    for name, peaks in column(results, 0).items():
        report.figure(f"{name} in plain frames: the host's peak", max(peaks), "MB", at_most=16)
    seconds = column(results, 1)
    ratio = median_ratio(seconds["400MB-256B"], seconds["40MB-256B"])
    report.figure("Time for 400 MB over time for 40 MB", ratio, "times", at_most=12)


def test_flat_memory_at_both_ends_of_serve(benchmark, report):
    jobs = {
        f"{size}MB-256B": (keeping_up_with_serve, Order.of_size(scaled(size * MB), 256))
        for size in REPLY_MEGABYTES
    }
    results = interleaved(benchmark, jobs, ROUNDS)
    for index, process in enumerate(["host", "sidecar"]):
        for name, peaks in column(results, index).items():
            case = f"{name} from `serve`: the {process}'s peak"
            report.figure(case, max(peaks), "MB", at_most=16)


def test_one_connection_gives_back_its_backlogs(benchmark, rendered, report):
    peak, left = once(benchmark, bursts, rendered(WORKLOADS["24MB-16B"]))
    report.figure("24MB-16B left unread: the host's peak", peak, "MB", at_most=48)
    case = "Share of that peak left after three such replies on one connection"
    report.figure(case, 100 * left / peak, "%", at_most=25)


def test_idle_streams(benchmark, report):
    [sizes] = interleaved(benchmark, {"idle": (idle_streams, scaled(10_000))}, ROUNDS).values()
    report.figure("An idle stream, of 10,000", statistics.median(sizes), "B", at_most=2048)
