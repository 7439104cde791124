"""Sidecars written with `serve`.

First the sidecar's CPU, with one generator behind both sidecars and one seqlane host for both.
Then whole replies from that generator to `async for`, against msgspec at both ends.
"""

import asyncio
from typing import Any, NamedTuple

import pytest

import seqlane

from . import generated, hosts, prompts
from .harness import all_started, command, contenders, in_turn, interleaved, isolated, once, scaled
from .memory import MB
from .sidecars.frames import PLUGIN_ID
from .sidecars.model import CPU_TIME, Order

ROUNDS = 15
SIDECARS = contenders(seqlane=generated.SERVED, msgspec=command("baselines.sidecar"))
HOSTS = contenders(seqlane=hosts.ours, msgspec=hosts.msgspec_for_text)


class Case(NamedTuple):
    title: str
    order: Order
    calls: int
    floor: float
    history: Any = prompts.nothing


CASES = {
    "16B": Case("Yields of 16 B", Order(16, 20_000), 1, 1.3),
    "256B": Case("Yields of 256 B", Order(256, 15_000), 1, 1.3),
    "awaiting": Case("100 streams that await each token", Order(8, 100, awaits=True), 100, 1),
    "small": Case("Serving a small request", Order(8, 1), 300, 0.9),
    "agent": Case("Serving an agent request of 230 KB", Order(8, 1), 20, 0.9, prompts.agent),
}
# Megabytes in the reply, and characters in each yield.
REPLIES = {24: 16, 32: 256, 40: 4096}


async def ask(provider, request):
    async with provider.stream(request) as stream:
        return "".join([piece async for piece in stream.text()])


async def cpu_a_yield(provider, case):
    """The microseconds of CPU that a yield takes, by the sidecar's own clock."""
    messages, tools = case.history(seqlane)
    order = seqlane.Message("user", case.order.prompt())
    request = seqlane.Request([order, *messages], tools=tools)
    clock = seqlane.Request([seqlane.Message("user", CPU_TIME)])
    began = float(await ask(provider, clock))
    replies = await asyncio.gather(*(ask(provider, request) for _ in range(case.calls)))
    seconds = float(await ask(provider, clock)) - began
    assert replies == [case.order.text()] * case.calls
    return seconds * 1e6 / (case.calls * case.order.yields)


async def costs(case):
    sidecars = {name: seqlane.Sidecar(PLUGIN_ID, argv) for name, argv in SIDECARS.items()}
    async with all_started(sidecars) as started:
        jobs = {
            name: (cpu_a_yield, hosts.provider_of(each), case) for name, each in started.items()
        }
        return await in_turn(jobs, ROUNDS)


@pytest.mark.parametrize("name", CASES)
def test_cpu_of_the_sidecar(benchmark, report, name):
    case = CASES[name]
    unit = "µs/call" if case.order.yields == 1 else "µs/chunk"
    report.costs(case.title, once(benchmark, costs, case), unit, case.floor)


@pytest.mark.parametrize("size", REPLIES, ids="{}MB".format)
def test_end_to_end(benchmark, report, size):
    order = Order.of_size(scaled(size * MB), REPLIES[size])
    jobs = {name: (generated.speed, HOSTS[name], SIDECARS[name], order) for name in HOSTS}
    for _, *arguments in jobs.values():
        isolated(generated.verify, *arguments)
    case = f"End to end, {size} MB in yields of {order.characters:,} B"
    report.speeds(case, interleaved(benchmark, jobs, rounds=3), "MB/s")
