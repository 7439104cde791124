"""Where `http_client` sends a request, and what comes back."""

import asyncio
import contextlib
import gc
import json
import re
import sys

import pytest

from ..http.support import DONE, delta, event, typed
from ..support import ROOT
from .support import (
    ANSWERS,
    ERROR_EVENTS,
    EVENTS,
    JSON,
    answering,
    cut,
    fails,
    half,
    playing,
    rate_limited,
    stream_error_in,
    whole,
)
from .ways import ASK, anthropic_events, openai_chat_events, openai_chat_plain, openai_client

# isort: split
import httpx2

import seqlane
from seqlane import BadRequestError, Fallback
from seqlane.http import Endpoint
from seqlane.sdk import http_client

openai = pytest.importorskip("openai")

STREAM = ASK | {"stream": True}
VERSION = {"anthropic-version": "2023-06-01"}
KEY = "plain-looking-words"


@contextlib.asynccontextmanager
async def direct(*scripts, **options):
    async with playing(*scripts) as server, http_client(**options) as http:
        yield http, server


@contextlib.asynccontextmanager
async def targeted(*scripts, dialect="chat", **options):
    """A client with one target, the server that its SDK names, and the target's server."""
    async with (
        playing(answering(b"{}", headers=JSON)) as named,
        playing(*scripts) as server,
        Endpoint(server.url(dialect), **options) as endpoint,
        http_client(endpoint) as http,
    ):
        yield http, named, server


async def test_a_call_goes_where_the_sdk_sent_it_with_its_query_and_headers():
    summaries = []
    async with direct(whole, on_done=summaries.append) as (http, server):
        extras = {"default_query": {"api-version": "a b"}, "default_headers": {"x-team": "red"}}
        await openai_client(http, server, **extras).chat.completions.create(**ASK)
    [seen], [summary] = server.seen, summaries
    assert (seen.target, json.loads(seen.body)) == ("/v1/chat/completions?api-version=a+b", ASK)
    assert (seen.headers["authorization"], seen.headers["x-team"]) == ("Bearer dummy", "red")
    assert seen.headers["user-agent"].startswith("AsyncOpenAI")
    assert (summary.error, summary.model, summary.usage.total_tokens) == (None, "m", 7)


async def test_calls_share_a_connection_until_the_client_closes():
    async with playing(whole, whole) as server:
        async with http_client() as http:
            assert await openai_chat_events(http, server) == await openai_chat_plain(http, server)
        assert len(server.connections) == 1
        await server.seen[0].closed.wait()


@pytest.mark.one_loop
async def test_a_reply_outlives_hundreds_of_other_urls():
    async with direct(half, *[whole] * 300) as (http, server):
        async with http.stream("POST", server.url(), json=STREAM) as response:
            for number in range(300):
                await http.post(server.url(), json=ASK, params={"n": number})
            server.seen[0].write(EVENTS["chat"][2], b"")
            assert await response.aread() == b"".join(EVENTS["chat"])
        # The client no longer has the oldest endpoints, whose connections close in their own time.
        for writer in server.connections:
            writer.close()
        await asyncio.gather(*(each.closed.wait() for each in server.seen))


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("GET", "/responses/resp_1?stream=true"),
        ("GET", "/chat/completions"),
        ("POST", "/embeddings"),
        ("POST", "/responses/compact"),
        ("POST", "/threads/thread_1/messages"),
    ],
)
async def test_any_other_request_is_left_alone(method, path):
    async with direct(answering(b"{}", headers=JSON)) as (http, named):
        response = await http.request(method, named.base_url + path, content=b"not JSON")
    assert (response.content, named.seen[0].body) == (b"{}", b"not JSON")


async def test_with_targets_another_request_takes_its_text_only_to_a_targets_origin():
    async with targeted(answering(b"{}", headers=JSON), api_key=KEY) as (http, named, server):
        refused = await http.post(named.base_url + "/responses/input_tokens", json=ASK)
        assert (refused.status_code, named.seen, server.seen) == (404, [], [])
        assert (await http.get(named.base_url + "/models")).content == b"{}"
        assert (await http.post(server.base_url + "/embeddings", json=ASK)).content == b"{}"
    assert "authorization" not in server.seen[0].headers


@pytest.mark.parametrize("path", ["/embeddings", "/chat/completions"])
async def test_the_environments_proxy_is_used(path, monkeypatch):
    answer = answering(json.dumps(ANSWERS["chat"]).encode(), headers=JSON)
    async with playing(answer) as proxy, playing() as server:
        monkeypatch.setenv("HTTP_PROXY", f"http://{proxy.address}")
        async with http_client() as http:
            await http.post(server.base_url + path, json=ASK)
    assert (proxy.seen[0].target, server.seen) == (server.base_url + path, [])


@pytest.mark.parametrize("path", ["/embeddings", "/chat/completions"])
async def test_a_redirect_is_followed_and_the_key_stays_with_its_origin(path):
    async with playing(answering(json.dumps(ANSWERS["chat"]).encode(), headers=JSON)) as new:
        moved = answering(status=307, headers={"Location": new.base_url + path})
        async with direct(moved) as (http, old):
            key = {"authorization": "Bearer dummy"}
            response = await http.post(old.base_url + path, json=ASK, headers=key)
    assert (response.json(), json.loads(new.seen[0].body)) == (ANSWERS["chat"], ASK)
    assert "authorization" not in new.seen[0].headers


async def test_a_target_gets_its_own_key_and_only_five_of_the_sdks_headers():
    kept = {"anthropic-version": "2030-01-01", "anthropic-beta": "a", "openai-beta": "b"}
    kept |= {"traceparent": "c", "tracestate": "d"}
    others = {"x-api-key": "dummy", "cookie": "a=b", "openai-organization": "org"}
    async with targeted(whole, dialect="messages", api_key=KEY) as (http, named, server):
        await http.post(f"{named.url('messages')}?beta=true", json=ASK, headers=kept | others)
    [seen] = server.seen
    assert (seen.target, json.loads(seen.body), named.seen) == ("/v1/messages", ASK, [])
    assert seen.headers.items() >= (kept | {"authorization": f"Bearer {KEY}"}).items()
    assert seen.headers.keys().isdisjoint(others)


async def test_each_dialect_goes_to_its_own_target():
    async with (
        playing() as named,
        playing(whole, whole) as server,
        Endpoint(server.url("chat")) as chat,
        Endpoint(server.url("messages")) as messages,
        http_client(Fallback([messages]), chat) as http,
    ):
        assert await openai_chat_events(http, named) == await anthropic_events(http, named)
        with pytest.raises(openai.NotFoundError, match="no target for the dialect responses"):
            await openai_client(http, named).responses.create(model="m", input="hi")
    assert [each.target for each in server.seen] == ["/v1/chat/completions", "/v1/messages"]
    assert named.seen == []


async def test_bad_arguments_are_refused():
    async with playing() as server, Endpoint(server.url()) as chat:
        with pytest.raises(ValueError, match="two targets have the dialect chat"):
            http_client(chat, Fallback([chat]))
        with pytest.raises(ValueError, match="on_done cannot go with targets"):
            http_client(chat, on_done=print)
        with pytest.raises(ValueError, match="first_chunk_timeout must be above zero"):
            http_client(first_chunk_timeout=0)
        with pytest.raises(TypeError, match="on_done must be a plain function"):
            http_client(on_done=asyncio.sleep)
        client = seqlane.testing.FakeClient("demo", ["fake/x"])
        provider = seqlane.Resolver([client]).resolve("plugin/demo/fake/x")
        for target in (server.url(), [chat], provider, Fallback([provider])):
            with pytest.raises(TypeError, match="must be an Endpoint or a Fallback of endpoints"):
                http_client(target)


async def test_a_request_that_seqlane_refuses_is_a_400():
    async def refuse(headers, body):
        raise BadRequestError("no such thing here")

    async with targeted(prepare=refuse) as (http, named, server):
        with pytest.raises(openai.BadRequestError, match="no such thing here"):
            await openai_chat_plain(http, named)
        assert (await http.post(named.url(), content=b"[1")).status_code == 400
    assert server.seen == []


@pytest.mark.one_loop
async def test_only_the_sdk_retries_and_it_retries_a_cut_before_any_content():
    async with direct(rate_limited, answering(EVENTS["chat"][0]), whole) as (http, server):
        client = openai_client(http, server, max_retries=2)
        events = await client.chat.completions.create(**STREAM)
        assert len([each async for each in events]) == 4
    assert [each.headers["x-stainless-retry-count"] for each in server.seen] == ["0", "1", "2"]


async def test_when_all_targets_fail_the_sdk_gets_the_answer_that_the_fallback_chose():
    denied = answering(b"No", status=401, headers={"x-request-id": "second"})
    async with (
        playing(rate_limited, denied) as server,
        Endpoint(server.url()) as main,
        Endpoint(server.url()) as spare,
        http_client(Fallback([main, spare])) as http,
    ):
        response = await http.post(server.url(), json=ASK)
    assert (response.status_code, response.headers["retry-after-ms"]) == (429, "1")
    assert len(server.seen) == 2


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (201, json.dumps(ANSWERS["chat"], indent=1).encode()),
        (401, b'{"error": {"message": "Bad key", "code": "invalid_api_key"}, "more": 1}'),
        (413, b'{"error": {"code": "rate_limit_exceeded"}}'),
        (502, b"<html>\n<title>Bad Gateway</title>\n</html>"),
    ],
)
async def test_the_sdk_gets_the_endpoints_own_status_headers_and_body(status, body):
    headers = {"x-request-id": "req_0123456789abcdef0123456789abcdef", "x-left": "7"}
    script = answering(body, status=status, headers=JSON | headers)
    async with targeted(script, api_key=KEY) as (http, named, _):
        response = await http.post(named.url(), json=ASK)
    assert (response.status_code, response.headers) == (status, JSON | headers)
    assert response.content == body


@pytest.mark.parametrize("is_prepared", [False, True])
@pytest.mark.parametrize("status", [200, 401])
async def test_a_targets_secrets_are_masked_in_its_errors(status, is_prepared):
    async def add_key(headers, body):
        return headers | {"authorization": f"Bearer {KEY}"}, body

    document = {"error": {"message": f"I do not know {KEY} at all"}}
    body = event(**document) if status == 200 else json.dumps(document).encode()
    script = answering(body, status=status, headers={"x-echo": KEY * (status == 401)})
    options = {"prepare": add_key} if is_prepared else {"api_key": KEY}
    async with targeted(script, **options) as (http, named, _):
        with pytest.raises(openai.APIError) as raised:
            await openai_chat_events(http, named)
    assert re.fullmatch(r"I do not know \S+ at all", raised.value.body["message"])
    assert KEY not in str(raised.value)
    assert status == 200 or KEY not in raised.value.response.headers["x-echo"]


async def test_a_targets_cookie_and_redirect_are_dropped():
    async with playing() as elsewhere:
        headers = {"Set-Cookie": "a=1", "Location": elsewhere.url()}
        async with targeted(answering(status=307, headers=headers)) as (http, named, _):
            response = await http.post(named.url(), json=ASK)
    assert (response.status_code, list(response.headers)) == (307, ["content-type"])
    assert (elsewhere.seen, list(http.cookies)) == ([], [])


async def test_without_targets_each_cookie_is_kept():
    cookies = {"Set-Cookie": "a=1; expires=Fri, 01 Jan 2100 00:00:00 GMT", "set-cookie": "b=2"}
    async with direct(answering(*EVENTS["chat"], headers=cookies), whole) as (http, server):
        for _ in range(2):
            await openai_chat_events(http, server)
    assert server.seen[1].headers["cookie"] == "a=1; b=2"


@pytest.mark.parametrize("dialect", EVENTS)
async def test_an_error_event_is_passed_on_and_reading_past_it_raises(dialect):
    pieces = []
    async with (
        direct(fails) as (http, server),
        http.stream("POST", server.url(dialect), json=STREAM, headers=VERSION) as response,
    ):
        with pytest.raises(httpx2.ReadError) as raised:
            async for piece in response.aiter_bytes():
                pieces.append(piece)
    assert b"".join(pieces) == b"".join([*EVENTS[dialect][:2], ERROR_EVENTS[dialect]])
    assert raised.value.__cause__.code == "server_error"


@pytest.mark.parametrize(
    "failure", [ERROR_EVENTS["responses"], typed("error", code="server_error", message="Oh")]
)
async def test_a_responses_failure_before_any_content_comes_after_a_start(failure):
    kinds = []
    async with direct(answering(EVENTS["responses"][0], failure)) as (http, server):
        with pytest.raises(openai.APIConnectionError) as raised:
            async with openai_client(http, server).responses.stream(model="m", input="a") as stream:
                async for each in stream:
                    kinds.append(each.type)
    assert kinds == ["response.created", failure.split()[1].decode()]
    assert stream_error_in(raised.value).code == "server_error"


@pytest.mark.parametrize("ask", [ASK, STREAM], ids=["plain", "streamed"])
async def test_a_lasting_error_in_a_200s_body_has_its_own_status_and_is_not_retried(ask):
    body = json.dumps({"error": {"message": "Too long", "code": "context_length_exceeded"}})
    async with direct(answering(body.encode(), headers=JSON)) as (http, server):
        with pytest.raises(openai.BadRequestError, match="Too long"):
            await openai_client(http, server, max_retries=2).chat.completions.create(**ask)
    assert len(server.seen) == 1


async def test_a_server_that_is_down_is_a_connection_error():
    async with playing() as server:
        pass
    async with http_client() as http:
        with pytest.raises(openai.APIConnectionError) as raised:
            await openai_chat_events(http, server)
    assert stream_error_in(raised.value).retryable


async def test_a_large_event_arrives_whole():
    events = delta(content="é" * 1_000_000) + DONE
    async with direct(answering(events)) as (http, server):
        assert (await http.post(server.url(), json=STREAM)).content == events


@pytest.mark.parametrize("how", ["closed unread", "closed", "dropped"])
async def test_leaving_a_response_cancels_its_stream(how):
    done = asyncio.Queue()
    async with direct(half, on_done=done.put_nowait) as (http, server):
        events = await openai_client(http, server).chat.completions.create(**STREAM)
        if how == "closed":
            await anext(events)
        if how == "dropped":
            del events
            gc.collect()
        else:
            await events.close()
        await server.seen[0].closed.wait()
        assert (await done.get()).error.reason == "cancelled"


async def test_cancelling_the_wait_for_the_first_chunk_cancels_the_stream():
    begun = asyncio.Event()
    async with direct(lambda exchange: (exchange.begin(), begun.set())) as (http, server):
        call = asyncio.create_task(openai_chat_events(http, server))
        await begun.wait()
        call.cancel()
        await server.seen[0].closed.wait()


async def test_closing_the_client_closes_no_target():
    async with playing(whole) as server, Endpoint(server.url()) as endpoint:
        await http_client(endpoint).aclose()
        async with endpoint.stream(STREAM) as stream:
            assert (await stream.collect()).text == "Hello there"


@pytest.mark.one_loop
async def test_the_manuals_programs_print_a_reply_and_raise_at_a_cut(monkeypatch):
    async def run(program):
        pipe = asyncio.subprocess.PIPE
        child = await asyncio.create_subprocess_exec(
            sys.executable, "-c", program, stdout=pipe, stderr=pipe
        )
        return [each.decode() for each in await child.communicate()]

    first, second = re.findall(r"```python\n(.*?)```", (ROOT / "docs/sdk.md").read_text(), re.S)
    async with playing(cut, rate_limited) as main, playing(whole) as spare:
        monkeypatch.setenv("OPENAI_API_KEY", "dummy")
        monkeypatch.setenv("OPENAI_BASE_URL", main.base_url)
        monkeypatch.setenv("MODEL_URL", main.url())
        monkeypatch.setenv("SPARE_URL", spare.url())
        output, errors = await run(first)
        assert output == "Hello"
        assert errors.splitlines()[-1].startswith("openai.APIConnectionError")
        assert await run(second) == ["Hello there\n", ""]
