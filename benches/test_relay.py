"""Relaying an HTTP endpoint to HTTP clients.

A figure is the CPU of the process in the middle. The endpoint and the clients are on loopback, and
every reply's text is checked. LiteLLM's proxy runs if `litellm` is on PATH, with a smaller load.
"""

import asyncio
import contextlib
import json
import os
import re
import secrets
import shutil
import socket
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support import free_port

from .harness import all_started, command, in_turn, installed, once, running, scaled
from .sidecars.endpoint import tokens

NEEDED = ("aiohttp", "fastapi", "httptools", "msgspec", "uvicorn", "uvloop")
pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not all(map(installed, NEEDED)), reason=f"needs /proc and {NEEDED}"
)

# LiteLLM wants one, and the others ignore it.
KEY = f"sk-{secrets.token_hex(16)}"


class Case(NamedTuple):
    title: str
    unit: str
    floor: float
    clients: int
    requests: int
    tokens: int
    pause: float = 0


CASES = {
    "paced": Case("100 streams at 50 tokens/s", "token", 1.4, 100, 1, 100, pause=0.02),
    "bursts": Case("10 replies of 2,000 tokens, unpaced", "token", 2.5, 10, 5, 2000),
    "small": Case("One-token requests, one after another", "request", 1.2, 1, 500, 1),
    "crowd": Case("20-token requests, 50 clients at once", "request", 1.5, 50, 20, 20),
}


def litellm_command(base_url, port, folder):
    model = {"model": "openai/model", "api_base": base_url, "api_key": "unused"}
    settings = {
        "model_list": [{"model_name": "model", "litellm_params": model}],
        "general_settings": {"master_key": KEY, "disable_spend_logs": True},
    }
    (path := Path(folder, "settings.yaml")).write_text(json.dumps(settings))
    return [
        "litellm",
        f"--config={path}",
        "--host=127.0.0.1",
        f"--port={port}",
        "--telemetry=False",
    ]


@contextlib.asynccontextmanager
async def middle(name, base_url):
    """Gives its URL and its process's id, once it listens."""
    port = free_port()
    # Or LiteLLM would download these as it starts.
    lists = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "BLOG_POSTS", "POLICY_TEMPLATES")
    env = os.environ | {f"LITELLM_LOCAL_{each}": "True" for each in lists}
    env |= {"LITELLM_LOCAL_AUTOROUTER_PRESETS": "True", "HF_HUB_OFFLINE": "1"}
    env |= {"LITELLM_LOG": "ERROR", "LITELLM_MODE": "PRODUCTION", "no_proxy": "127.0.0.1"}
    with tempfile.TemporaryDirectory() as folder:
        if name == "litellm":
            argv = litellm_command(base_url, port, folder)
        else:
            argv = command("baselines.proxy", name, f"{base_url}/chat/completions", port)
        async with running(argv, env=env, stdout=asyncio.subprocess.DEVNULL) as process:
            while not is_listening(port):
                assert process.returncode is None
                await asyncio.sleep(0.1)
            yield f"http://127.0.0.1:{port}/v1/chat/completions", process.pid


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def cpu_seconds(pid):
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(each.read_text().split()[0]) for each in threads) / 1e9


def text_of(answer):
    assert answer.endswith(b"data: [DONE]\n\n")
    events = map(json.loads, re.findall(rb"^data: ({.*)", answer, re.MULTILINE))
    choices = (choice for event in events for choice in event["choices"])
    return "".join(choice["delta"].get("content") or "" for choice in choices)


async def cost(session, url, pid, case):
    async def ask():
        async with session.post(url, json=body) as answer:
            return await answer.read()

    async def client():
        return [await ask() for _ in range(case.requests)]

    messages = [{"role": "user", "content": "hi"}]
    body = {"model": "model", "messages": messages, "max_tokens": case.tokens, "stream": True}
    began = cpu_seconds(pid)
    answers = await asyncio.gather(*(client() for _ in range(case.clients)))
    seconds = cpu_seconds(pid) - began
    assert {text_of(each) for some in answers for each in some} == {"".join(tokens(case.tokens))}
    units = case.clients * case.requests * (case.tokens if case.unit == "token" else 1)
    return seconds * 1e6 / units


async def costs(case, baseline):
    import aiohttp

    shrink = 10 if baseline == "litellm" else 1
    clients, requests = (max(scaled(n) // shrink, 1) for n in (case.clients, case.requests))
    case = case._replace(clients=clients, requests=requests)
    endpoint = command("sidecars.endpoint", case.pause)
    async with running(endpoint, stdout=asyncio.subprocess.PIPE) as upstream:
        base_url = f"http://127.0.0.1:{int(await upstream.stdout.readline())}/v1"
        async with (
            all_started(
                {name: middle(name, base_url) for name in ("seqlane", baseline)}
            ) as middles,
            aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0), headers={"Authorization": f"Bearer {KEY}"}
            ) as session,
        ):
            jobs = {name: (cost, session, *each, case) for name, each in middles.items()}
            return await in_turn(jobs, rounds=3)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("baseline", ["by-hand", "litellm"])
def test_cpu_of_the_middle(benchmark, report, baseline, name):
    if baseline == "litellm" and not shutil.which("litellm"):
        pytest.skip("litellm is not on PATH")
    case = CASES[name]
    floor = case.floor if baseline == "by-hand" else None
    report.costs(case.title, once(benchmark, costs, case, baseline), f"µs/{case.unit}", floor)
