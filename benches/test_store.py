"""Kept replies.

On Redis: the CPU of a runner, a reader in another process and Redis together, at 50 tokens a second
for each reply. In memory: a sidecar's reply through a store, beside the same reply read directly.
"""

import asyncio
import contextlib
import json
import statistics
import subprocess
import sys
import time
import uuid

import pytest

import seqlane
from tests.store.server import Cluster, RedisServer, host, needs_redis

from . import hosts, reads, stores, test_tokens
from .generated import SERVED
from .harness import all_started, column, command, in_turn, installed, interleaved, once, scaled
from .memory import MB, Growth
from .sidecars.model import Order

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

TOKENS = scaled(150)
FLOORS = {50: {"XADD and XREAD": 1.1, "assistant-stream": 7}, 300: {"XADD and XREAD": 1.5}}
IN_MEMORY_FLOOR = 1 / 1.3


async def through_redis(way, url, node_urls, replies):
    """Microseconds of CPU a token, and the 99th percentile of the delay in milliseconds."""
    import redis

    def cpu():
        used = [admin.info("cpu") for admin in admins]
        return time.process_time() + sum(it["used_cpu_user"] + it["used_cpu_sys"] for it in used)

    async def read_reply(n):
        texts, times = [], []
        timed = lambda text: (texts.append(text), times.append(time.monotonic()))  # noqa: E731
        await read(str(n), timed if n < stores.GROUPS else texts.append)
        assert texts == expected
        return times

    argv, pipe = command("stores", way, url, replies, TOKENS), subprocess.PIPE
    expected = [stores.token(n) for n in range(TOKENS)]
    with contextlib.ExitStack() as stack:
        admins = [stack.enter_context(redis.Redis.from_url(each)) for each in node_urls]
        for admin in admins:
            admin.flushall()
        with subprocess.Popen(argv, 0, stdin=pipe, stdout=pipe) as runner:
            runner.stdout.readline()
            async with stores.opened(way, url) as (_, read):
                reading = asyncio.gather(*map(read_reply, range(replies)))
                await asyncio.sleep(0.5)
                began = cpu()
                runner.stdin.write(b"play\n")
                arrivals, spent = await reading, cpu() - began
            running, played = json.loads(runner.communicate(b"report\n")[0])
    delays = [
        time - played[n * stores.GROUPS + group]
        for group, times in enumerate(arrivals)
        for n, time in enumerate(times)
    ]
    return (spent + running) * 1e6 / replies / TOKENS, statistics.quantiles(delays, n=100)[98] * 1e3


@needs_redis
@pytest.mark.parametrize("replies", FLOORS)
def test_through_redis(benchmark, report, replies):
    rivals = [way for way in FLOORS[replies] if "-" not in way or installed("assistant_stream")]
    with RedisServer() as server:
        jobs = {
            way: (through_redis, way, server.url, [server.url], replies)
            for way in ["seqlane", *rivals]
        }
        results = interleaved(benchmark, jobs, rounds=3)
    costs = column(results, 0)
    for way in rivals:
        pair = {name: costs[name] for name in ("seqlane", way)}
        report.costs(f"{replies} replies through Redis", pair, "µs/token", FLOORS[replies][way])
    delay = statistics.median(column(results, 1)["seqlane"])
    report.figure(
        f"Their delay, p99 at {replies}", delay, "ms", at_most=50 if replies == 50 else None
    )


@needs_redis
@pytest.mark.parametrize("replies", FLOORS)
def test_on_a_cluster(benchmark, report, replies):
    """Each reply has an owner of its own, so all hash tags and all primaries are in use."""
    with RedisServer() as server, Cluster() as cluster:
        places = {
            "three primaries": (cluster.url, [node.url for node in cluster.nodes]),
            "one primary": (server.url, [server.url]),
        }
        jobs = {name: (through_redis, "seqlane", *place, replies) for name, place in places.items()}
        results = interleaved(benchmark, jobs, rounds=3)
    for name, rounds in results.items():
        cost, delay = map(statistics.median, zip(*rounds, strict=True))
        report.figure(f"{replies} replies on {name}", cost, "µs/token")
        report.figure(f"Their delay on {name}, p99 at {replies}", delay, "ms")


@needs_redis
def test_longest_block_of_redis(benchmark, report):
    async def write_read_and_delete(url):
        async def source():
            for _ in range(scaled(120)):
                yield "x" * MB

        async with host(url) as runner, host(url) as reader:
            await runner.start("id", source, owner="user")
            await reads.text(await reader.attach("id", owner="user"))
            await reader.delete("id", owner="user")

    with RedisServer("slowlog-log-slower-than 100", "slowlog-max-len 10000") as server:
        benchmark.pedantic(lambda: asyncio.run(write_read_and_delete(server.url)), rounds=1)
        longest = max((entry[2] for entry in server.command("SLOWLOG", "GET", -1)), default=0)
    report.figure("Redis's longest command, for a 120 MB reply", longest / 1e3, "ms", at_most=10)


@contextlib.asynccontextmanager
async def keeping(argv):
    """As `hosts.ours`, but every stream goes through a store."""

    async def kept(stream):
        await store.start(id := uuid.uuid4().hex, lambda: stream, owner="user")
        return await store.attach(id, owner="user")

    async def open_kept(*arguments):
        return await asyncio.gather(*map(kept, await open_streams(*arguments)))

    async with hosts.ours(argv) as open_streams, seqlane.ReplyStore() as store:
        yield open_kept


HOSTS = {"seqlane": keeping, "a plain stream": hosts.ours}


async def paced(case):
    playing = {name: test_tokens.reading(way, case) for name, way in HOSTS.items()}
    async with all_started(playing) as started:
        return await in_turn({name: (play,) for name, play in started.items()}, 3 * case.rounds)


async def flood(order):
    async def cost(open_streams):
        began = time.process_time()
        characters = await reads.chunks(*await open_streams([uuid.uuid4().hex], order.prompt()))
        assert characters == order.length()
        return (time.process_time() - began) * 1e6 / order.yields

    async with all_started({name: way(SERVED) for name, way in HOSTS.items()}) as started:
        return await in_turn({name: (cost, each) for name, each in started.items()}, 9)


def test_paced_in_memory(benchmark, report):
    case = test_tokens.CASES["1000"]
    report.costs(
        f"In memory, {case.title}", once(benchmark, paced, case), "µs/token", IN_MEMORY_FLOOR
    )


@pytest.mark.parametrize("characters", [8, 256])
def test_flood_in_memory(benchmark, report, characters):
    results = once(benchmark, flood, Order(characters, scaled(100_000)))
    title = f"In memory, a flood of {characters}-character chunks"
    report.costs(title, results, "µs/chunk", IN_MEMORY_FLOOR)


async def copies_held(size, readers):
    async def source():
        for n in range(size // 256):
            yield f"{n:256}"

    growth = Growth()
    async with seqlane.ReplyStore() as store:
        await store.start("id", source, owner="user")
        streams = [await store.attach("id", owner="user") for _ in range(readers)]
        assert await asyncio.gather(*map(reads.text, streams)) == [size // 256 * 256] * readers
        return growth.peak() / size


def test_many_readers(benchmark, report):
    copies = once(benchmark, copies_held, scaled(40 * MB), 100)
    report.figure("Peak memory for 100 readers of a 40 MB reply", copies, "copies", at_most=1.25)
