"""The processes of the NATS chaos run: `python -m tests.soak.nats_peers ROLE URL JOURNAL`.

Each takes one JSON order a line on stdin, and answers on stdout.
"""

import asyncio
import collections
import contextlib
import gc
import json
import os
import random
import signal
import subprocess
import sys
import time

import nats

import seqlane

from ..nats.cluster import Tap

WORKERS, READERS = 3, 50
# The share of its messages that each process loses, all the time.
LOSS = 0.005


def pieces(seed):
    rng = random.Random(seed)
    # A few replies are larger than a link's window.
    count, size = (600, 2000) if rng.random() < 0.02 else (rng.randrange(60), rng.randrange(1, 90))
    return [f"{seed}.{index}é".ljust(size, '"') for index in range(count)]


def fails(seed):
    return seed % 20 == 0


async def resources():
    gc.collect()
    rss_kib = int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(os.getpid())]))
    return rss_kib / 1024, len(os.listdir("/dev/fd")), len(asyncio.all_tasks())


def say(answer):
    print(json.dumps(answer), flush=True)


async def obey(**orders):
    stdin = asyncio.StreamReader()
    protocol = asyncio.StreamReaderProtocol(stdin)
    await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, sys.stdin)
    async for line in stdin:
        name, *arguments = json.loads(line)
        say(await orders[name](*arguments))


async def worker(nc, journal):
    server = seqlane.serve.Server("demo", "1", limits=seqlane.Limits(shutdown_timeout=30))

    @server.provider("x")
    async def reply(call):
        seed = int(call.request.messages[0].content)
        journal.write(b"%d\n" % seed)
        for index, piece in enumerate(pieces(seed)):
            yield piece
            if index < 60 and index % 10 == 0:
                await asyncio.sleep(0.01)
        if seed % 10 == 1:  # Some streams are sure to be open when a fault comes.
            await asyncio.sleep(0.3)
        if fails(seed):
            raise seqlane.ProviderFailedError("as planned")

    serving = asyncio.create_task(seqlane.nats.serve(server, nc))
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, serving.cancel)
    orders = asyncio.create_task(obey(resources=resources))
    await asyncio.wait([serving, orders], return_when=asyncio.FIRST_COMPLETED)
    await stop(serving)


async def stop(task):
    task.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await task


async def one_stream(provider, seed):
    rng, received, outcome = random.Random(-seed), [], "complete"
    retries, cancel_at = rng.choice([0, 2]), rng.randrange(1, 300)
    request = seqlane.Request([seqlane.Message("user", str(seed))], metadata={"seed": str(seed)})
    try:
        async with provider.stream(request, retries=retries) as stream:
            async for chunk in stream:
                received.append(chunk.text)
                if len(received) == cancel_at:
                    stream.cancel()
    except seqlane.StreamError as error:
        outcome = "failed" if isinstance(error, seqlane.ProviderFailedError) else error.reason
        assert error.delivered == len(received), seed
    is_whole = outcome in ("complete", "failed")
    assert received == pieces(seed)[: None if is_whole else len(received)], seed
    assert not is_whole or (outcome == "failed") == fails(seed), seed
    assert outcome != "cancelled" or len(received) == cancel_at, seed
    return "never began" if outcome == "disconnected" and not received else outcome


async def host(nc, journal):
    attempts = collections.Counter()

    def count_attempt(summary):
        attempts[summary.metadata["seed"]] += 1

    async def settle():
        while remote.workers != WORKERS:
            await asyncio.sleep(0.01)

    async def run(first, count, block_seconds):
        seeds, outcomes = iter(range(first, first + count)), collections.Counter()
        attempts.clear()

        async def reader():
            for seed in seeds:
                if seed == first + READERS + 5:
                    say("under way")
                    time.sleep(block_seconds)
                async with asyncio.timeout(60):
                    outcomes.update([await one_stream(provider, seed)])

        await asyncio.gather(*(reader() for _ in range(READERS)))
        return outcomes, attempts

    async with seqlane.nats.Remote(nc, "demo", on_done=count_attempt) as remote:
        provider = seqlane.Resolver([remote]).resolve("plugin/demo/x")
        await obey(settle=settle, run=run, resources=resources)


async def main(role, url, journal_path):
    async def ignore(error):
        """The broker is killed on purpose."""

    options = {"error_cb": ignore, "reconnect_time_wait": 0.1, "max_reconnect_attempts": -1}
    with open(journal_path, "ab", buffering=0) as journal:
        async with await nats.connect(url, **options) as nc:
            tap, rng = Tap(nc), random.Random(role)
            tap.messages = collections.deque(maxlen=0)
            tap.drops = lambda payload: rng.random() < LOSS
            await {"worker": worker, "host": host}[role](nc, journal)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
