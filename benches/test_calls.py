"""Whole calls.

The host's CPU to build a request, open a stream and collect the reply, which comes all at once.
"""

import pytest

from . import callers, prompts
from .callers import Load
from .harness import all_started, contenders, in_turn, once

ROUNDS = 21
HOSTS = contenders(seqlane=callers.ours, msgspec=callers.msgspec)
# name: (title, load, floor)
CASES = {
    "small": ("Small request, 20 chunks", Load(prompts.small, 20, 16, 25), 1),
    "longer": ("Small request, 200 chunks", Load(prompts.small, 200, 16, 15), 2),
    "agent_built": ("Agent request of 230 KB, built", Load(prompts.agent, 100, 8, 4), 0.8),
    "agent_kept": ("Agent request of 230 KB, kept", Load(prompts.agent, 100, 8, 4, kept=True), 1),
    "images": ("4 MB of images", Load(prompts.images, 100, 2, 2), 1.2),
}


async def costs(load, measure):
    async with all_started({name: host(load) for name, host in HOSTS.items()}) as started:
        checksums = {await caller.request_checksum() for caller in started.values()}
        assert len(checksums) == 1, "the hosts sent different requests"
        return await in_turn({name: (measure, each) for name, each in started.items()}, ROUNDS)


@pytest.mark.parametrize("name", CASES)
def test_cpu_for_a_call(benchmark, report, name):
    title, load, floor = CASES[name]
    report.costs(title, once(benchmark, costs, load, callers.Caller.cpu_a_call), "µs/call", floor)


@pytest.mark.parametrize("name", ["agent_built", "agent_kept"])
def test_longest_block_of_the_loop(benchmark, report, name):
    title, load, _ = CASES[name]
    results = once(benchmark, costs, load, callers.Caller.longest_block)
    report.costs(f"{title}: longest block of the loop", results, "µs", floor=0.5)
