"""The gateway under uvicorn, read by the `openai` client."""

import asyncio
import contextlib
import json
import re
import sys
import urllib.parse

import pytest

from ..gateway import running_gateway
from ..support import CHILDREN, REF, is_running, until

pytest.importorskip("fastapi")
pytest.importorskip("uvicorn")
openai = pytest.importorskip("openai")
pytestmark = pytest.mark.one_loop

TOOLS = [{"type": "function", "function": {"name": name}} for name in ("ls", "cat")]


@pytest.fixture(scope="module", autouse=True)
def no_proxy():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        yield


@pytest.fixture(scope="module")
def notes(tmp_path_factory):
    return tmp_path_factory.mktemp("gateway") / "notes"


@contextlib.contextmanager
def started(notes, **options):
    model = [sys.executable, CHILDREN / "model.py"]
    with running_gateway(model, NOTES=str(notes), HEARTBEAT_SECONDS="0.05", **options) as gateway:
        yield gateway
    assert not any(map(is_running, re.findall(r"started (\d+)", notes.read_text())))


@pytest.fixture(scope="module")
def gateway(notes):
    with started(notes, app="wrapped_gateway:app") as gateway:
        yield gateway


def client_of(gateway):
    return openai.AsyncOpenAI(base_url=gateway.url, api_key="unused", max_retries=0)


def chat(prompt, **fields):
    return {"model": REF, "messages": [{"role": "user", "content": prompt}]} | fields


async def said(client, **body):
    return (await client.chat.completions.create(**body)).choices[0].message.content


async def test_models_are_listed(gateway):
    async with client_of(gateway) as client:
        assert [model.id async for model in client.models.list()] == [REF]


async def test_parameters_reach_the_model(gateway):
    options = {"stop": ["."], "seed": 1}
    async with client_of(gateway) as client:
        text = await said(client, **chat("options", user="ann", reasoning_effort="low", **options))
    assert json.loads(text) == [options, {"user": "ann"}, "low"]


@pytest.mark.parametrize("streamed", [False, True])
async def test_the_clients_own_message_can_be_sent_back(gateway, streamed):
    body = chat("é", tools=TOOLS)
    async with client_of(gateway) as client:
        if streamed:
            options = {"include_usage": True}
            async with client.chat.completions.stream(**body, stream_options=options) as stream:
                answer = await stream.get_final_completion()
        else:
            answer = await client.chat.completions.create(**body)
        [choice] = answer.choices
        assert (choice.message.role, choice.message.content) == ("assistant", "user said é")
        assert [call.function.name for call in choice.message.tool_calls] == ["ls", "cat"]
        assert (choice.finish_reason, answer.usage.total_tokens) == ("tool_calls", 3)
        result = {"role": "tool", "tool_call_id": "call_0", "content": "done"}
        messages = [*body["messages"], choice.message, result]
        assert await said(client, model=REF, messages=messages) == "c2ln dG9vbA done"


@pytest.mark.parametrize("stream", [False, True])
async def test_a_failure_before_the_first_chunk_chooses_the_status(gateway, stream):
    async with client_of(gateway) as client:
        create = client.chat.completions.create
        with pytest.raises(openai.NotFoundError, match=r"the model was not found$"):
            await create(**chat("hi", stream=stream, model="absent"))
        with pytest.raises(openai.BadRequestError, match="temperature"):
            await create(**chat("hi", stream=stream, temperature=-1))
        with pytest.raises(openai.BadRequestError, match="too long") as caught:
            await create(**chat("too long", stream=stream))
        assert caught.value.code == "context_length_exceeded"
        with pytest.raises(openai.RateLimitError) as caught:
            await create(**chat("too many", stream=stream))
        assert caught.value.response.headers["retry-after"] == "60"


@pytest.mark.parametrize("content", [b"{", b"[]", b"\xff", b"[" * 100_000], ids=range(4))
async def test_a_body_that_is_no_request_is_refused(gateway, content):
    async with client_of(gateway) as client:
        with pytest.raises(openai.BadRequestError):
            await client.post("/chat/completions", cast_to=object, content=content)


@pytest.mark.parametrize(
    ("ending", "saying"), [(b', "top_p": NaN}', "NaN is no number"), (b",}", "line 1 column")]
)
async def test_a_body_that_is_almost_json_is_refused_with_the_cause(gateway, ending, saying):
    content = json.dumps(chat("hi")).encode()[:-1] + ending
    async with client_of(gateway) as client:
        with pytest.raises(openai.BadRequestError, match=saying):
            await client.post("/chat/completions", cast_to=object, content=content)


@pytest.mark.parametrize(
    ("kind", "size", "status"), [("text/plain", 1, 415), ("application/json", 17 << 20, 413)]
)
async def test_a_body_of_another_type_or_over_the_limit_is_refused(gateway, kind, size, status):
    content, options = json.dumps(chat("x" * size)).encode(), {"headers": {"Content-Type": kind}}
    async with client_of(gateway) as client:
        with pytest.raises(openai.APIStatusError) as caught:
            await client.post("/chat/completions", cast_to=object, content=content, options=options)
    assert caught.value.status_code == status


async def test_a_silent_model_is_waited_for_once(tmp_path):
    with started(tmp_path / "notes", IDLE_SECONDS="0.2") as gateway:
        async with client_of(gateway) as client:
            with pytest.raises(
                openai.InternalServerError, match="did not answer in time"
            ) as caught:
                await said(client, **chat("think"))
    assert caught.value.status_code == 504
    assert (tmp_path / "notes").read_text().count("waiting") <= 1


async def test_the_log_tells_of_a_crash_and_not_of_a_client_that_left_mid_request(tmp_path):
    with started(tmp_path / "notes", LOG_LEVEL="WARNING") as gateway:
        url = urllib.parse.urlsplit(gateway.url)
        reader, writer = await asyncio.open_connection(url.hostname, url.port)
        writer.write(b"POST /v1/chat/completions HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n")
        writer.write(b"Content-Type: application/json\r\n\r\n{")
        writer.write_eof()
        await reader.read()
        writer.close()
        async with client_of(gateway) as client:
            with pytest.raises(openai.InternalServerError):
                await said(client, **chat("crash"))
        assert re.match("WARNING:seqlane:.*exited", gateway.process.stderr.readline())


async def test_a_passing_failure_is_retried(gateway):
    async with client_of(gateway) as client:
        assert await said(client, **chat("busy once")) == "user said busy once"


async def test_a_later_failure_is_an_error_event(gateway):
    async with client_of(gateway) as client:
        events = await client.chat.completions.create(**chat("fail", stream=True))
        with pytest.raises(openai.APIError, match=r"^the request failed$"):
            _ = [event async for event in events]


async def test_a_crash_shows_no_stderr_and_the_next_request_is_served(gateway):
    async with client_of(gateway) as client:
        with pytest.raises(openai.InternalServerError, match="unavailable") as caught:
            await said(client, **chat("crash"))
        assert "prompt" not in caught.value.response.text
        assert await said(client, **chat("hi")) == "user said hi"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("verb", ["think", "stall"])
async def test_a_client_that_leaves_cancels_the_model(gateway, notes, verb, stream):
    async def read():
        async for _ in await client.chat.completions.create(**chat(prompt, stream=stream)):
            pass

    prompt = f"{verb} {stream}"
    async with client_of(gateway) as client:
        reader = asyncio.create_task(read())
        await until(lambda: f"waiting: {prompt}" in notes.read_text())
        reader.cancel()
        await asyncio.wait([reader])
    await until(lambda: f"cancelled: {prompt}" in notes.read_text())


async def test_each_worker_has_a_sidecar_and_sigterm_ends_a_quiet_stream(tmp_path):
    with started(tmp_path / "notes", workers=2, GRACE_SECONDS="0.1") as gateway:
        assert (tmp_path / "notes").read_text().count("started") == 2
        async with client_of(gateway) as client:
            raw = client.chat.completions.with_streaming_response
            async with raw.create(**chat("stall", stream=True)) as response:
                lines = response.iter_lines()
                while await anext(lines) != ": heartbeat":
                    pass
                gateway.process.terminate()
                *_, last = [line async for line in lines if line.startswith("data:")]
        assert json.loads(last.removeprefix("data:"))["error"]["type"] == "server_error"
        await asyncio.to_thread(gateway.process.wait)
