"""From a client's body to an endpoint and back: `to_request`, the bridge and `events`."""

import asyncio
import contextlib
import functools
import inspect
import json
import sys
from dataclasses import dataclass

import pytest

from seqlane import (
    Chunk,
    Provider,
    ProviderFailedError,
    Reply,
    Request,
    Resolver,
    Sidecar,
    StreamError,
    StreamInterruptedError,
    Usage,
)
from seqlane.openai import completion, error_response, events, to_request

from ..http.support import COUNTS, DONE, Upstream, delta, event, finish, upstream
from ..support import asking, complete
from .support import data_of

pytest.importorskip("aiohappyeyeballs")

HI = delta(content="hi")
BODY = {"messages": [{"role": "user", "content": "hi"}]}
PICTURE = {"type": "image_url", "image_url": {"url": "data:,1"}}


def call(arguments, **members):
    return delta(tool_calls=[{"index": 0, "function": {"arguments": arguments, **members}}])


def detail(**members):
    return {"type": "reasoning.text", "index": 0} | members


def choices_of(body):
    said = map(json.loads, data_of(body.removesuffix(DONE)))
    return [choice for each in said for choice in each["choices"]]


@dataclass
class Lane:
    server: Upstream
    provider: Provider

    async def open(self, request=None):
        stream = await self.provider.stream(request or to_request(BODY))
        return stream, await self.server.request()

    async def reply(self, *pieces, request=None, **head):
        stream, exchange = await self.open(request)
        exchange.answer(*pieces, **head)
        return await stream.collect()

    async def relay(self, *pieces, request=None):
        stream, exchange = await self.open(request)
        exchange.answer(*pieces)
        return b"".join([each async for each in events(stream, model="m", include_usage=True)])

    async def sent(self, request):
        stream, exchange = await self.open(request)
        stream.cancel()
        return json.loads(exchange.body)


@contextlib.asynccontextmanager
async def started():
    async with upstream() as server:
        command = [
            sys.executable,
            "-m",
            "seqlane.openai",
            "--model=m",
            f"--base-url={server.base_url}",
        ]
        async with Sidecar("openai", command) as sidecar:
            yield Lane(server, Resolver([sidecar]).resolve("plugin/openai/m"))
        assert sidecar.stderr_tail == ""


@pytest.fixture(scope="module")
def shared_lane():
    """A bridge takes longer to start than all these tests take, so they share one and its loop."""
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        stack = contextlib.AsyncExitStack()
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("no_proxy", "127.0.0.1")
            lane = runner.run(stack.enter_async_context(started()))
        yield runner, lane
        runner.run(stack.aclose())


def on_the_lane(test):
    @functools.wraps(test)
    def run(shared_lane, **parameters):
        runner, lane = shared_lane
        runner.run(test(lane, **parameters))

    lane, *others = inspect.signature(test).parameters.values()
    run.__signature__ = inspect.Signature([lane.replace(name="shared_lane"), *others])
    return run


@on_the_lane
async def test_a_request_reaches_the_endpoint_as_its_client_wrote_it(lane):
    marked = {"type": "text", "text": "two", "cache_control": {"type": "ephemeral"}}
    parts = [{"type": "text", "text": "one"}, PICTURE, marked, PICTURE]
    body = {"messages": [{"role": "developer", "content": parts}], "user": "ann"}
    body |= {"tools": [{"type": "web_search"}], "max_completion_tokens": 5}
    ours = {"model": "m", "stream": True, "stream_options": {"include_usage": True}}
    assert await lane.sent(to_request(body)) == body | ours


@on_the_lane
async def test_an_option_of_none_crosses_the_wire_and_leaves_its_member_out(lane):
    sent = await lane.sent(Request(options={"stream_options": None}))
    assert sent == {"model": "m", "messages": [], "stream": True}


@pytest.mark.parametrize(
    ("pieces", "whole"),
    [
        (
            [{"annotations": [{"url": "a"}]}, {"annotations": [{"url": "b"}]}],
            [{"url": "a"}, {"url": "b"}],
        ),
        ([{"images": [PICTURE]}], [PICTURE]),
        ([{"refusal": "I can"}, {"refusal": "not"}], "I cannot"),
        ([{"content": [PICTURE]}], [PICTURE]),
        (
            [{"audio": {"id": "a", "data": "YQ==", "transcript": each}} for each in "hi"],
            {"id": "a", "data": "YWE=", "transcript": "hi"},
        ),
        (
            [
                {
                    "tool_calls": [
                        {"index": 0, "id": "a", "type": "custom", "custom": {"name": "sh"}}
                    ]
                },
                *({"tool_calls": [{"index": 0, "custom": {"input": each}}]} for each in "ls"),
            ],
            [{"id": "a", "type": "custom", "custom": {"name": "sh", "input": "ls"}}],
        ),
    ],
    ids=["annotations", "images", "refusal", "parts", "audio", "custom call"],
)
@on_the_lane
async def test_what_has_no_typed_place_reaches_the_client(lane, pieces, whole):
    body, [name] = [*(delta(**each) for each in pieces), finish(), DONE], pieces[0]
    _, *said, last = choices_of(await lane.relay(*body))
    [choice] = completion(await lane.reply(*body), model="m")["choices"]
    assert ([each["delta"] for each in said], choice["message"][name]) == (pieces, whole)
    reason = "tool_calls" if name == "tool_calls" else "stop"
    assert (last["finish_reason"], choice["finish_reason"]) == (reason, reason)


@on_the_lane
async def test_so_do_the_members_of_an_event_a_choice_and_the_usage(lane):
    usage = COUNTS | {"cost": 0.5, "prompt_tokens_details": {"cache_write_tokens": 2}}
    choice = {"delta": {"content": "a"}, "logprobs": {"content": [{"token": "a"}]}}
    each = event(system_fingerprint="fp", citations=["url"], choices=[choice])
    body = [each, each, finish(usage=usage), DONE]
    said = [json.loads(data) for data in data_of(await lane.relay(*body))[:-1]]
    assert ({each["system_fingerprint"] for each in said}, said[-1]["usage"]) == ({"fp"}, usage)
    assert [each["citations"] for each in said if "citations" in each] == [["url"]]
    assert sum("logprobs" in each["choices"][0] for each in said[:-1]) == 2
    whole = completion(await lane.reply(*body), model="m")
    assert (whole["system_fingerprint"], whole["citations"], whole["usage"]) == (
        "fp",
        ["url"],
        usage,
    )
    assert whole["choices"][0]["logprobs"] == {"content": [{"token": "a"}] * 2}


@pytest.mark.parametrize("request_", [None, asking()], ids=["a client's", "typed"])
@on_the_lane
async def test_two_signed_blocks_each_keep_their_own_signature(lane, request_):
    pieces = [
        detail(text="a"),
        detail(text="b"),
        detail(signature="1"),
        detail(text="c", signature="2"),
    ]
    body = [*(delta(reasoning_details=[each]) for each in pieces), HI, DONE]
    blocks = [detail(text="ab", signature="1"), detail(text="c", signature="2")]
    reply = await lane.reply(*body, request=request_)
    message = completion(reply, model="m")["choices"][0]["message"]
    deltas = [each["delta"] for each in choices_of(await lane.relay(*body, request=request_))]
    shown = [item for each in deltas for item in each.get("reasoning_details", [])]
    requests = [Request([reply.to_message()]), to_request({"messages": [message]})]
    if request_ is None:
        assert shown == pieces
    else:
        requests.append(to_request({"messages": [message | {"reasoning_details": shown}]}))
    for request in requests:
        assert (await lane.sent(request))["messages"][0]["reasoning_details"] == blocks


@on_the_lane
async def test_several_signed_blocks_from_any_sidecar_go_back_each_with_its_own_signature(lane):
    chunks = [Chunk("reasoning", "é"), Chunk("reasoning", signature="1")]
    chunks += [Chunk("reasoning", "b", signature="2"), Chunk("reasoning", "c", signature="2")]
    chunks += [Chunk("text", "hi")]
    for reply in await complete(chunks).collect(), Reply.from_chunks(chunks):
        [turn] = (await lane.sent(Request([reply.to_message()])))["messages"]
        blocks = [(each["text"], each["signature"]) for each in turn["reasoning_details"]]
        assert (blocks, turn["content"], reply.signature) == ([("é", "1"), ("bc", "2")], "hi", "2")


@pytest.mark.parametrize("after", [HI, call("{}", name="ls")])
@on_the_lane
async def test_encrypted_reasoning_goes_back_once_as_it_came(lane, after):
    sealed = {"type": "reasoning.encrypted", "data": "c2ln", "id": "a", "index": 0}
    reply = await lane.reply(delta(reasoning_details=[sealed]), after, finish())
    message = completion(reply, model="m")["choices"][0]["message"]
    for request in Request([reply.to_message()]), to_request({"messages": [message]}):
        [turn] = (await lane.sent(request))["messages"]
        assert (turn["reasoning_details"], "extra_content" in str(turn)) == ([sealed], False)


@on_the_lane
async def test_a_calls_arguments_reach_the_client_as_they_come(lane):
    stream, exchange = await lane.open()
    pieces, body = events(stream, model="m"), b""
    exchange.begin()
    for sent, seen in (call("", name="ls"), b'"ls"'), (call('{"a":"x'), b'"x'):
        exchange.write(sent)
        while seen not in body:
            body += await anext(pieces)
    halves = (call("?").replace(b"?", half) for half in (rb"\ud83d", rb"\ude00"))
    exchange.write(*halves, call('"}'), finish(), DONE)
    _, *said, last = choices_of(body + b"".join([each async for each in pieces]))
    arguments = [each["delta"]["tool_calls"][0]["function"]["arguments"] for each in said]
    assert (arguments, last["finish_reason"]) == (["", '{"a":"x', "😀", '"}'], "tool_calls")


@on_the_lane
async def test_a_client_is_told_no_usage_if_none_came(lane):
    assert b"usage" not in await lane.relay(HI, finish("repetition"), DONE)
    reply = await lane.reply(HI, finish("repetition"), DONE)
    assert reply.usage == Usage(finish_reason="repetition")
    whole = completion(reply, model="m")
    assert ("usage" in whole, whole["choices"][0]["finish_reason"]) == (False, "length")


@pytest.mark.parametrize(
    ("pieces", "kind"),
    [
        ([HI, b"<html>Bad gateway</html>\n\n", HI, DONE], StreamInterruptedError),
        ([HI, event(choices=[{"index": 1, "delta": {"content": "a"}}]), DONE], ProviderFailedError),
        (
            [event(choices=[{"delta": None, "message": {"content": "a"}}]), DONE],
            ProviderFailedError,
        ),
        ([HI, finish("server_error"), DONE], StreamInterruptedError),
        ([HI, finish("aborted"), DONE], StreamInterruptedError),
        ([delta(role="assistant"), DONE], StreamInterruptedError),
        ([event(type="response.output_text.delta", delta="hi"), DONE], ProviderFailedError),
    ],
)
@on_the_lane
async def test_a_damaged_reply_is_never_complete(lane, pieces, kind):
    with pytest.raises(kind):
        await lane.reply(*pieces)


@pytest.mark.parametrize("then", [b"", b"not a size\r\n"])
@on_the_lane
async def test_a_break_inside_a_call_interrupts_whatever_finish_reasons_came(lane, then):
    stream, exchange = await lane.open()
    exchange.begin()
    exchange.write(call('{"a":', name="ls").replace(b"null", b'"tool_calls"'))
    exchange.writer.write(then) if then else exchange.writer.close()
    with pytest.raises(StreamInterruptedError) as caught:
        await stream.collect()
    assert caught.value.partial.tool_calls == ()


@on_the_lane
async def test_a_reply_is_whole_though_its_body_has_no_last_chunk(lane):
    stream, exchange = await lane.open()
    exchange.begin()
    exchange.write(*[delta(content="x" * 100)] * 1000, DONE)
    exchange.writer.close()
    assert (await stream.collect()).text == "x" * 100_000


@on_the_lane
async def test_a_failed_reply_keeps_its_counts_unless_they_would_rule_out_a_fallback(lane):
    failure = event(error={"code": 404, "message": "gone"}, usage=COUNTS)
    for before, usage in ([HI], Usage(**COUNTS)), ([delta(role="assistant")], None):
        with pytest.raises(ProviderFailedError) as caught:
            await lane.reply(*before, failure)
        assert (caught.value.partial.usage, bool(caught.value.delivered)) == (usage, bool(usage))


@on_the_lane
async def test_a_refusal_keeps_its_words_and_its_param(lane):
    error = {"message": "too hot", "param": "temperature", "code": "bad"}
    with pytest.raises(StreamError) as caught:
        await lane.reply(json.dumps({"error": error}).encode(), status=400)
    status, _, body = error_response(caught.value)
    assert (status, body["error"]) == (400, error | {"type": "invalid_request_error"})


@pytest.mark.parametrize(
    ("status", "code", "headers"),
    [(429, "insufficient_quota", {}), (503, "", {"x-should-retry": "false"})],
)
@on_the_lane
async def test_what_no_wait_will_help_is_not_retryable(lane, status, code, headers):
    body = json.dumps({"error": {"message": "no", "code": code}}).encode()
    with pytest.raises(ProviderFailedError):
        await lane.reply(body, status=status, headers=headers)
