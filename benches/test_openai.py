"""The OpenAI bridge and the gateway.

Every contender reads the same loopback endpoint, whose own CPU is not counted. seqlane's figure
is its host's and its bridge's together; the others run in one process.
"""

import asyncio
import contextlib
import json
import os
import re
import resource
import shlex
import sys
import time
from pathlib import Path
from typing import NamedTuple

import pytest

import seqlane

from .harness import all_started, command, in_turn, installed, once, running, scaled
from .sidecars.endpoint import tokens

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not installed("aiohttp"), reason="needs /proc and aiohttp"
)

REF = "plugin/openai/model"
CLIENTS = scaled(1000)
TOKENS_A_CLIENT = 200


class Case(NamedTuple):
    title: str
    library: str
    replies: int
    tokens: int
    pause: float = 0
    floor: float | None = None


CASES = {
    "openai": Case("Replies of 1,000 tokens", "openai", 20, 1000, floor=2),
    "litellm": Case("Replies of 1,000 tokens", "litellm", 2, 1000),
    # Each token is a read of its own, and then wakes two processes in place of one.
    "paced": Case("50 replies at 50 tokens/s", "openai", 50, 50, pause=0.02),
}


@contextlib.asynccontextmanager
async def endpoint(pause=0):
    os.environ.update(no_proxy="127.0.0.1", OPENAI_API_KEY="unused")
    async with running(
        command("sidecars.endpoint", pause), stdout=asyncio.subprocess.PIPE
    ) as server:
        yield f"http://127.0.0.1:{int(await server.stdout.readline())}/v1"


def bridge(url):
    return [sys.executable, "-m", "seqlane.openai", f"--base-url={url}", "--model=model"]


def chat(model, count):
    messages = [{"role": "user", "content": "hi"}]
    return {"model": model, "messages": messages, "max_tokens": count, "stream": True}


async def texts_of(events):
    return [text async for event in await events if (text := event.choices[0].delta.content)]


# Each contender gives a function that reads a reply, and its clock of CPU seconds.
@contextlib.asynccontextmanager
async def through_the_bridge(url):
    async def read(count):
        request = seqlane.Request([seqlane.Message("user", "hi")], max_tokens=count)
        async with provider.stream(request) as stream:
            return [chunk.text async for chunk in stream if chunk.type == "text"]

    def clock():
        nanoseconds = int(Path(f"/proc/{sidecar.pid}/schedstat").read_text().split()[0])
        return time.process_time() + nanoseconds / 1e9

    async with seqlane.Sidecar("openai", bridge(url)) as sidecar:
        provider = seqlane.Resolver([sidecar]).resolve(REF)
        yield read, clock


@contextlib.asynccontextmanager
async def with_openai(url):
    import openai

    async with openai.AsyncOpenAI(base_url=url) as client:
        create = client.chat.completions.create
        yield lambda count: texts_of(create(**chat("model", count))), time.process_time


@contextlib.asynccontextmanager
async def with_litellm(url):
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # Or its import would download prices.
    import litellm

    create = litellm.acompletion
    yield (
        lambda count: texts_of(create(**chat("openai/model", count), api_base=url)),
        time.process_time,
    )


async def cost(read, clock, case):
    replies, began = scaled(case.replies), clock()
    texts = await asyncio.gather(*(read(case.tokens) for _ in range(replies)))
    seconds = clock() - began
    assert texts == [tokens(case.tokens)] * replies
    return seconds * 1e6 / (replies * case.tokens)


async def costs(case):
    baseline = {"openai": with_openai, "litellm": with_litellm}[case.library]
    async with (
        endpoint(case.pause) as url,
        all_started({"seqlane": through_the_bridge(url), case.library: baseline(url)}) as started,
    ):
        jobs = {name: (cost, *contender, case) for name, contender in started.items()}
        return await in_turn(jobs, rounds=3)


async def gateway_tokens_a_second():
    import aiohttp

    async def read():
        async with session.post(url, json=chat(REF, TOKENS_A_CLIENT)) as response:
            return await response.read()

    async def play_round():
        began = time.perf_counter()
        bodies = await asyncio.gather(*(read() for _ in range(CLIENTS)))
        seconds = time.perf_counter() - began
        for body in bodies:
            _, *said, _ = (json.loads(data) for data in re.findall(rb"data: ({.*)", body))
            texts = [each["choices"][0]["delta"]["content"] for each in said]
            assert texts == tokens(TOKENS_A_CLIENT)
        return CLIENTS * TOKENS_A_CLIENT / seconds

    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    uvicorn = [sys.executable, "-m", "uvicorn", "gateway:app", "--app-dir=docs/examples"]
    uvicorn += ["--port=0", "--no-access-log", "--timeout-keep-alive=60"]
    async with endpoint() as upstream:
        env = os.environ | {"PLUGIN": "openai", "SIDECAR": shlex.join(bridge(upstream))}
        async with (
            running(uvicorn, env=env, stderr=asyncio.subprocess.PIPE) as gateway,
            aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session,
        ):
            await gateway.stderr.readuntil(b"running on ")
            url = f"{(await gateway.stderr.readline()).split()[0].decode()}/v1/chat/completions"
            return await in_turn({"seqlane": (play_round,)}, rounds=2)


@pytest.mark.parametrize("name", CASES)
def test_cpu_a_token(benchmark, report, name):
    case = CASES[name]
    if not installed(case.library):
        pytest.skip(f"{case.library} is not installed")
    report.costs(case.title, once(benchmark, costs, case), "µs/token", case.floor)


@pytest.mark.skipif(not (installed("fastapi") and installed("uvicorn")), reason="needs its server")
def test_gateway(benchmark, report):
    case = f"Gateway and bridge, 1,000 clients of {TOKENS_A_CLIENT} tokens at once"
    report.speeds(case, once(benchmark, gateway_tokens_a_second), "tokens/s")
