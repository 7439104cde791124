"""The bridge's HTTP, against a loopback endpoint."""

import asyncio
import contextlib
import json

import pytest

from seqlane import (
    Limits,
    Message,
    OpenParams,
    ProviderFailedError,
    Request,
    StreamError,
    StreamInterruptedError,
)

from ..support import assert_hides
from .support import DONE, delta, event, finish, upstream

pytest.importorskip("aiohttp")
from seqlane.openai._endpoint import Endpoint

pytestmark = pytest.mark.one_loop

# It has no shape that would give it away.
KEY = "plain/words+only"
HI = delta(content="hi")


@contextlib.asynccontextmanager
async def calling(url, key=KEY, **limits):
    """Gives a function that starts a call, whose result is the reply's text."""

    async def read(prompt):
        request = Request([Message("user", prompt)])
        call = OpenParams(stream_id="s", provider_ref="plugin/p/m", request=request)
        return "".join([item async for item in endpoint.reply("m", call) if isinstance(item, str)])

    endpoint = Endpoint(url, key, Limits(**limits))
    async with endpoint.connections():
        yield lambda prompt="hi": asyncio.create_task(read(prompt))


@pytest.mark.parametrize(
    ("path", "target"),
    [
        ("", "/chat/completions"),
        ("/v1/", "/v1/chat/completions"),
        ("/v1/chat/completions", "/v1/chat/completions"),
        ("/a%2Fb?api-version=1", "/a%2Fb/chat/completions?api-version=1"),
    ],
)
async def test_the_request_goes_to_the_base_url_with_the_key(path, target, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login ann password other")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    async with upstream() as server, calling(f"http://{server.address}{path}") as call:
        reply, exchange = call(), await server.request()
        exchange.answer(HI, DONE, headers={"Content-Type": "text/plain"})
        assert (await reply, exchange.target) == ("hi", target)
        assert exchange.headers["authorization"] == f"Bearer {KEY}"


async def test_a_server_that_closes_after_a_stream_without_saying_so_costs_no_request():
    async with upstream() as server, calling(server.url) as call:
        reply, first = call(), await server.request()
        first.begin()
        first.write(HI, DONE, b"")
        await reply
        reply = call()
        assert await first.reader.read(1) == b""
        (await server.request()).answer(HI, DONE)
        assert await reply == "hi"


async def test_done_ends_a_reply_whose_body_stays_open():
    async with upstream() as server, calling(server.url) as call:
        reply, exchange = call(), await server.request()
        exchange.begin()
        exchange.write(HI, DONE)
        assert await reply == "hi"


async def test_neither_streams_nor_sizes_are_capped_by_the_http_client():
    large = "x" * (3 << 20)
    async with upstream() as server, calling(server.url) as call:
        replies = [call(large), *(call() for _ in range(119))]
        for exchange in [await server.request() for _ in replies]:
            said = exchange.body["messages"][0]["content"]
            exchange.answer(delta(content=said), DONE, headers={"X-Long": "x" * 20_000})
        assert await asyncio.gather(*replies) == [large, *["hi"] * 119]


@pytest.mark.parametrize(("status", "saying"), [(200, "limit of 2097152 bytes"), (400, "400: xxx")])
async def test_an_endless_body_is_refused(status, saying):
    async with upstream() as server, calling(server.url, max_frame_bytes=1 << 20) as call:
        reply, exchange = call(), await server.request()
        exchange.begin(status)
        exchange.write(b"x" * (3 << 20))
        with pytest.raises(ProviderFailedError, match=saying) as caught:
            await reply
        assert len(str(caught.value)) < 2100
        await exchange.closed()


@pytest.mark.parametrize("body", [b"Please sign in\n", b"<p>Please sign in", b'{"do": "sign in"}'])
async def test_a_body_that_is_no_stream_is_reported_though_it_never_ends(body, monkeypatch):
    monkeypatch.setattr("seqlane.openai._endpoint._ERROR_BODY_SECONDS", 0.01)
    async with upstream() as server, calling(server.url) as call:
        reply, exchange = call(), await server.request()
        exchange.begin(headers={"Content-Type": "text/html"})
        exchange.write(body)
        with pytest.raises(ProviderFailedError, match=r"not an event stream: .*sign in"):
            await reply


@pytest.mark.parametrize("sent", [b"", b"not HTTP\r\n\r\n", None])
async def test_a_lost_connection_interrupts(sent):
    async with upstream() as server, calling(f"{server.url}?k=private") as call:
        reply, exchange = call(), await server.request()
        if sent is None:
            exchange.begin()
            exchange.write(HI)
        else:
            exchange.writer.write(sent)
        exchange.writer.close()
        with pytest.raises(StreamInterruptedError, match="the endpoint") as caught:
            await reply
        assert "private" not in str(caught.value)


async def test_a_connection_lost_after_the_finish_reason_costs_nothing():
    async with upstream() as server, calling(server.url) as call:
        reply, exchange = call(), await server.request()
        exchange.begin()
        exchange.write(HI, finish())
        exchange.writer.close()
        assert await reply == "hi"


async def test_a_redirect_is_reported_and_not_followed():
    async with upstream() as server, calling(server.url) as call:
        reply = call()
        (await server.request()).answer(status=307, headers={"Location": "/v2"})
        with pytest.raises(ProviderFailedError, match="307: /v2"):
            await reply


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (401, json.dumps({"error": {"message": f"who is {KEY}?", "code": KEY}}).encode()),
        (500, f"{'.' * 1965} {KEY}".encode()),
        (200, f"<p>{KEY}</p>".encode()),
        (200, event(error=KEY).replace(b"/", b"\\/")),
        (200, f"data: {KEY}\n\n".encode()),
    ],
    ids=["refusal", "at the cut", "page", "error event", "invalid event"],
)
async def test_a_key_that_is_quoted_back_is_masked(status, body):
    async with upstream() as server, calling(server.url) as call:
        reply = call()
        (await server.request()).answer(body, status=status)
        with pytest.raises(StreamError, match=r"\[RED") as caught:
            await reply
        assert_hides(caught.value, KEY)
        assert KEY[:5] not in str(caught.value)


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY", "ALL_PROXY"])
async def test_the_proxy_variables_are_honoured(variable, monkeypatch):
    async with upstream() as server, upstream() as proxy:
        monkeypatch.setenv(variable, f"http://ann:secret@{proxy.address}")
        async with calling(server.url) as call:
            reply, exchange = call(), await proxy.request()
            exchange.answer(HI, DONE)
            assert (await reply, exchange.target) == ("hi", f"{server.url}/chat/completions")
            assert exchange.headers["proxy-authorization"] == "Basic YW5uOnNlY3JldA=="

        monkeypatch.setenv("no_proxy", "other.test, 127.0.0.1")
        async with calling(server.url) as call:
            reply = call()
            (await server.request()).answer(HI, DONE)
            assert await reply == "hi"


@pytest.mark.parametrize(("status", "retryable"), [(407, False), (502, True)])
async def test_a_proxy_that_refuses_a_tunnel_is_reported(status, retryable, monkeypatch):
    async with upstream() as server, upstream() as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"ann:two-words@{proxy.address}")
        async with calling(f"https://{server.address}") as call:
            reply, exchange = call(), await proxy.request()
            exchange.answer(status=status)
            with pytest.raises(StreamError, match=str(status)) as caught:
                await reply
        assert (exchange.target, caught.value.retryable) == (server.address, retryable)
        assert "authorization" not in exchange.headers
        assert_hides(caught.value, "two-words")


@pytest.mark.parametrize(
    ("url", "key", "saying"),
    [
        (KEY, "", "must start with http"),
        ("http://", "", "base URL"),
        ("http://127.0.0.1:port", "", "not a URL"),
        ("http://ann:words+only@127.0.0.1", "", "credentials"),
        ("http://127.0.0.1", f"{KEY}\r\nX-Other: header", "printable"),
    ],
)
def test_bad_settings_are_refused_without_quoting_them(url, key, saying):
    with pytest.raises(ValueError, match=saying) as caught:
        Endpoint(url, key, Limits())
    assert_hides(caught.value, KEY)
