"""A reply as server-sent events, and as one body."""

import asyncio
import contextlib
import itertools
import json

import pytest

from seqlane import Chunk, Reply, ToolCall, Usage
from seqlane.openai import completion, events, to_request
from seqlane.testing import FakeClient

from ..http.support import COUNTS, DONE
from ..support import asking, provider_of
from .support import data_of, reply_to

USAGE = Usage(**COUNTS, cache_hit_tokens=2, cache_miss_tokens=1, reasoning_tokens=3)
CALLS = (ToolCall("a", "ls", "{}", "c2ln"), ToolCall("b", "cat", '{"file":"é"}'))
CHUNKS = [
    Chunk("reasoning", "hm"),
    Chunk("reasoning", signature="c2ln"),
    Chunk("text", 'a ""\n\ndata: [DONE]\r\n\r\né'),
    Chunk("tool_call_start", tool_call=ToolCall("a", "ls")),
    *(Chunk("tool_call", tool_call=call) for call in CALLS),
    Chunk("usage", usage=USAGE),
]


@pytest.fixture
def client():
    return FakeClient("demo", ["fake/x"])


async def body_of(client, **options):
    stream = await provider_of(client).stream(asking())
    return b"".join([piece async for piece in events(stream, model='""', **options)])


def decoded(body):
    return [json.loads(data) for data in data_of(body.removesuffix(DONE))]


async def test_the_bridge_reads_back_all_that_the_events_say(client):
    client.reply(*CHUNKS)
    reply, sent = reply_to(await body_of(client, include_usage=True)), Reply.from_chunks(CHUNKS)
    assert reply.to_message() == sent.to_message()
    assert reply.finish_reason == "tool_calls"


async def test_a_call_that_never_finishes_is_shown_as_cut(client):
    client.reply(CHUNKS[3])
    assert decoded(await body_of(client))[-1]["choices"][0]["finish_reason"] == "length"


async def test_a_call_that_ends_otherwise_than_it_began_is_an_error(client):
    begun = Chunk("tool_call_args_delta", tool_call=ToolCall("a", "ls", "[1"), arg_chars=2)
    client.reply(begun, Chunk("tool_call", tool_call=CALLS[0]))
    body = await body_of(client)
    assert ("error" in decoded(body)[-1], DONE in body) == (True, False)


@pytest.mark.parametrize("include_usage", [False, True])
async def test_the_role_comes_first_and_usage_only_when_asked_for(client, include_usage):
    client.reply("hi", Chunk("usage", usage=USAGE))
    body = await body_of(client, include_usage=include_usage)
    said = decoded(body)
    assert [choice for each in said for choice in each["choices"]] == [
        {"index": 0, "delta": {"role": "assistant", "content": ""}, "finish_reason": None},
        {"index": 0, "delta": {"content": "hi"}, "finish_reason": None},
        {"index": 0, "delta": {}, "finish_reason": "stop"},
    ]
    assert ["usage" in each for each in said] == [False] * 3 + [True] * include_usage
    assert ({each["model"] for each in said}, body.endswith(DONE)) == ({'""'}, True)


async def test_no_line_break_of_unicode_lets_text_out_of_its_event(client):
    text = "".join(f"{each}data: [DONE]" for each in "\v\f\x1c\x1d\x1e\x85\u2028\u2029")
    client.reply(text, Chunk("reasoning", text))
    body = await body_of(client)
    assert body.decode().splitlines() == body.decode().split("\n")[:-1]
    assert (reply_to(body).text, reply_to(body).reasoning) == (text, text)


async def test_a_failure_is_the_last_event(client):
    client.crash("exited; stderr: another's prompt", after=["hi"])
    body = await body_of(client)
    assert decoded(body)[-1]["error"]["code"] == "disconnected"
    assert (b"prompt" in body, DONE in body) == (False, False)


async def test_a_stream_with_nothing_to_show_gets_heartbeats_and_goes_on(client):
    async def make_progress():
        for seq in itertools.count(1):
            client.router.route_chunk(
                stream.id, seq, Chunk("done") if not beats else Chunk("text", "a")
            )
            await asyncio.sleep(0)

    client.stall()
    stream, beats = await provider_of(client).stream(asking()), []
    progress = asyncio.create_task(make_progress())
    async with contextlib.aclosing(events(stream, model="m", heartbeat=0.01)) as pieces:
        await anext(pieces)
        beats.append(await anext(pieces))
        assert beats == [b": heartbeat\n"]
        while b'"content":"a"' not in await anext(pieces):
            pass
    progress.cancel()


@pytest.mark.parametrize("reads", [0, 1])
async def test_closing_cancels_the_stream_started_or_not(client, reads):
    client.stall(after=["hi"])
    stream = await provider_of(client).stream(asking())
    pieces = events(stream, model="m")
    for _ in range(reads):
        await anext(pieces)
    assert client.cancels == []
    await pieces.aclose()
    assert client.cancels == [stream.id]


def test_a_completions_message_can_be_sent_back():
    reply = Reply.from_chunks(CHUNKS)
    body = json.loads(json.dumps(completion(reply, model="m")))
    [choice] = body["choices"]
    assert to_request({"messages": [choice["message"]]}).messages == (reply.to_message(),)
    assert (body["object"], body["model"], body["usage"]["total_tokens"]) == (
        "chat.completion",
        "m",
        7,
    )


@pytest.mark.parametrize(
    ("said", "calls", "written"),
    [
        ("", (), "stop"),
        ("end_turn", (), "stop"),
        ("tool_calls", (), "stop"),
        ("stop", CALLS, "tool_calls"),
        ("max_tokens", CALLS, "length"),
        ("content_filter", (), "content_filter"),
    ],
)
def test_the_finish_reason_is_one_of_openais(said, calls, written):
    reply = Reply(tool_calls=calls, usage=Usage(finish_reason=said))
    assert completion(reply, model="m")["choices"][0]["finish_reason"] == written
