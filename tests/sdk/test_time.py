"""The SDK's timeouts and `first_chunk_timeout`, on a virtual clock."""

import asyncio
import contextlib

import pytest

from ..http.support import upstream
from ..virtual import block_loop, real_waits
from .support import EVENTS, half, stream_error_in, whole
from .ways import ASK, openai_client

# isort: split
import httpx2

from seqlane import Fallback
from seqlane.http import Endpoint
from seqlane.sdk import http_client

pytestmark = pytest.mark.virtual_time

QUIET, HELLO, REST = EVENTS["chat"]
PING = b": ping\n\n"


def now():
    return asyncio.get_running_loop().time()


@contextlib.asynccontextmanager
async def called(timeout, *, is_streamed=True, **options):
    """A call that has reached its server: the task that waits for its response, and the request."""
    async with upstream() as server, http_client(**options) as http:
        body = ASK | {"stream": is_streamed}
        request = http.build_request("POST", server.url(), json=body, timeout=timeout)
        with real_waits():
            sending = asyncio.create_task(http.send(request, stream=True))
            exchange = await server.request()
        yield sending, exchange


async def read(sending):
    return await (await sending).aread()


async def ping(exchange, times):
    for _ in range(times):
        exchange.write(PING)
        await asyncio.sleep(50)


@pytest.mark.parametrize("script", [id, lambda exchange: exchange.begin(), half])
@pytest.mark.parametrize("is_streamed", [True, False])
async def test_silence_is_a_read_timeout_that_closes_the_connection(script, is_streamed):
    timeout = httpx2.Timeout(60, connect=500)
    async with called(timeout, is_streamed=is_streamed) as (sending, exchange):
        script(exchange)
        began = now()
        with pytest.raises(httpx2.ReadTimeout, match="no byte within") as raised:
            await read(sending)
        assert now() - began == pytest.approx(60, abs=2)
        assert stream_error_in(raised.value).reason == "idle"
        await exchange.closed.wait()


async def test_any_byte_holds_the_read_timeout_off_for_hours():
    async with called(60) as (sending, exchange):
        reading = asyncio.create_task(read(sending))
        exchange.begin()
        for piece in (QUIET, HELLO):
            await ping(exchange, 100)
            assert not sending.done()
            exchange.write(piece)
        await ping(exchange, 100)
        exchange.write(REST, b"")
        assert await reading == QUIET + HELLO + REST


async def test_the_read_timeout_counts_only_while_the_sdk_waits():
    async with called(60) as (sending, exchange):
        half(exchange)
        response = await sending
        await asyncio.sleep(500)
        pieces = response.aiter_bytes()
        assert await anext(pieces) == QUIET + HELLO
        await asyncio.sleep(500)
        began = now()
        with pytest.raises(httpx2.ReadTimeout):
            await anext(pieces)
        assert now() - began == pytest.approx(60, abs=2)


async def test_a_blocked_loop_is_not_the_endpoints_silence():
    async with called(60) as (sending, exchange):
        block_loop(500)
        await asyncio.sleep(1)
        whole(exchange)
        assert await read(sending) == QUIET + HELLO + REST


@pytest.mark.parametrize("timeout", [None, httpx2.Timeout(5000, connect=5)])
async def test_without_targets_seqlanes_own_timeouts_do_not_apply(timeout):
    async with called(timeout) as (sending, exchange):
        reading = asyncio.create_task(read(sending))
        await asyncio.sleep(4000)
        half(exchange)
        await asyncio.sleep(4000)
        exchange.write(REST, b"")
        assert await reading == QUIET + HELLO + REST


async def test_first_chunk_timeout_is_a_read_timeout_that_no_ping_holds_off():
    async with called(600, first_chunk_timeout=120) as (sending, exchange):
        exchange.begin()
        exchange.write(QUIET)
        await ping(exchange, 3)
        with pytest.raises(httpx2.ReadTimeout, match="first_chunk_timeout=120"):
            sending.result()


async def test_the_sdks_connect_timeout_ends_a_handshake_that_hangs():
    openai = pytest.importorskip("openai")
    accepted = asyncio.Queue()
    server = await asyncio.start_server(lambda _, peer: accepted.put_nowait(peer), "127.0.0.1", 0)
    url = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
    async with server, http_client() as http:
        client = openai.AsyncOpenAI(base_url=url, api_key="dummy", max_retries=0, http_client=http)
        with real_waits():
            call = asyncio.create_task(client.chat.completions.create(**ASK))
            peer = await accepted.get()
        with contextlib.closing(peer), pytest.raises(openai.APITimeoutError) as raised:
            await call
    assert "no connection within the SDK's timeout, 5 s" in str(stream_error_in(raised.value))


async def test_a_fallback_moves_on_from_a_target_that_is_silent_for_the_read_timeout():
    async def is_tried(headers, body):
        tried.set()
        return headers, body

    tried = asyncio.Event()
    async with (
        upstream() as server,
        Endpoint(server.url()) as main,
        Endpoint(server.url(), prepare=is_tried) as spare,
        http_client(Fallback([main, spare])) as http,
    ):
        client = openai_client(http, server, timeout=60)
        with real_waits():
            call = asyncio.create_task(client.chat.completions.create(**ASK))
            await server.request()
        began = now()
        await tried.wait()
        assert now() - began == pytest.approx(60, abs=2)
        with real_waits():
            whole(await server.request())
            assert (await call).choices[0].message.content == "Hello there"
