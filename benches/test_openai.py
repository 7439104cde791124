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

import pytest

import seqlane

from .harness import all_started, command, in_turn, installed, once, scaled
from .sidecars.endpoint import tokens

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not installed("aiohttp"), reason="needs /proc and aiohttp"
)

REF = "plugin/openai/model"
CLIENTS = scaled(1000)
TOKENS_A_CLIENT = 200


@contextlib.asynccontextmanager
async def running(argv, **options):
    process = await asyncio.create_subprocess_exec(*argv, **options)
    try:
        yield process
    finally:
        process.terminate()
        await process.communicate()


@contextlib.asynccontextmanager
async def endpoint():
    os.environ.update(no_proxy="127.0.0.1", OPENAI_API_KEY="unused")
    async with running(command("sidecars.endpoint"), stdout=asyncio.subprocess.PIPE) as server:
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


async def cost(read, clock, replies, count):
    began = clock()
    texts = [await read(count) for _ in range(replies)]
    seconds = clock() - began
    assert texts == [tokens(count)] * replies
    return seconds * 1e6 / (replies * count)


async def costs(library, replies, count):
    baseline = {"openai": with_openai, "litellm": with_litellm}[library]
    async with (
        endpoint() as url,
        all_started({"seqlane": through_the_bridge(url), library: baseline(url)}) as started,
    ):
        jobs = {name: (cost, *contender, replies, count) for name, contender in started.items()}
        return await in_turn(jobs, rounds=5)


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


@pytest.mark.parametrize(("library", "replies", "floor"), [("openai", 20, 2), ("litellm", 2, None)])
def test_cpu_a_token(benchmark, report, library, replies, floor):
    if not installed(library):
        pytest.skip(f"{library} is not installed")
    results = once(benchmark, costs, library, scaled(replies), 1000)
    report.costs("Host and bridge, replies of 1,000 tokens", results, "µs/token", floor)


@pytest.mark.skipif(not (installed("fastapi") and installed("uvicorn")), reason="needs its server")
def test_gateway(benchmark, report):
    case = f"Gateway and bridge, 1,000 clients of {TOKENS_A_CLIENT} tokens at once"
    report.speeds(case, once(benchmark, gateway_tokens_a_second), "tokens/s")
