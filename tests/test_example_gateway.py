"""The gateway under uvicorn with two workers, read by the `openai` client and by the bridge."""

import contextlib
import os
import re
import shlex
import subprocess
import sys
from types import SimpleNamespace

import pytest

import seqlane
from seqlane import Message, Request, Resolver, Sidecar, Tool, ToolCall

from .support import CHILDREN, REF, ROOT, asking, is_running, until

pytest.importorskip("fastapi")
pytest.importorskip("uvicorn")
openai = pytest.importorskip("openai")
pytestmark = pytest.mark.one_loop

EXAMPLES = ROOT / "docs" / "examples"


@pytest.fixture(scope="module", autouse=True)
def no_proxy():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        yield


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    notes = tmp_path_factory.mktemp("gateway") / "notes"
    sidecar = shlex.join([sys.executable, str(CHILDREN / "model.py")])
    env = os.environ | {"SIDECAR": sidecar, "NOTES": str(notes), "HEARTBEAT_SECONDS": "0.05"}
    command = [sys.executable, "-m", "uvicorn", "gateway:app", "--workers=2", "--no-access-log"]
    command += ["--host=127.0.0.1", "--port=0", "--timeout-worker-healthcheck=60"]
    with subprocess.Popen(
        command, cwd=EXAMPLES, env=env, stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            log = ""
            while log.count("startup complete") < 2:
                log += (line := server.stderr.readline())
                assert line, log
            yield SimpleNamespace(url=re.search(r"http://[\d.:]+", log)[0] + "/v1", notes=notes)
        finally:
            server.terminate()
        assert "Traceback" not in server.stderr.read()
    sidecars = re.findall(r"started (\d+)", notes.read_text())
    assert (len(sidecars), any(map(is_running, sidecars))) == (2, False)


def client_of(gateway):
    return openai.AsyncOpenAI(base_url=gateway.url, api_key="unused", max_retries=0)


def chat(prompt, **fields):
    return {
        "model": REF,
        "messages": [{"role": "user", "content": prompt}],
        "stream": True,
    } | fields


async def test_the_openai_client_reads_replies_from_both_workers(gateway):
    workers = set()
    while len(workers) < 2:
        async with client_of(gateway) as client:
            events = [
                event async for event in await client.chat.completions.create(**chat("worker"))
            ]
        *words, worker = "".join(event.choices[0].delta.content or "" for event in events).split()
        assert (words, events[-1].usage.total_tokens) == (["user", "said", "worker"], 3)
        workers.add(worker)


async def test_errors_reach_the_openai_client(gateway):
    async with client_of(gateway) as client:
        with pytest.raises(openai.NotFoundError, match=REF):
            await client.chat.completions.create(**chat("hi", model="absent"))
        with pytest.raises(openai.BadRequestError, match="temperature"):
            await client.chat.completions.create(**chat("hi", temperature=-1))
        with pytest.raises(openai.APIError, match="out of memory"):
            _ = [event async for event in await client.chat.completions.create(**chat("fail"))]


async def test_a_quiet_stream_gets_heartbeats_and_a_disconnect_cancels_it(gateway):
    async with client_of(gateway) as client:
        raw = client.chat.completions.with_streaming_response
        async with raw.create(**chat("stall directly")) as response:
            async for line in response.iter_lines():
                if line == ": heartbeat":
                    break
            assert "cancelled stall directly" not in gateway.notes.read_text()
    await until(lambda: "cancelled stall directly" in gateway.notes.read_text())


@contextlib.asynccontextmanager
async def bridge_to(gateway):
    env = {"OPENAI_BASE_URL": gateway.url, "OPENAI_API_KEY": "unused", "OPENAI_MODEL": REF}
    async with Sidecar(
        "bridge", [sys.executable, EXAMPLES / "openai_bridge.py"], env=env
    ) as sidecar:
        yield Resolver([sidecar]).resolve("plugin/bridge/openai/chat")


async def test_the_bridge_carries_text_reasoning_tool_calls_and_usage(gateway):
    tools = [Tool(name, "", {"type": "object"}) for name in ("ls", "cat")]
    async with bridge_to(gateway) as provider:
        reply = await (
            await provider.stream(Request([Message("user", "é")], tools=tools))
        ).collect()
        turns = [reply.to_message(), Message("tool", "done", tool_call_id="call_0")]
        follow_up = await (await provider.stream(Request(turns))).collect()
    assert (reply.text, reply.reasoning, follow_up.text) == (
        "user said é",
        "thinking",
        "tool said done",
    )
    assert reply.tool_calls == (ToolCall("call_0", "ls", "{}"), ToolCall("call_1", "cat", "{}"))
    assert (reply.usage.total_tokens, reply.finish_reason) == (3, "tool_calls")


async def test_failures_and_cancels_cross_the_bridge(gateway):
    async with bridge_to(gateway) as provider:
        with pytest.raises(seqlane.ProviderFailedError, match="out of memory"):
            await (await provider.stream(asking("fail"))).collect()
        async with provider.stream(asking("stall through the bridge")) as stream:
            await anext(stream.text())
        await until(lambda: "cancelled stall through the bridge" in gateway.notes.read_text())
