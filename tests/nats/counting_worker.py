"""A worker whose replies count up until its stdin closes, and then give their length.

It takes the broker's URL and the share of its messages to lose, and prints how many it lost.
"""

import asyncio
import random
import sys

import nats

import seqlane

from .cluster import Tap


def piece(prompt, index):
    return f"{prompt}.{index}é" * (1 + index % 50)


async def main(url, loss):
    server = seqlane.serve.Server("demo", "1", limits=seqlane.Limits(shutdown_timeout=60))
    rng = random.Random(1)
    told_to_end = asyncio.create_task(asyncio.to_thread(sys.stdin.read))

    @server.provider("fake/x")
    async def count(call):
        index = 0
        while not told_to_end.done():
            yield piece(call.request.messages[0].content, index)
            index += 1
            await asyncio.sleep(rng.uniform(0, 0.2))
        yield str(index)

    async def ignore(error):
        """Brokers are stopped on purpose."""

    # Later than the host, which meanwhile hears "no responders".
    options = {"error_cb": ignore, "reconnect_time_wait": 0.5, "max_reconnect_attempts": -1}
    async with await nats.connect(url, **options) as nc:
        tap = Tap(nc)
        tap.drops = lambda payload: rng.random() < loss
        serving = asyncio.create_task(seqlane.nats.serve(server, nc))
        await told_to_end
        serving.cancel()
        await asyncio.wait([serving])
        print(tap.dropped)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], float(sys.argv[2])))
