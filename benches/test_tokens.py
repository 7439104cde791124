"""Many slow streams.

The host's CPU when thousands of streams each get one small token at a time, so that every token
wakes a task. The sidecar writes a burst each millisecond. Opens are not timed.
"""

import asyncio
import contextlib
import sys
import time
from typing import NamedTuple

import pytest

from . import hosts, reads
from .harness import all_started, contenders, in_turn, once, scaled
from .sidecars.canned import token
from .workloads import stream_ids

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="asks how full a pipe is")

HOSTS = contenders(seqlane=hosts.ours, msgspec=hosts.msgspec_for_tokens)


class Case(NamedTuple):
    title: str
    streams: int
    tokens_a_read: int
    tokens_a_round: int
    rounds: int = 9
    floor: float | None = 1


CASES = {
    "1000": Case("1,000 streams at 50 tokens/s", 1000, 50, 10),
    "5000": Case("5,000 streams at 20 tokens/s", 5000, 100, 3),
    # This case mostly measures putting the process to sleep and waking it, so it is noisy.
    "sparse": Case("1,000 streams, one token a read", 1000, 1, 1, rounds=3, floor=None),
}


@contextlib.asynccontextmanager
async def reading(host, case):
    """Gives a function that plays one round, and returns its microseconds of CPU a token."""
    ids, rounds = stream_ids(scaled(case.streams)), 0
    sidecar = hosts.canned("tokens", case.tokens_a_read, case.tokens_a_round)
    async with host(sidecar) as open_streams:
        streams = await open_streams(ids)
        readers = [asyncio.create_task(reads.keep(stream)) for stream in streams]

        async def play_round():
            nonlocal rounds
            rounds, began = rounds + 1, time.process_time()
            await reads.keep(*await open_streams([f"go{rounds}"]))
            return (time.process_time() - began) * 1e6 / (len(ids) * case.tokens_a_round)

        yield play_round
        await reads.keep(*await open_streams(["stop"]))
        seqs = range(1, rounds * case.tokens_a_round + 1)
        for id, tokens in zip(ids, await asyncio.gather(*readers), strict=True):
            assert tokens == [token(id.encode(), seq) for seq in seqs]


async def costs(case):
    async with all_started({name: reading(host, case) for name, host in HOSTS.items()}) as started:
        return await in_turn({name: (play,) for name, play in started.items()}, case.rounds)


@pytest.mark.parametrize("name", CASES)
def test_cpu_for_a_token(benchmark, report, name):
    case = CASES[name]
    report.costs(case.title, once(benchmark, costs, case), "µs/token", case.floor)


@pytest.mark.parametrize("name", ["1000", "5000"])
def test_cpu_for_a_token_on_uvloop(benchmark, report, name):
    pytest.importorskip("uvloop")
    case = CASES[name]
    results = once(benchmark, costs, case, loop="uvloop")
    report.costs(f"{case.title}, uvloop", results, "µs/token", case.floor)
