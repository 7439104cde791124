"""The example relay under uvicorn, between the official clients and loopback endpoints."""

import asyncio
import contextlib
import json
import re
import sys
from pathlib import Path

import pytest

from .relay import running_relay
from .support import ASK, DONE, PATHS, REPLIES, delta, typed, upstream, whole

aiohttp, anthropic, openai, *_ = map(
    pytest.importorskip, ["aiohttp", "anthropic", "openai", "fastapi", "uvicorn"]
)

pytestmark = pytest.mark.one_loop

MESSAGES = [{"role": "user", "content": "Hello"}]
OVERLOADED = typed("error", error={"type": "overloaded_error", "message": "node 7 is full"})


@contextlib.asynccontextmanager
async def relay(count=1, tls=None):
    async with contextlib.AsyncExitStack() as stack:
        servers = [
            await stack.enter_async_context(upstream(tls and tls.server())) for _ in range(count)
        ]
        urls = (server.base_url for server in servers)
        trust = {"SSL_CERT_FILE": tls.path} if tls else {}
        yield *stack.enter_context(running_relay(*urls, KEY_1="first-key", **trust)), *servers


async def read_text(address, dialect, texts):
    """Asks with the official client, and adds what it gives to `texts`."""
    options = {"api_key": "the-clients-key", "max_retries": 0}
    if dialect == "messages":
        async with anthropic.AsyncAnthropic(base_url=address, **options) as client:
            body = {"model": "m", "max_tokens": 9, "messages": MESSAGES, "betas": ["a", "b"]}
            async with client.beta.messages.stream(**body) as stream:
                async for text in stream.text_stream:
                    texts.append(text)
        return
    async with openai.AsyncOpenAI(base_url=f"{address}/v1", **options) as client:
        if dialect == "responses":
            async for event in await client.responses.create(**ASK, input="Hello"):
                texts += [event.delta] if event.type == "response.output_text.delta" else []
        else:
            async for event in await client.chat.completions.create(**ASK, messages=MESSAGES):
                texts += [choice.delta.content for choice in event.choices if choice.delta.content]


async def test_the_official_clients_get_a_reply_a_fallbacks_reply_or_an_error():
    async with relay(2) as (address, _, first, second):
        for dialect, (quiet, content, _) in REPLIES.items():
            reading = asyncio.create_task(read_text(address, dialect, texts := []))
            (refused := await first.request()).answer(*quiet, OVERLOADED)
            (answered := await second.request()).answer(*whole(dialect))
            await reading
            assert (texts, answered.target, answered.body) == (["hi"], PATHS[dialect], refused.body)
            assert refused.headers["authorization"] == "Bearer first-key"
            assert "key" not in str(answered.headers)
            if dialect == "messages":
                assert answered.headers["anthropic-beta"] == "a,b"

            errors = anthropic if dialect == "messages" else openai
            reading = asyncio.create_task(read_text(address, dialect, texts := []))
            (await first.request()).break_off(*quiet, content)
            with pytest.raises(errors.APIError, match="the reply was interrupted"):
                await reading
            assert texts == ["hi"]

            reading = asyncio.create_task(read_text(address, dialect, []))
            (await first.request()).answer(b'{"error": {"message": "Too long."}}', status=400)
            with pytest.raises(errors.BadRequestError, match="Too long"):
                await reading

            reading = asyncio.create_task(read_text(address, dialect, []))
            for server in (first, second):
                (await server.request()).answer(status=401)
            with pytest.raises(errors.APIStatusError) as caught:
                await reading
            assert caught.value.status_code == 424

            reading = asyncio.create_task(read_text(address, dialect, []))
            exchange = await first.request()
            reading.cancel()
            await exchange.closed.wait()


async def test_openais_stream_helper_raises_the_apis_error_when_a_response_is_cut():
    async def read():
        async with client.responses.stream(model="m", input="Hello") as stream:
            kinds.extend([(await anext(stream)).type for _ in range(len(quiet) + 2)])
            await stream.until_done()

    (quiet, content, _), kinds = REPLIES["responses"], []
    async with (
        relay() as (address, _, server),
        openai.AsyncOpenAI(base_url=f"{address}/v1", api_key="unused") as client,
    ):
        reading = asyncio.create_task(read())
        (await server.request()).break_off(*quiet, content)
        with pytest.raises(openai.APIError, match="the reply was interrupted"):
            await reading
    assert kinds[-1] == "response.failed"


async def test_a_request_that_should_not_be_relayed_reaches_no_endpoint():
    async def endless():
        for _ in range(33):
            yield b" " * (1 << 20)

    as_json = {"Content-Type": "application/json"}
    async with relay() as (address, _, server), aiohttp.ClientSession(address) as session:
        _, leaves = await asyncio.open_connection(*address.removeprefix("http://").split(":"))
        leaves.write(b"POST /v1/messages HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n")
        leaves.write(b"Content-Type: application/json\r\n\r\n{}")
        leaves.close()
        for path, data, headers, status in [
            ("/v1/files", b"{}", as_json, 404),
            ("/v1/messages", json.dumps(ASK), {"Content-Type": "text/plain"}, 415),
            ("/v1/messages", b"[]", as_json, 400),
            ("/v1/messages", endless(), as_json, 413),
        ]:
            async with session.post(path, data=data, headers=headers) as answer:
                assert answer.status == status
        assert server.connections == {}


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
async def test_a_40_mb_reply_to_a_slow_client_grows_the_process_by_under_10_mb(any_tls):
    def peak_bytes():
        status = Path(f"/proc/{process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) << 10

    async def relay_slowly(events):
        posting = asyncio.ensure_future(session.post(PATHS["chat"], json=ASK))
        (await server.request()).answer(*events)
        async with await posting as answer:
            received = 0
            while piece := await answer.content.read(1 << 16):
                received += len(piece)
                await asyncio.sleep(0.002)
        assert received == sum(map(len, events))

    event = delta(content="x" * 920)
    async with (
        relay(tls=any_tls) as (address, process, server),
        aiohttp.ClientSession(address) as session,
    ):
        await relay_slowly([event, DONE])
        before = peak_bytes()
        await relay_slowly([*[event] * (40_000_000 // len(event)), DONE])
        assert peak_bytes() - before < 10_000_000
