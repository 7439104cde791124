"""`Pool`.

What it adds to the host's CPU, and how soon it serves again after a crash.
"""

import os
import signal
import statistics
import time

import seqlane

from . import callers, generated, hosts, prompts
from .callers import Load
from .harness import all_started, in_turn, interleaved, once, scaled
from .sidecars.frames import PLUGIN_ID
from .sidecars.model import Order

ROUNDS = 41
CALLS = Load(prompts.small, chunks=20, at_once=16, calls_each=25)
CHUNKS = Load(prompts.small, chunks=scaled(100_000), at_once=1, calls_each=1)
# A chunk should cost the same through a pool. This much below 1 is the noise between equals.
SAME = 0.97


def pool_of_one():
    """A pool with one pipe, so that it reads as much at a time as a lone sidecar's host does."""
    return seqlane.Pool(callers.sidecar)


async def cpu_a_call(load):
    both = {"seqlane": callers.ours(load, pool_of_one), "no pool": callers.ours(load)}
    async with all_started(both) as started:
        return await in_turn({name: (each.cpu_a_call,) for name, each in started.items()}, ROUNDS)


async def recovery(size):
    """Milliseconds from killing a member to the end of a good reply."""
    order = Order(8, 20)
    request = seqlane.Request([seqlane.Message("user", order.prompt())])
    pool = seqlane.Pool(lambda: seqlane.Sidecar(PLUGIN_ID, generated.SERVED), size=size)
    async with pool:
        provider, began = hosts.provider_of(pool), time.perf_counter()
        os.kill(pool.sidecars[0].pid, signal.SIGKILL)
        async with provider.stream(request, retries=3) as stream:
            assert (await stream.collect()).text == order.text()
        return (time.perf_counter() - began) * 1e3


async def start():
    """Milliseconds for the same sidecar to start, which a pool of one has to wait for."""
    began = time.perf_counter()
    async with seqlane.Sidecar(PLUGIN_ID, generated.SERVED):
        return (time.perf_counter() - began) * 1e3


def test_small_call_through_a_pool(benchmark, report):
    results = once(benchmark, cpu_a_call, CALLS)
    report.costs("A small call through a pool", results, "µs/call", floor=1 / 1.1)


def test_chunk_through_a_pool(benchmark, report):
    calls = once(benchmark, cpu_a_call, CHUNKS)
    results = {name: [cpu / CHUNKS.chunks for cpu in each] for name, each in calls.items()}
    report.costs("A chunk through a pool", results, "µs/chunk", floor=SAME)


def test_recovery_from_a_kill(benchmark, report):
    jobs = {
        "From a kill to the next good reply, one member": (recovery, 1),
        "From a kill to the next good reply, two members": (recovery, 2),
        "Starting that sidecar": (start,),
    }
    for case, times in interleaved(benchmark, jobs).items():
        report.figure(case, statistics.median(times), "ms")
