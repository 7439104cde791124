"""A worker and its host, against other ways to join them.

The CPU of both processes and all their threads, on uvloop, with the same generators. The rivals
have no timeouts, budgets or outcomes, and ZeroMQ no cancel or flow control.
"""

import asyncio
import importlib
import resource
import sys
import tempfile
import time
from typing import NamedTuple

import pytest

from .harness import all_started, in_turn, installed, once, scaled

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads another process's clock")

ROUNDS = 7
# Each rival's module, and its library.
RIVALS = {
    "ZeroMQ": ("zeromq", "zmq"),
    "gRPC": ("grpc_aio", "grpc"),
    "SSE": ("event_stream", "aiohttp"),
}


class Load(NamedTuple):
    title: str
    unit: str
    at_once: int
    in_a_row: int
    chunks: int
    # Against ZeroMQ.
    floor: float


LOADS = {
    "calls": Load("Small calls of 20 tokens", "µs/call", 1, 500, 20, 1.7),
    "single": Load("32 MB, chunk by chunk", "ms/MB", 1, 1, 125_000, 1.4),
    "merged": Load("32 MB, merged", "ms/MB", 1, 1, 125_000, 1.5),
    "in step": Load("1,000 streams at 50 tokens/s, in step", "µs/token", 1000, 1, 50, 1),
    "spread": Load("1,000 streams at 50 tokens/s, spread", "µs/token", 1000, 1, 50, 1.1),
}


def cpu_of(pid):
    return time.process_time() + time.clock_gettime((~pid << 3) | 2)  # Its CPU clock's id.


async def cost(name, pid, read):
    from .rivals.model import PIECE, TOKEN

    load = LOADS[name]
    is_bulk, at_once = load.unit == "ms/MB", scaled(load.at_once)
    length = load.chunks * len(PIECE if is_bulk else TOKEN)

    async def caller():
        for _ in range(load.in_a_row):
            assert await read(name, load.chunks) == length

    began = cpu_of(pid)
    await asyncio.gather(*(caller() for _ in range(at_once)))
    units = {"µs/call": load.in_a_row, "ms/MB": length / 1e3, "µs/token": at_once * load.chunks}
    return (cpu_of(pid) - began) * 1e6 / units[load.unit]


async def costs(name, rival):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with tempfile.TemporaryDirectory() as folder:
        modules = {"seqlane": "sidecar", rival: RIVALS[rival][0]}
        hosts = {
            each: importlib.import_module(f".rivals.{module}", __package__).host(folder)
            for each, module in modules.items()
        }
        async with all_started(hosts) as started:
            jobs = {each: (cost, name, *ends) for each, ends in started.items()}
            return await in_turn(jobs, ROUNDS if rival == "ZeroMQ" else 3)


@pytest.mark.parametrize("rival", RIVALS)
@pytest.mark.parametrize("name", LOADS)
def test_against(benchmark, report, name, rival):
    if not all(map(installed, ["uvloop", "msgspec", RIVALS[rival][1]])):
        pytest.skip("a library is not installed")
    load, results = LOADS[name], once(benchmark, costs, name, rival, loop="uvloop")
    report.costs(load.title, results, load.unit, load.floor if rival == "ZeroMQ" else None)
