"""A client's body as a `Request`, and a `Request` as the body that the model gets."""

import copy
import re

import pytest

from seqlane import Message, OpenParams, ProviderFailedError, Request, Tool, ToolCall
from seqlane.openai import to_request
from seqlane.openai._body import spelling_of, to_body

from .support import delta, finish, reply_to

HI = [{"role": "user", "content": "hi"}]
IMAGE = "data:image/png;base64,AAAA"
CALL = {"id": "a", "type": "function", "function": {"name": "ls", "arguments": "{}"}}
STREAMING = {"model": "m", "stream": True, "stream_options": {"include_usage": True}}


def body_of(request, host="localhost", effort=""):
    call = OpenParams(stream_id="s", provider_ref="plugin/p/m", request=request, effort=effort)
    return to_body(call, "m", spelling_of(host))


@pytest.mark.parametrize(
    "members",
    [
        {},
        {"stop": ["\n"], "top_p": 0.5, "seed": 0, "temperature": 0, "top_k": 3},
        {"max_tokens": 5},
        {"max_completion_tokens": 5},
        {"response_format": {"type": "json_object"}},
        {"response_format": {"type": "json_schema", "json_schema": {"schema": {"const": None}}}},
        {
            "tool_choice": {"type": "function", "function": {"name": "ls"}},
            "parallel_tool_calls": False,
            "tools": [
                {
                    "type": "function",
                    "function": {"name": "ls", "description": "", "parameters": {}, "strict": True},
                }
            ],
        },
        {
            "messages": [
                {"role": "system", "content": "be brief", "name": "rules"},
                {
                    "role": "user",
                    "content": [
                        {"type": "text", "text": "see"},
                        {"type": "image_url", "image_url": {"url": IMAGE}},
                    ],
                },
                {
                    "role": "assistant",
                    "content": "",
                    "reasoning_content": "hm",
                    "reasoning_details": [
                        {"type": "reasoning.text", "text": "hm", "signature": "c2ln"}
                    ],
                    "tool_calls": [
                        CALL | {"extra_content": {"google": {"thought_signature": "x"}}}
                    ],
                },
                {"role": "tool", "content": "a.txt", "tool_call_id": "a"},
            ]
        },
    ],
)
def test_what_a_client_sends_reaches_the_model(members):
    body = {"messages": HI} | members
    untouched = copy.deepcopy(body)
    assert body_of(to_request(body)) == untouched | STREAMING
    assert body == untouched


def test_what_is_for_the_gateway_or_says_nothing_is_no_option():
    body = {"messages": HI, "n": 1, "stop": None, "tools": None, "logprobs": False, "user": "ann"}
    body |= {"reasoning_effort": "low", "response_format": {"type": "text"}} | STREAMING
    assert to_request(body) == Request(
        [Message("user", "hi")], response_format="text", metadata={"user": "ann"}
    )


def test_the_newer_name_of_the_token_limit_sets_the_field_too():
    assert to_request({"messages": HI, "max_completion_tokens": 5}).max_tokens == 5


def test_messages_are_read_as_clients_really_write_them():
    texts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
    nulls = dict.fromkeys(["content", "refusal", "tool_calls", "audio", "function_call", "parsed"])
    call = {"id": "a", "index": 0, "function": {"name": "ls", "arguments": {"a": 1}}}
    request = to_request(
        {
            "messages": [
                {"role": "developer", "content": texts},
                {"role": "user", "content": [{"type": "image_url", "image_url": IMAGE}]},
                {"role": "assistant", **nulls, "refusal": "no"},
                {"role": "assistant", **nulls, "reasoning": "hm", "tool_calls": [call]},
            ],
            "tools": [{"type": "function", "function": {"name": "ls", "description": None}}],
        }
    )
    assert request.messages == (
        Message("system", "a\nb"),
        Message("user", images=[IMAGE]),
        Message("assistant", "no"),
        Message("assistant", reasoning_content="hm", tool_calls=[ToolCall("a", "ls", '{"a":1}')]),
    )
    assert request.tools == (Tool("ls", "", {"type": "object", "properties": {}}),)


def turn(**members):
    return {"messages": [*HI, {"role": "user"} | members]}


@pytest.mark.parametrize(
    ("members", "field"),
    [
        ({"n": 2}, "n must"),
        ({"logprobs": True}, "logprobs"),
        ({"top_logprobs": 2}, "top_logprobs"),
        ({"audio": {"voice": "a"}}, "audio"),
        ({"modalities": ["text", "audio"]}, "modalities"),
        ({"functions": [{"name": "ls"}]}, "functions"),
        ({"messages": None}, "messages"),
        ({"messages": "hi"}, "messages"),
        ({"messages": ["hi"]}, "messages[0]"),
        (turn(role="robot"), "role"),
        (turn(role=None), "messages[1].role"),
        (turn(content=7), "messages[1].content"),
        (turn(content=[{"type": "input_audio"}]), "input_audio"),
        (turn(content=[{"type": "text"}]), "messages[1].content[0].text"),
        (turn(content=[{"type": "image_url", "image_url": {}}]), "image_url.url"),
        (turn(tool_calls=[CALL | {"id": ""}]), "messages[1].tool_calls[0]"),
        (turn(tool_calls=[{"id": "a"}]), "tool_calls[0].function"),
        ({"tools": [{"type": "custom"}]}, "tools[0].type"),
        ({"tools": [{"function": {"name": "ls", "parameters": []}}]}, "parameters"),
        ({"temperature": "hot"}, "temperature"),
        ({"max_tokens": -1}, "max_tokens"),
        ({"max_completion_tokens": "5"}, "max_completion_tokens"),
        ({"response_format": "json"}, "response_format"),
        ({"stream": "yes"}, "stream"),
        ({"stream_options": True}, "stream_options"),
        ({"top_p": float("nan")}, "top_p"),
        ({"user": 7}, "user"),
    ],
)
def test_what_is_invalid_or_cannot_be_honoured_is_refused_by_name(members, field):
    with pytest.raises(ValueError, match=re.escape(field)):
        to_request({"messages": HI} | members)


@pytest.mark.parametrize("name", ["model", "messages", "tools", "stream", "n"])
def test_an_option_cannot_replace_what_the_bridge_sets(name):
    with pytest.raises(ProviderFailedError, match=f"replace {name}$"):
        body_of(Request(options={name: 2}))


def test_the_effort_is_sent_and_metadata_is_not():
    body = body_of(Request(metadata={"tenant": "a"}), effort="low")
    assert body == STREAMING | {"messages": [], "reasoning_effort": "low"}


@pytest.mark.parametrize(
    ("host", "limit", "reasoning"),
    [
        ("localhost", "max_tokens", {"reasoning_content"}),
        ("api.openai.com", "max_completion_tokens", {"reasoning_content"}),
        ("mine.openai.azure.com", "max_completion_tokens", {"reasoning_content"}),
        ("api.groq.com", "max_tokens", {"reasoning"}),
        ("api.mistral.ai", "max_tokens", set()),
    ],
)
def test_a_service_gets_the_names_that_it_takes(host, limit, reasoning):
    body = body_of(Request([Message("assistant", reasoning_content="hm")], max_tokens=5), host)
    assert body.keys() - STREAMING == {"messages", limit}
    assert body["messages"][0].keys() - {"role", "content"} == reasoning


def test_encrypted_reasoning_goes_back_as_it_came():
    sealed = {"type": "reasoning.encrypted", "data": "c2ln", "id": "a", "format": "f", "index": 0}
    reply = reply_to(delta(tool_calls=[CALL]), delta(reasoning_details=[sealed]), finish())
    [message] = body_of(Request([reply.to_message()]))["messages"]
    assert (message["tool_calls"], message["reasoning_details"]) == ([CALL], [sealed])
