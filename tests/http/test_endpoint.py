"""What an `Endpoint` sends, how it uses connections, and what it does when they fail."""

import asyncio
import contextvars
import gc
import json
import socket
import types
import weakref

import pytest

from seqlane import BadRequestError, Fallback, Limits, ProviderFailedError, StreamInterruptedError

from ..support import asking, assert_hides, interrupted, set_constant, until
from .support import (
    ASK,
    DONE,
    HI,
    ROLE,
    Endpoint,
    asked,
    connected,
    delta,
    event,
    read,
    upstream,
)

# It has no shape that would give it away.
KEY = "plain/words+only"
# Its order, spaces, number and escapes would not survive being parsed and written again.
BODY = rb"""{"messages": [{"role": "user", "content": [{"type": "text", "text": "\u00e9"},
  {"type": "image_url", "image_url": {"url": "a", "detail": "low"}},
  {"type": "text", "text": "b", "cache_control": {"type": "ephemeral"}}]},
  {"role": "assistant", "reasoning_content": "", "prefix": true, "model": "inner"}],
 "model" : "m", "max_tokens": 1200.0, "user": "u", "top_p": 0.10, "stream":true}"""


async def sent(body=ASK, dialect="chat", headers=None, **options):
    """The request that an endpoint with these options sends."""
    async with connected(dialect, headers=options.pop("own", None), **options) as pair:
        reading, exchange = await asked(*pair, body, headers=headers)
        exchange.answer()
        await reading
        return exchange


async def test_a_body_is_sent_unchanged_but_for_the_model():
    assert (await sent(BODY)).body == BODY
    assert (await sent(BODY, model='a"b')).body == BODY.replace(b'"m",', b'"a\\"b",')
    assert (await sent(b" {}", model="x")).body == b' {"model":"x"}'
    twice = rb'{"model":1,"mod\u0065l":2}'
    assert (await sent(twice, model="x")).body == rb'{"model":"x","mod\u0065l":"x"}'
    parsed = json.loads(BODY)
    assert json.loads((await sent(types.MappingProxyType(parsed))).body) == parsed


async def test_the_key_goes_as_a_bearer_token_alone_and_never_comes_from_outside(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    assert "authorization" not in (await sent()).headers
    chat = (await sent(api_key=f" {KEY}\n")).headers
    assert (chat["authorization"], "x-api-key" in chat) == (f"Bearer {KEY}", False)
    messages = (await sent(dialect="messages", api_key=KEY)).headers
    assert (messages["authorization"], "x-api-key" in messages) == (f"Bearer {KEY}", False)
    assert messages["anthropic-version"] == "2023-06-01"


async def test_a_calls_headers_win_but_cannot_change_the_framing():
    headers = {"x-a": "call", "Content-Length": "1", "Accept-Encoding": "gzip"}
    exchange = await sent(BODY, own={"X-A": "own", "X-B": "own"}, headers=headers)
    got = [exchange.headers[name] for name in ("x-a", "x-b", "accept-encoding")]
    assert (got, exchange.body) == (["call", "own", "identity"], BODY)


async def test_the_url_is_used_whole_and_its_user_and_query_are_in_no_message():
    async with upstream() as server:
        url = f" http://ann:{'two-words'}@{server.address}/a%2Fb/talk?sig=private "
        async with Endpoint(url, dialect="chat") as endpoint:
            reading, exchange = await asked(server, endpoint)
            exchange.answer(status=404)
            error = (await reading).error
    assert exchange.target == "/a%2Fb/talk?sig=private"
    assert exchange.headers["authorization"] == "Basic YW5uOnR3by13b3Jkcw=="
    assert endpoint.ref == f"http://{server.address}/a%2Fb/talk"
    assert str(error).endswith(f"{endpoint.ref}: the provider failed: the endpoint answered 404")
    assert error.public_message == "the provider does not have something that the request names"


@pytest.mark.parametrize(
    ("url", "options", "saying"),
    [
        (KEY, {}, "starts with http"),
        ("http://127.0.0.1:port/messages", {}, "starts with http"),
        ("http://127.0.0.1 /messages", {}, "starts with http"),
        (f"http://127.0.0.1/v1?key={KEY}", {}, "must end in one of /chat/completions, "),
        ("http://127.0.0.1", {"dialect": KEY}, "dialect must be one of chat, "),
        ("http://a:b@127.0.0.1/messages", {"api_key": KEY}, "credentials"),
        ("http://127.0.0.1/messages", {"api_key": f"{KEY}\r\nX-Other: a"}, "printable"),
        ("http://127.0.0.1/messages", {"headers": {"a": f"{KEY}\n"}}, "header a has"),
        ("http://127.0.0.1/messages", {"headers": {f"a: {KEY}": ""}}, "name has"),
        ("http://127.0.0.1/messages", {"model": " "}, "model"),
    ],
)
def test_bad_settings_are_refused_without_quoting_them(url, options, saying):
    with pytest.raises(ValueError, match=saying) as caught:
        Endpoint(url, **options)
    assert_hides(caught.value, KEY)


def test_a_typed_request_is_refused():
    with pytest.raises(TypeError, match="not Request"):
        Endpoint("http://127.0.0.1/messages").stream(asking())


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (401, json.dumps({"error": {"message": f"who is {KEY}?", "code": KEY}}).encode()),
        (200, f"<p>{KEY}</p>".encode()),
        (200, event(error=KEY).replace(b"/", b"\\/")),
        (200, f"data: {KEY}\n\n".encode()),
    ],
    ids=["refusal", "page", "error event", "invalid event"],
)
@pytest.mark.one_loop
async def test_a_key_that_is_quoted_back_is_masked(status, body):
    for options, headers in [
        ({"api_key": KEY}, None),
        ({"headers": {"Api-Key": KEY}}, None),
        ({}, {"Authorization": f"Bearer {KEY}"}),
    ]:
        async with connected(**options) as pair:
            reading, exchange = await asked(*pair, headers=headers)
            exchange.answer(body, status=status)
            error = (await reading).error
        assert "[REDACTED]" in str(error)
        assert_hides(error, KEY)


async def test_a_query_that_is_quoted_back_is_masked_whatever_its_names():
    async with upstream() as server, Endpoint(f"{server.url()}?code=two-words") as endpoint:
        reading, exchange = await asked(server, endpoint)
        exchange.answer(f"Cannot POST {exchange.target}".encode(), status=400)
        assert_hides((await reading).error, "two-words")


async def test_a_stand_in_key_corrupts_no_error():
    async with connected(api_key="x") as pair:
        reading, exchange = await asked(*pair)
        exchange.answer(b'{"error": {"code": "context_length_exceeded"}}', status=400)
        assert (await reading).error.code == "context_length_exceeded"


async def test_a_connection_is_used_again_also_if_its_body_ends_after_the_reply():
    async with connected() as (server, endpoint):
        for status in (200, 400, 200):
            reading, exchange = await asked(server, endpoint)
            exchange.writer.write(b"HTTP/1.1 103 Early Hints\r\nContent-Length: 1\r\n\r\n")
            exchange.answer(HI, DONE, status=status)
            assert ((await reading).error is None) == (status == 200)
        reading, exchange = await asked(server, endpoint)
        exchange.begin()
        exchange.write(HI, DONE)
        assert (await reading).error is None
        exchange.write(b"")
        [connections] = endpoint._target._by_loop.values()  # noqa: SLF001
        await until(lambda: connections._idle)  # noqa: SLF001
        assert len(server.connections) == 1


@pytest.mark.parametrize("ending", [[], [b""]], ids=["open body", "idle"])
async def test_a_connection_that_is_not_needed_is_closed(ending, monkeypatch):
    set_constant(monkeypatch, "_LINGER_SECONDS", 0.01)
    set_constant(monkeypatch, "_KEEP_SECONDS", 0.01)
    async with connected() as pair:
        reading, exchange = await asked(*pair)
        exchange.begin()
        exchange.write(HI, DONE, *ending)
        assert (await reading).error is None
        await exchange.closed.wait()


@pytest.mark.parametrize(
    "answer",
    [b"", b"not HTTP\r\n\r\n", b"HTTP/1.1 101 X\r\nUpgrade: a\r\nConnection: upgrade\r\n\r\n"],
)
async def test_no_answer_interrupts(answer):
    async with connected() as pair:
        reading, exchange = await asked(*pair)
        exchange.writer.write(answer) if answer else exchange.writer.close()
        error = (await reading).error
    assert (type(error), "no answer from the endpoint" in str(error)) == (
        StreamInterruptedError,
        True,
    )


async def test_an_endpoint_that_is_down_is_not_named_to_the_caller():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        async with Endpoint(f"http://127.0.0.1:{unused.getsockname()[1]}/messages") as endpoint:
            error = (await read(endpoint.stream(ASK))).error
    assert (error.retryable, error.public_message) == (True, "the reply was interrupted")


async def test_a_bad_chunk_header_interrupts_at_once_after_what_came():
    async with connected(limits=Limits(idle_timeout=None)) as pair:
        reading, exchange = await asked(*pair)
        exchange.begin()
        exchange.write(HI)
        exchange.writer.write(b"zz\r\n")
        result = await reading
    assert (result.events, type(result.error)) == ([HI], StreamInterruptedError)
    assert "invalid HTTP" in str(result.error)


@pytest.mark.parametrize(
    "limits",
    [Limits(read_ahead_bytes=1000), Limits(max_stream_bytes=20_000), Limits(max_queued_chunks=4)],
)
@pytest.mark.parametrize("ending", [[DONE], []])
async def test_a_paused_reader_gets_all_that_came_before_the_connection_broke(
    limits, ending, any_tls
):
    events = [*(delta(content=f"{n:1000}") for n in range(100)), *ending]
    async with connected(limits=limits, tls=any_tls) as (server, endpoint):
        opening = asyncio.create_task(endpoint.stream(ASK))
        (exchange := await server.request()).break_off(*events)
        await until(lambda: not exchange.writer.transport.get_write_buffer_size())
        await (stream := await opening).ready()
        assert stream.stats.chunks < 50
        result = await read(stream)
    assert (result.events, result.error is None) == (events, bool(ending))


async def test_a_slow_reader_stops_the_reading_of_its_socket(any_tls):
    big = delta(content="x" * 10_000)
    async with connected(tls=any_tls) as (server, endpoint):
        opening = asyncio.create_task(endpoint.stream(ASK))
        (await server.request()).answer(*[big] * 2000, DONE)
        count, stream = 0, await opening
        async for _ in stream:
            count += 1
            await asyncio.sleep(0)
    assert (count, stream.stats.peak_backlog_bytes < 300_000) == (2001, True)


async def test_neither_streams_nor_sizes_are_capped_short_of_the_limits():
    large = {"stream": True, "say": "x" * (9 << 20)}
    async with connected() as (server, endpoint):
        bodies = [large, *({"stream": True, "say": str(n)} for n in range(1, 120))]
        readings = [asyncio.create_task(read(endpoint.stream(body))) for body in bodies]
        for exchange in [await server.request() for _ in readings]:
            said = json.loads(exchange.body)["say"]
            exchange.answer(delta(content=said), DONE, headers={"X-Long": "x" * 20_000})
        for body, reading in zip(bodies, readings, strict=True):
            assert (await reading).events == [delta(content=body["say"]), DONE]


@pytest.mark.parametrize(
    ("body", "head", "start", "saying"),
    [
        (ASK, {}, b"data: ", "over eight times Limits.max_frame_bytes"),
        ({}, {}, b'{"a": "', "over eight times Limits.max_frame_bytes"),
        (ASK, {"status": 400}, b"", "400: xxx"),
        (ASK, {"status": 307, "headers": {"Location": "/v2"}}, b"", "307: xxx"),
        (ASK, {"headers": {"Content-Encoding": "gzip"}}, b"", "encoded as gzip"),
        (ASK, {"headers": {"X-Long": "x" * 900_000}}, b"", "headers are over the limit"),
    ],
    ids=["event", "answer", "error", "redirect", "gzip", "headers"],
)
@pytest.mark.one_loop
async def test_a_body_that_cannot_be_taken_is_refused_without_its_end(body, head, start, saying):
    async with connected(limits=Limits(max_frame_bytes=25_000)) as pair:
        reading, exchange = await asked(*pair, body)
        exchange.begin(**head)
        exchange.write(start + b"x" * 200_001)
        assert saying in str((await reading).error)
        await exchange.closed.wait()


@pytest.mark.parametrize("page", [b"Please sign in\n", b"<p>Please sign in", b'{"do": "sign in"}'])
async def test_a_page_is_reported_though_it_never_ends(page, monkeypatch):
    set_constant(monkeypatch, "_ERROR_BODY_SECONDS", 0.01)
    async with connected() as pair:
        reading, exchange = await asked(*pair)
        exchange.begin()
        exchange.write(page)
        error = (await reading).error
    assert (type(error), "sign in" in str(error)) == (ProviderFailedError, True)


async def test_a_fallback_moves_on_unseen_and_passes_headers_and_metadata_on():
    summaries = []
    async with (
        connected(on_done=summaries.append) as (broken, first),
        connected(on_done=summaries.append, model="m2") as (working, second),
    ):
        options = {"headers": {"x-a": "b"}, "metadata": {"user": "ann"}}
        reading, exchange = await asked(broken, Fallback([first, second]), **options)
        exchange.break_off(delta(role="assistant"))
        (exchange := await working.request()).answer(ROLE, HI, DONE)
        assert (await reading).events == [ROLE, HI, DONE]
    assert (json.loads(exchange.body)["model"], exchange.headers["x-a"]) == ("m2", "b")
    assert [(each.ref, each.attempt, each.metadata, not each.error) for each in summaries] == [
        (first.ref, 1, {"user": "ann"}, False),
        (second.ref, 2, {"user": "ann"}, True),
    ]


async def test_a_reply_of_only_a_role_is_retried_and_an_empty_account_is_not():
    async with connected() as (server, endpoint):
        reading, exchange = await asked(server, endpoint, retries=5)
        exchange.answer(ROLE, DONE)
        (await server.request()).answer(b'{"error": {"code": "insufficient_quota"}}', status=429)
        assert (await reading).error.code == "insufficient_quota"
        assert server.exchanges.empty()


async def test_the_first_chunk_timeout_applies_only_to_a_reply_that_streams():
    async with connected() as (server, endpoint):
        whole, slow = await asked(server, endpoint, {}, first_chunk_timeout=0.01)
        assert (await read(endpoint.stream(ASK, first_chunk_timeout=0.05))).error.reason == "idle"
        slow.answer(b'{"choices": [{"finish_reason": "stop"}]}')
        assert (await whole).error is None


@pytest.mark.parametrize("way", ["cancel", "drop", "close"])
async def test_ending_a_stream_early_closes_its_connection(way):
    async with connected() as (server, endpoint):
        opening = asyncio.create_task(endpoint.stream(ASK))
        (exchange := await server.request()).begin()
        stream = await opening
        if way == "cancel":
            stream.cancel()
        elif way == "drop":
            del stream, opening
        else:
            await endpoint.aclose()
            for late in (stream.ready(), endpoint.stream(ASK, retries=3)):
                with interrupted("disconnected", "the endpoint is closed"):
                    await late
        await exchange.closed.wait()


async def test_an_idle_connection_keeps_nothing_of_a_request():
    user = contextvars.ContextVar("user")

    async def call(secret):
        user.set(secret)
        await read(endpoint.stream(ASK))

    async with connected() as (server, endpoint):
        secret = asyncio.Event()
        task, reference = asyncio.create_task(call(secret)), weakref.ref(secret)
        (await server.request()).answer(HI, DONE)
        await task
        del task, secret
        await asyncio.sleep(0)
        gc.collect()
        assert reference() is None


@pytest.mark.one_loop
async def test_one_endpoint_serves_several_loops():
    async with connected() as (server, endpoint):
        for _ in range(2):
            other = asyncio.create_task(asyncio.to_thread(asyncio.run, read(endpoint.stream(ASK))))
            (await server.request()).answer(HI, DONE, headers={"Connection": "close"})
            assert (await other).events == [HI, DONE]


@pytest.mark.parametrize(
    ("url", "saying"),
    [
        ("http://model.test/v1\r\n/responses", "line break at character 21"),
        ("http://model\t.test/v1/responses", "tab or a line break at character 13"),
        ("http://model.test:0/v1/responses", "must be a URL"),
    ],
)
def test_a_url_that_would_be_read_as_another_is_refused(url, saying):
    with pytest.raises(ValueError, match=saying):
        Endpoint(url)


@pytest.mark.parametrize("number", ["nan", "-inf"])
async def test_a_number_that_json_does_not_have_is_refused_with_its_place(number):
    async with connected() as (_, endpoint):
        with pytest.raises(BadRequestError) as raised:
            await endpoint.stream({"tools": [{"max": 1.0}, {"max": float(number)}]})
    assert str(raised.value).endswith(": body['tools'][1]['max'] is NaN or infinite")
