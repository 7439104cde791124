"""The text, reasoning and tool calls that `text()` and `collect()` find in each dialect."""

import asyncio
import contextlib
import json

import pytest

from seqlane import Reply, StreamError, ToolCall, Usage

from .support import ASK, DONE, HI, PATHS, REPLIES, connected, delta, event, finish, typed, whole

pytestmark = pytest.mark.one_loop

START, STOP = REPLIES["messages"][0][0], typed("message_stop")
CREATED, COMPLETED = REPLIES["responses"][0][0], REPLIES["responses"][2][0]


@contextlib.asynccontextmanager
async def streamed(*events, dialect="chat", body=ASK):
    async with connected(dialect) as (server, endpoint):
        opening = asyncio.create_task(endpoint.stream(body))
        (await server.request()).answer(*events)
        async with await opening as stream:
            yield stream


async def reply_to(*events, **options):
    """The reply, or what there is of it. Its text is checked against what `text()` gives."""
    texts = []
    async with streamed(*events, **options) as stream:
        with contextlib.suppress(StreamError):
            async for text in stream.text():
                texts.append(text)
    async with streamed(*events, **options) as stream:
        try:
            reply = await stream.collect()
        except StreamError as error:
            reply = error.partial
    assert ("".join(texts), "" in texts) == (reply.text, False)
    return reply


def block(index, kind, *deltas, **members):
    """The events of one of a message's blocks."""
    start = typed("content_block_start", index=index, content_block={"type": kind, **members})
    middle = [typed("content_block_delta", index=index, delta=each) for each in deltas]
    return b"".join([start, *middle, typed("content_block_stop", index=index)])


def stop_reason(reason):
    return typed("message_delta", delta={"stop_reason": reason})


def call(index, arguments, id=None, name=None):
    return delta(
        tool_calls=[{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]
    )


@pytest.mark.parametrize("dialect", PATHS)
async def test_a_reply_has_its_text_beside_its_events(dialect):
    reply = await reply_to(*whole(dialect), dialect=dialect)
    assert (reply.text, reply.to_message().content) == ("hi", "hi")
    assert (len(reply.events), reply.usage.total_tokens) == (len(whole(dialect)), 7)
    async with streamed(*whole(dialect), dialect=dialect) as stream:
        assert stream.dialect == dialect


@pytest.mark.parametrize("dialect", PATHS)
async def test_a_failed_reply_has_its_text_so_far(dialect):
    quiet, content, _ = REPLIES[dialect]
    assert (await reply_to(*quiet, content, content, dialect=dialect)).text == "hihi"


async def test_text_is_exact_whatever_else_changes_between_events():
    words = ["a", 'é"\\\n', "NaN", "\ud83d", "\ude00", " ", "", "x" * 200_000, "\ud83d"]

    def written(n, word):
        choice = {"delta": {"content": word}, "logprobs": {"p": [-float("inf"), -0.5][n % 2]}}
        members = {"created": n, "obfuscation": "x" * n, "choices": [choice]}
        return f"data: {json.dumps(members, sort_keys=n % 4 == 3)}\n\n".encode()

    events = [written(n // 3, word) for n, word in enumerate(words * 2)]
    expected = 'aé"\\\nNaN😀 ' + "x" * 200_000 + "\ufffd"
    assert (await reply_to(*events, finish(), DONE)).text == expected * 2


async def test_only_the_first_choice_is_the_text():
    other = event(choices=[{"delta": {"content": "other"}, "index": 1}])
    assert (await reply_to(other, HI, other, HI, finish(), finish(index=1))).text == "hihi"


async def test_a_piece_of_text_is_bounded_however_much_is_ready():
    async with streamed(*[delta(content="x" * 1000)] * 300, DONE) as stream:
        sizes = [len(text) async for text in stream.text()]
    assert (sum(sizes), max(sizes) < 41_000) == (300_000, True)


async def test_a_chat_reply_has_its_reasoning_and_calls():
    events = [delta(reasoning_content="h"), delta(reasoning="m"), call(0, "", "a", "ls")]
    events += [call(1, "", "b", "now"), call(0, '{"dir"'), call(0, ": 1}")]
    reply = await reply_to(*events, finish("tool_calls"), DONE)
    calls = ToolCall("a", "ls", '{"dir": 1}'), ToolCall("b", "now", "{}")
    assert (reply.reasoning, reply.tool_calls, reply.finish_reason) == ("hm", calls, "tool_calls")


@pytest.mark.parametrize("ending", [[finish("length"), DONE], []])
async def test_a_cut_reply_has_only_the_calls_that_are_whole(ending):
    events = call(0, "{}", "a", "ls"), call(1, '{"dir', "b", "ls"), call(2, "", "c", "ls")
    assert (await reply_to(*events, *ending)).tool_calls == (ToolCall("a", "ls", "{}"),)


async def test_a_reply_that_is_cut_at_its_length_says_so_with_or_without_counts():
    reply = await reply_to(HI, finish("length"), DONE)
    assert (reply.finish_reason, reply.usage) == ("length", None)
    reply = await reply_to(HI, finish("length"), event(usage={"completion_tokens": 2}), DONE)
    assert reply.usage == Usage(completion_tokens=2, total_tokens=2, finish_reason="length")


async def test_a_message_has_its_thinking_and_only_the_calls_that_are_the_clients():
    blocks = [
        block(0, "thinking", {"thinking": "hm"}, {"signature": "c2ln"}, thinking=""),
        block(1, "server_tool_use", {"partial_json": '{"q": 1}'}, id="s", name="search", input={}),
        block(2, "text", {"text": "i"}, text="h"),
        block(
            3,
            "tool_use",
            {"partial_json": '{"a"'},
            {"partial_json": ":1}"},
            id="a",
            name="ls",
            input={},
        ),
        block(4, "tool_use", {"partial_json": ""}, id="b", name="now", input={}),
    ]
    reply = await reply_to(START, *blocks, stop_reason("tool_use"), STOP, dialect="messages")
    assert (reply.text, reply.reasoning, reply.signature) == ("hi", "hm", "c2ln")
    assert reply.tool_calls == (ToolCall("a", "ls", '{"a":1}'), ToolCall("b", "now", "{}"))


async def test_a_message_may_be_whole_in_its_start():
    content = [
        {"type": "text", "text": "hi"},
        {"type": "tool_use", "id": "a", "name": "ls", "input": {"a": 1}},
    ]
    start = typed("message_start", message={"content": content, "stop_reason": "tool_use"})
    async with streamed(start, STOP, dialect="messages") as stream:
        reply = await stream.collect()
    assert (reply.text, reply.tool_calls) == ("hi", (ToolCall("a", "ls", '{"a":1}'),))


async def test_a_response_has_its_calls_under_their_call_ids_and_each_text_once():
    item = {
        "type": "function_call",
        "id": "fc_1",
        "call_id": "call_1",
        "name": "ls",
        "arguments": "",
    }
    events = [
        typed("response.reasoning_summary_text.delta", delta="hm"),
        typed("response.output_text.delta", delta="hi"),
        typed("response.output_text.done", text="hi"),
        typed("response.output_item.added", output_index=1, item={"type": "mcp_call", "name": "x"}),
        typed("response.output_item.added", output_index=2, item=item),
        typed("response.function_call_arguments.delta", output_index=2, delta='{"a":1}'),
        typed("response.output_item.done", output_index=2, item=item | {"arguments": '{"a":1}'}),
        typed("response.output_item.done", output_index=3, item=item | {"call_id": "call_2"}),
    ]
    reply = await reply_to(CREATED, *events, COMPLETED, dialect="responses")
    assert (reply.text, reply.reasoning) == ("hi", "hm")
    assert reply.tool_calls == (ToolCall("call_1", "ls", '{"a":1}'), ToolCall("call_2", "ls", "{}"))


async def test_an_answer_of_24_mb_and_an_event_of_that_size_are_taken():
    image = "é" + "x" * 24_000_000
    answer = json.dumps({"choices": [{"message": {"content": image}}]}, ensure_ascii=False)
    async with streamed(answer.encode(), body={}) as stream:
        assert await stream.collect() == Reply(text=answer)
    async with streamed(big := delta(images=[image]), DONE) as stream:
        assert (await stream.collect()).events[0].text.encode() == big[6:-2]


async def test_an_index_that_is_a_string_still_tells_choices_and_calls_apart():
    def call(index, **function):
        return delta(tool_calls=[{"index": index, "function": function}])

    texts = [event(choices=[{"index": at, "delta": {"content": at}}]) for at in "010"]
    calls = [call("0", name="f"), call("1", name="g"), call("0", arguments='{"a":1}')]
    async with connected() as (server, endpoint):
        opening = asyncio.create_task(endpoint.stream(ASK))
        (await server.request()).answer(*texts, *calls, finish("tool_calls"), DONE)
        reply = await (await opening).collect()
    assert reply.text == "00"
    assert [(each.name, each.arguments) for each in reply.tool_calls] == [
        ("f", '{"a":1}'),
        ("g", "{}"),
    ]
