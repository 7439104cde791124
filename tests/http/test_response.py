"""`sse.events`, and `EventResponse` as a server would call it."""

import asyncio
import contextlib
import functools
import json
import re
import sys

import pytest

from seqlane import (
    Chunk,
    Limits,
    Opening,
    ProviderFailedError,
    ReplyStore,
    Router,
    SeqlaneError,
    StreamInterruptedError,
    ToolCall,
    UnknownReplyError,
    Usage,
    sse,
)

from ..support import complete, end_frame, interrupted, run_python, text, turns, until, waiting
from .support import ASK, DONE, HI, ROLE, connected, event, typed, upstream

pytest.importorskip("starlette")
from starlette.background import BackgroundTask
from starlette.middleware.gzip import GZipMiddleware

from seqlane.starlette import EventResponse, error_handler


async def written(stream):
    return b"".join([piece async for piece in sse.events(stream)]).decode()


async def test_an_event_goes_as_it_is_and_no_text_can_add_a_field():
    chunks = [Chunk("event", " a\r\nid: 1\n\nevent: b\r", name="n"), Chunk("event", "")]
    assert await written(complete(chunks)) == (
        "event: n\ndata:  a\ndata: id: 1\ndata: \ndata: event: b\ndata: \n\ndata: \n\n"
    )


async def test_any_other_chunk_is_named_by_its_type_and_has_one_line_of_json():
    call = {"id": "c", "name": "f", "arguments": "{\n}"}
    chunks = [
        text("a\n\ndata: é\u2028\x85"),
        Chunk("reasoning", signature="c2ln"),
        Chunk("tool_call", tool_call=ToolCall(**call)),
        Chunk("usage", usage=Usage(total_tokens=3, finish_reason="stop")),
    ]
    lines = (await written(complete(chunks))).splitlines()
    assert lines[::3] == [f"event: {chunk.type}" for chunk in chunks]
    *data, last = (json.loads(line.removeprefix("data: ")) for line in lines[1::3])
    assert data == [
        {"text": chunks[0].text},
        {"text": "", "signature": "c2ln"},
        {"tool_call": call},
    ]
    assert Usage(**last["usage"]) == chunks[3].usage


async def test_a_failure_is_a_last_event_named_error():
    stream = (router := Router()).open()
    router.route_chunk(stream.id, 1, text("a"))
    router.feed(end_frame(stream.id, 1, error="db-7 is down", interrupted=True))
    name, data = (await written(stream)).split("\n\n")[1].split("\n")
    assert name == "event: error"
    assert json.loads(data[6:])["error"]["message"] == "the reply was interrupted"


@pytest.mark.virtual_time
async def test_a_heartbeat_follows_each_stretch_of_silence():
    loop, stream = asyncio.get_running_loop(), (router := Router()).open()
    start = loop.time()
    loop.call_later(10, router.route_chunk, stream.id, 1, text("a"))
    loop.call_later(45, router.route_end, stream.id, 1)
    seen = [(round(loop.time() - start), piece) async for piece in sse.events(stream)]
    assert seen[1:] == [(25, b": heartbeat\n"), (40, b": heartbeat\n")]


@pytest.mark.parametrize("reads", [0, 1])
async def test_closing_the_events_cancels_the_stream(reads):
    stream = (router := Router()).open()
    router.route_chunk(stream.id, 1, text("a"))
    events = sse.events(stream)
    for _ in range(reads):
        await anext(events)
    await events.aclose()
    assert router.active == 0


class Client:
    """The server's half of one request."""

    def __init__(self, response, *, is_stalled=False):
        self.messages, self.leaves, self._is_stalled = asyncio.Queue(), asyncio.Event(), is_stalled
        self.task = asyncio.create_task(response({"type": "http"}, self._receive, self._send))

    async def _receive(self):
        await self.leaves.wait()
        return {"type": "http.disconnect"}

    async def _send(self, message):
        self.messages.put_nowait(message)
        if self._is_stalled and message.get("more_body"):
            await asyncio.Future()

    async def answer(self):
        await self.task
        start, *bodies = (self.messages.get_nowait() for _ in range(self.messages.qsize()))
        assert not bodies[-1].get("more_body")
        headers = {name.decode(): value.decode() for name, value in start["headers"]}
        assert len(headers) == len(start["headers"])
        return start["status"], headers, b"".join(message["body"] for message in bodies)


async def answer_to(*pieces, body=ASK, **options):
    async with connected() as (server, endpoint):
        client = Client(EventResponse(endpoint.stream(body), headers={"Cache-Control": "no-store"}))
        (await server.request()).answer(*pieces, **options)
        return await client.answer()


async def test_events_go_with_headers_that_keep_proxies_from_holding_them():
    assert await answer_to(ROLE, HI, DONE, headers={"X-Account": "acme"}) == (
        200,
        {
            "content-type": "text/event-stream; charset=utf-8",
            "x-accel-buffering": "no",
            "cache-control": "no-store",
        },
        ROLE + HI + DONE,
    )


async def test_an_answer_that_was_not_streamed_goes_whole():
    document = '{"choices": [ {"finish_reason": "stop"} ], "é": 1.0}\n'.encode()
    status, headers, body = await answer_to(document, body={})
    assert (status, headers["content-type"], body) == (200, "application/json", document)
    assert headers["content-length"] == str(len(document))


async def test_a_failure_before_any_content_is_an_http_error():
    status, headers, _ = await answer_to(status=429, headers={"Retry-After": "7"})
    assert (status, headers["retry-after"]) == (429, "7")
    status, _, body = await answer_to(ROLE, event(error={"code": 503, "message": "db-7"}))
    assert (status, b"db-7" in body) == (503, False)


async def test_the_client_gets_the_endpoints_words_for_its_own_mistake():
    details = {"message": "Too long.", "param": "messages[0].content", "code": "too_long"}
    status, _, body = await answer_to(json.dumps({"error": details}).encode(), status=400)
    assert (status, json.loads(body)) == (
        400,
        {"type": "error", "error": details | {"type": "invalid_request_error"}},
    )


@pytest.mark.parametrize(
    ("body", "headers", "saying"),
    [
        (b"{", {}, "not valid JSON"),
        (b'{"a": "\xff"}', {}, "not valid JSON"),
        ({"a": float("nan")}, {}, "not valid JSON"),
        ([], {}, "must be a JSON object"),
        (None, {}, "must be a JSON object"),
        *(({"stream": odd}, {}, "stream must be true or false") for odd in ("true", 1)),
        (ASK, {"x-a": "b\r\nx-c: d"}, "x-a has a character"),
    ],
)
async def test_bad_input_is_400_and_reaches_no_endpoint(body, headers, saying):
    async with connected() as (server, endpoint):
        response = EventResponse(endpoint.stream(body, headers=headers))
        status, _, answer = await Client(response).answer()
        assert (status, saying in answer.decode(), server.connections) == (400, True, {})


@pytest.mark.parametrize("moment", ["no head", "no content", "silent", "stalled"])
async def test_a_client_that_leaves_at_any_moment_closes_the_endpoints_connection(moment):
    summaries = []
    async with connected(on_done=summaries.append) as (server, endpoint):
        response = EventResponse(endpoint.stream(ASK))
        response.background = BackgroundTask(summaries.append, "background")
        client, exchange = Client(response, is_stalled=moment == "stalled"), await server.request()
        if moment != "no head":
            exchange.begin()
            exchange.write(ROLE)
        if moment in ("silent", "stalled"):
            exchange.write(HI)
            await until(lambda: client.messages.qsize() == 2)
        client.leaves.set()
        await exchange.closed.wait()
        await client.task
    assert moment in ("silent", "stalled") or (await client.answer())[0] == 499
    assert (summaries[0].error.reason, summaries[1:]) == ("cancelled", ["background"])


async def test_a_client_that_leaves_as_the_response_starts_is_still_answered():
    """An HTTP middleware's `send` waits before it takes a message, and one must reach it."""
    leaves, statuses = asyncio.Event(), []

    async def receive():
        await leaves.wait()
        return {"type": "http.disconnect"}

    async def send(message):
        if not leaves.is_set():
            leaves.set()
            await asyncio.Future()
        statuses.append(message.get("status"))

    await EventResponse(complete([text("a")]))({"type": "http"}, receive, send)
    assert statuses == [499, None]


async def test_a_cancelled_response_cancels_its_stream():
    stream = Router().open()
    task = await waiting(Client(EventResponse(stream)).task)
    task.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await task
    assert task.cancelled()
    with interrupted("cancelled"):
        await anext(stream)


async def test_another_encoding_can_be_given():
    async def encode(stream, prefix):
        async for piece in stream.text():
            yield prefix + piece.encode()

    response = EventResponse(complete([text("a")]), encode=functools.partial(encode, prefix=b">"))
    assert (await Client(response).answer())[2] == b">a"


async def test_a_kept_reply_is_resumed_by_its_ids_until_204():
    async def failing():
        yield "a"
        yield "b"
        raise ProviderFailedError("no more")

    async def answer(after, name="r"):
        return await Client(EventResponse(store.attach(name, owner="ann", after=after))).answer()

    async with ReplyStore() as store:
        await store.start("r", failing, owner="ann")
        *_, body = await answer(None)
        events = [each + b"\n\n" for each in body.split(b"\n\n")[:-1]]
        ids = [re.match(rb"id: (.+)\n", each)[1].decode() for each in events]
        assert (len(set(ids)), b"event: error" in events[-1]) == (3, True)
        for count, after in enumerate(ids, 1):
            status, _, body = await answer(after)
            assert (status, body) == (200 if events[count:] else 204, b"".join(events[count:]))
        assert [(await answer("nonsense"))[0], (await answer(None, "other"))[0]] == [400, 404]


@pytest.mark.parametrize(
    ("body", "saying"),
    [
        (b'{"a": NaN}', "NaN, which is no number, at line 1, column 7"),
        (b'{"a": [-Infinity]}', "Infinity, which is no number, at line 1, column 9"),
        ('{"é": [1,\n 2, ]}'.encode(), "a trailing comma at line 2, column 3"),
        ('{"é": 1,}'.encode(), "a trailing comma at line 1, column 8"),
        (b'{\n  // The model.\n  "model": "m"}', "a comment at line 2, column 3"),
        (b'{"a": "b\nc"}', "a control character that is not escaped at line 1, column 9"),
        (b'{"a": "\\x"}', "an invalid escape at line 1, column 8"),
        (b'{"a": "\xff"}', "a byte that is not UTF-8 at line 1, column 8"),
        (b'{"a": ', "an unexpected end at line 1, column 7"),
        (b"{} {}", "an unexpected character at line 1, column 4"),
    ],
)
@pytest.mark.one_loop
async def test_a_body_that_is_not_json_is_400_with_the_place_and_the_cause(body, saying):
    async with connected() as (_, endpoint):
        status, _, answer = await Client(EventResponse(endpoint.stream(body))).answer()
    message = json.loads(answer)["error"]["message"]
    assert (status, message) == (400, f"the body is not valid JSON: {saying}")


async def test_the_apps_own_value_error_goes_to_the_framework_and_not_to_the_client():
    async def source():
        raise ValueError("no row in db-7")

    client = Client(EventResponse(source()))
    with pytest.raises(ValueError, match="db-7"):
        await client.task
    assert client.messages.empty()


async def test_the_apps_own_error_after_the_status_is_an_event_with_fixed_words_and_is_raised():
    async def encode(stream):
        yield b"data: a\n\n"
        raise ValueError("no row in db-7")

    client = Client(EventResponse(complete([text("a")]), encode=encode))
    with pytest.raises(ValueError, match="db-7"):
        await client.task
    *_, last = (client.messages.get_nowait() for _ in range(client.messages.qsize()))
    assert last["body"].startswith(b'event: error\ndata: {"type":"error","error":{"message":"the r')
    assert b"db-7" not in last["body"]


@pytest.mark.one_loop
async def test_a_wrong_key_is_a_warning_on_stderr_in_an_app_that_sets_up_no_logging():
    program = f"""
        import asyncio, sys
        from seqlane import http, sse
        async def main():
            async with http.Endpoint(sys.argv[1], api_key="plain/words+only") as endpoint:
                print((await sse.respond(endpoint.stream({ASK})))[0])
        asyncio.run(main())
    """
    async with upstream() as server:
        run = asyncio.create_task(asyncio.to_thread(run_python, program, server.url()))
        (await server.request()).answer(b"Wrong key: plain/words+only", status=401)
        result = await run
    assert result.stdout == "424\n"
    assert result.stderr.endswith("the endpoint answered 401: Wrong key: [REDACTED]\n")


@pytest.mark.parametrize("has_start", [True, False])
@pytest.mark.parametrize("size", [1, 300_000])
async def test_a_failed_response_ends_in_numbered_events_that_name_it(has_start, size):
    events = [typed("response.created", response={"id": "resp_1"}, sequence_number=0)] * has_start
    events += [typed("response.output_text.delta", sequence_number=7, delta="x" * size)]
    async with connected("responses") as (server, endpoint):
        client = Client(EventResponse(endpoint.stream(ASK)))
        (await server.request()).answer(*events)
        *_, body = await client.answer()
    ending = re.findall(rb"event: (.*)\ndata: (.*)\n\n", body.removeprefix(b"".join(events)))
    *failed, error = (json.loads(data) for _, data in ending)
    assert [name.decode() for name, _ in ending] == [each["type"] for each in (*failed, error)]
    words = {"code": "provider", "message": "the reply was interrupted"}
    response = {"id": "resp_1", "object": "response", "status": "failed", "output": []}
    expected = {
        "type": "response.failed",
        "sequence_number": 8,
        "response": response | {"error": words},
    }
    assert failed == [expected] * has_start
    assert (error["type"], error["sequence_number"]) == ("error", 8 + has_start)
    assert words.items() <= error["error"].items()


async def test_large_events_and_answers_go_unchanged_in_small_writes():
    events = [HI, typed("é", choices=[{"delta": {"content": "é" * 500_000}}]), HI, DONE]
    answer = json.dumps({"choices": [{"message": {"content": "x" * 900_000}}]}).encode()
    for body, pieces in [(ASK, events), ({}, [answer])]:
        async with connected() as (server, endpoint):
            responding = asyncio.create_task(sse.respond(endpoint.stream(body)))
            (await server.request()).answer(*pieces)
            written = [piece async for piece in (await responding)[2]]
        assert (b"".join(written), max(map(len, written)) < 128 << 10) == (b"".join(pieces), True)


@pytest.mark.skipif(sys.version_info < (3, 12), reason="no eager tasks")
@pytest.mark.one_loop
async def test_a_client_that_has_left_already_stops_the_model_with_eager_tasks():
    async def receive():
        return {"type": "http.disconnect"}

    async def send(message):
        statuses.append(message.get("status"))

    summaries, statuses = [], []
    async with connected(on_done=summaries.append) as (_, endpoint):
        asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
        await EventResponse(endpoint.stream(ASK))({"type": "http"}, receive, send)
        await until(lambda: summaries)
    assert (summaries[0].error.reason, statuses) == ("cancelled", [499, None])


async def test_a_respond_that_is_cancelled_before_its_open_has_run_sends_nothing():
    async with connected() as (server, endpoint):
        responding = sse.respond(endpoint.stream(ASK))
        responding.send(None)
        responding.close()
        await turns(5)
        assert server.connections == {}


async def test_a_resumed_attach_that_may_succeed_later_is_a_200_with_an_error_and_no_id():
    async def attach(error):
        raise error

    away = StreamInterruptedError(reason="disconnected")
    status, _, body = await Client(EventResponse(Opening(attach(away), is_resumed=True))).answer()
    assert (status, body[:19]) == (200, b"event: error\ndata: ")
    for error, is_resumed, status in [(away, False, 503), (UnknownReplyError(), True, 404)]:
        response = EventResponse(Opening(attach(error), is_resumed=is_resumed))
        assert (await Client(response).answer())[0] == status


async def test_an_empty_kept_reply_is_204_also_if_it_ends_while_the_status_waits():
    async def nothing():
        await turns(20)
        return
        yield

    async with ReplyStore() as store:
        await store.start("r", nothing, owner="ann")
        for _ in range(2):
            assert (await Client(EventResponse(store.attach("r", owner="ann"))).answer())[0] == 204


@pytest.mark.one_loop
async def test_a_fastapi_app_has_its_docs_its_error_handler_and_no_gzip_of_events():
    fastapi, httpx2 = map(pytest.importorskip, ["fastapi", "httpx2"])
    app = fastapi.FastAPI()
    app.add_middleware(GZipMiddleware, minimum_size=1)
    app.add_exception_handler(SeqlaneError, error_handler)

    @app.get("/events", response_class=EventResponse)
    async def events():
        return EventResponse(complete([text("a")]))

    @app.get("/busy")
    async def busy():
        raise StreamInterruptedError(reason="busy", status=409)

    transport = httpx2.ASGITransport(app)
    async with httpx2.AsyncClient(transport=transport, base_url="http://app") as client:
        paths = (await client.get("/openapi.json")).json()["paths"]
        assert [*paths["/events"]["get"]["responses"]["200"]["content"]] == ["text/event-stream"]
        assert "content-encoding" not in (await client.get("/events")).headers
        answer = await client.get("/busy")
        assert (answer.status_code, answer.json()["error"]["code"]) == (409, "busy")


async def test_a_large_answer_that_is_relayed_is_complete_in_its_summary():
    summaries = []
    answer = json.dumps({"choices": [{"message": {"content": "x" * 900_000}}]}).encode()
    async with connected(on_done=summaries.append) as (server, endpoint):
        client = Client(EventResponse(endpoint.stream({})))
        (await server.request()).answer(answer)
        assert (await client.answer())[2] == answer
    assert [each.error for each in summaries] == [None]


@pytest.mark.virtual_time
@pytest.mark.parametrize(("pause", "is_cancelled"), [(590, False), (640, True)])
async def test_only_a_client_that_takes_nothing_for_ten_minutes_loses_its_stream(
    pause, is_cancelled
):
    router = Router(limits=Limits(idle_timeout=None))
    stream = router.open()
    router.route_chunk(stream.id, 1, text("x" * 400_000))
    async with contextlib.aclosing(sse.events(stream)) as body:
        for _ in range(6):  # These are the slices of that event, and then heartbeats.
            await anext(body)
            await asyncio.sleep(pause)
            if not router.active:
                break
        assert router.active != is_cancelled
        router.route_end(stream.id, 1)
        rest = b"".join([piece async for piece in body])
    assert (b"event: error" in rest) == is_cancelled


@pytest.mark.virtual_time
async def test_a_kept_replys_client_may_take_nothing_for_longer():
    async def source():
        yield "one"
        await asyncio.sleep(1000)
        yield "two"

    async with ReplyStore(keep=3600, limits=Limits(idle_timeout=None)) as store:
        await store.start("a", source, owner="o")
        body = sse.events(await store.attach("a", owner="o"))
        await anext(body)
        await asyncio.sleep(2000)
        assert b'"two"' in b"".join([piece async for piece in body])
