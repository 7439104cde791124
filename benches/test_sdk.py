"""Under OpenAI's client.

A figure is the CPU of the whole process that reads chat chunks through `openai.AsyncOpenAI`, on
uvloop. The baselines are the same client on its default transport, and on its aiohttp transport.
Every reply's text is checked.
"""

import asyncio
import os
import time
from typing import NamedTuple

import pytest

from .harness import all_started, command, in_turn, installed, once, running, scaled
from .sidecars.endpoint import tokens

NEEDED = ("aiohttp", "openai", "uvloop")
pytestmark = pytest.mark.skipif(not all(map(installed, NEEDED)), reason=f"needs {NEEDED}")

# seqlane may cost 15% more than the aiohttp transport, which checks nothing.
AIOHTTP_FLOOR = 1 / 1.15


class Case(NamedTuple):
    title: str
    floor: float
    streams: int
    tokens: int
    pause: float = 0


CASES = {
    "paced": Case("100 streams at 50 tokens/s", 1.7, 100, 100, pause=0.02),
    "unpaced": Case("One reply of 10,000 tokens, unpaced", 1.3, 1, 10_000),
}


async def cost(client, streams, count):
    async def read():
        chunks = await client.chat.completions.create(
            model="model",
            messages=[{"role": "user", "content": "hi"}],
            max_tokens=count,
            stream=True,
        )
        return "".join([chunk.choices[0].delta.content or "" async for chunk in chunks])

    began = time.process_time()
    texts = await asyncio.gather(*(read() for _ in range(streams)))
    seconds = time.process_time() - began
    assert set(texts) == {"".join(tokens(count))}
    return seconds * 1e6 / (streams * count)


async def costs(case):
    import openai

    from seqlane.sdk import http_client

    os.environ["no_proxy"] = "127.0.0.1"
    transports = {
        "seqlane": http_client(),
        "default": openai.DefaultAsyncHttpxClient(),
        "aiohttp": openai.DefaultAioHttpClient(),
    }
    endpoint = command("sidecars.endpoint", case.pause)
    async with running(endpoint, stdout=asyncio.subprocess.PIPE) as upstream:
        base_url = f"http://127.0.0.1:{int(await upstream.stdout.readline())}/v1"
        contexts = {
            name: openai.AsyncOpenAI(base_url=base_url, api_key="unused", http_client=each)
            for name, each in transports.items()
        }
        async with all_started(contexts) as clients:
            sizes = scaled(case.streams), scaled(case.tokens)
            return await in_turn({name: (cost, each, *sizes) for name, each in clients.items()}, 3)


@pytest.mark.parametrize("name", CASES)
def test_cpu_of_the_client(benchmark, report, name):
    case = CASES[name]
    results = once(benchmark, costs, case, loop="uvloop")
    for baseline, floor in (("default", case.floor), ("aiohttp", AIOHTTP_FLOOR)):
        pair = {each: results[each] for each in ("seqlane", baseline)}
        report.costs(case.title, pair, "µs/token", floor)
