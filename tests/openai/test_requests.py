"""A client's body as a `Request`, and a `Request` as the body that the model gets."""

import copy
import json
import pickle
import re
from dataclasses import replace

import pytest

from seqlane import Message, ProviderFailedError, Request, Tool, ToolCall
from seqlane.openai import to_request

from .support import body_of

HI = [{"role": "user", "content": "hi"}]
IMAGE = "data:image/png;base64,AAAA"
CALL = {"id": "a", "type": "function", "function": {"name": "ls", "arguments": "{}"}}
STREAMING = {"model": "m", "stream": True, "stream_options": {"include_usage": True}}


def text(words, **members):
    return {"type": "text", "text": words} | members


def image(url=IMAGE, **members):
    return {"type": "image_url", "image_url": {"url": url} | members}


def signed(words, signature):
    return {"type": "reasoning.text", "text": words, "signature": signature}


def said(role, content, **members):
    return {"messages": [{"role": role, "content": content} | members]}


MARK = {"cache_control": {"type": "ephemeral"}}
FILE = {"type": "file", "file": {"filename": "a.pdf", "file_data": "data:;base64,BBBB"}}
SEALED = {"type": "reasoning.encrypted", "data": "c2ln", "id": "a", "format": "f", "index": 0}
CAPTIONS = [text("one\n"), image("data:,1", detail="low"), text("two", **MARK), image("data:,2")]
THOUGHTS = {"reasoning_content": "ab", "reasoning_details": [signed("a", "1"), signed("b", "2")]}


@pytest.mark.parametrize(
    "members",
    [
        {},
        {"stop": ["\n"], "top_p": 0.5, "seed": 0, "temperature": 0, "top_k": 3},
        {"max_tokens": 5},
        {"max_completion_tokens": 5},
        {"user": "ann", "logprobs": True, "top_logprobs": 2},
        {"modalities": ["text", "audio"], "audio": {"voice": "a"}},
        said("user", CAPTIONS),
        said("user", [image(), text(""), text("see \ud83d"), FILE], name="ann"),
        said("user", [{"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}]),
        said("user", []),
        said("developer", "be brief"),
        said("system", [text("a", prompt_cache_breakpoint={"mode": "explicit"})], **MARK),
        said("tool", [text("see"), image()], tool_call_id="a"),
        said("assistant", "Once", prefix=True),
        said("assistant", None, refusal="no"),
        said("assistant", None, tool_calls=[CALL | MARK], reasoning_content=""),
        said("assistant", "a", tool_calls=[], reasoning="hm", reasoning_details=[SEALED]),
        said("assistant", "c", **THOUGHTS),
        said("assistant", [{"type": "thinking", "thinking": [text("hm")]}, text("a")]),
        {"messages": [{"role": "assistant", "tool_calls": [CALL]}]},
        said(
            "assistant",
            None,
            tool_calls=[
                {"id": "b", "type": "custom", "custom": {"name": "sh", "input": "ls -l"}},
                CALL | {"function": {"name": "ls", "arguments": ""}},
            ],
        ),
        {
            "tools": [
                {"type": "function", "function": {"name": "ls", "strict": False}} | MARK,
                {"type": "custom", "custom": {"name": "sh", "format": {"type": "text"}}},
                {"type": "web_search", "search_depth": 2},
            ]
        },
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


@pytest.mark.parametrize(
    ("sent", "host", "name"),
    [
        ("max_completion_tokens", "localhost", "max_completion_tokens"),
        ("max_completion_tokens", "localhost:11434", "max_tokens"),
        ("max_tokens", "localhost", "max_tokens"),
        ("max_tokens", "api.openai.com", "max_completion_tokens"),
    ],
)
def test_a_hosts_cap_is_the_one_limit(sent, host, name):
    request = to_request({"messages": HI, "max_tokens": 100_000} | {sent: 100_000.0})
    assert (request.max_tokens, request.options) == (100_000, {})
    assert body_of(replace(request, max_tokens=256), host) == STREAMING | {
        "messages": HI,
        name: 256,
    }


def test_a_field_wins_over_an_option_which_may_still_spell_it():
    options = {"max_completion_tokens": 999, "temperature": 2, "response_format": {"type": "b"}}
    body = body_of(Request(max_tokens=5, temperature=0, response_format="a", options=options))
    assert "max_tokens" not in body
    assert [body[name] for name in options] == [5, 0, {"type": "a"}]


def test_an_option_of_none_leaves_a_member_out():
    body = body_of(Request(temperature=1, options=dict.fromkeys(["stream_options", "temperature"])))
    assert body == {"model": "m", "messages": [], "stream": True}


@pytest.mark.parametrize(
    ("sent", "change", "written"),
    [
        (
            said("user", [text("secret", **MARK), FILE]),
            {"content": "[hidden]"},
            said("user", [text("[hidden]", **MARK), FILE]),
        ),
        (said("user", [text("secret", **MARK), FILE]), {"content": ""}, said("user", [FILE])),
        (
            said("user", CAPTIONS),
            {"content": "short"},
            said("user", [text("short"), image("data:,1"), image("data:,2")]),
        ),
        (said("user", CAPTIONS), {"images": []}, said("user", "one\n\ntwo")),
        (
            said("user", [image(detail="low")]),
            {"images": ["b"]},
            said("user", [image("b", detail="low")]),
        ),
        (said("developer", "a", name="ann"), {"role": "user", "name": ""}, said("user", "a")),
        (said("assistant", None, refusal="no"), {"content": ""}, said("assistant", "")),
        (
            said("assistant", None, tool_calls=[CALL]),
            {"tool_calls": [], "content": "a"},
            said("assistant", "a"),
        ),
        (
            said("assistant", "c", **THOUGHTS),
            {"reasoning_content": "", "reasoning_signature": ""},
            said("assistant", "c"),
        ),
        (
            said("assistant", [{"type": "thinking", "thinking": "secret"}, text("a")]),
            {"reasoning_content": "hm"},
            said("assistant", [text("a")], reasoning_content="hm"),
        ),
        (
            said("assistant", None, tool_calls=[CALL | MARK]),
            {"tool_calls": [ToolCall("a", "cat", "[]")]},
            said(
                "assistant",
                None,
                tool_calls=[CALL | MARK | {"function": {"name": "cat", "arguments": "[]"}}],
            ),
        ),
    ],
)
def test_a_field_that_the_host_has_changed_wins(sent, change, written):
    [message] = to_request(sent).messages
    assert body_of(Request([replace(message, **change)])) == STREAMING | written


def test_a_signature_that_came_apart_from_its_text_goes_back_with_it():
    sent = said("assistant", "", reasoning_content="hm", reasoning_details=[signed("", "1")])
    assert body_of(to_request(sent))["messages"][0]["reasoning_details"] == [signed("hm", "1")]


def test_a_hosts_change_of_a_tool_or_of_the_user_wins():
    function = {"name": "ls", "description": "long", "parameters": {"a": 1}, "strict": True}
    request = to_request({"messages": HI, "user": "ann", "tools": [{"function": function} | MARK]})
    tool = replace(request.tools[0], description="", parameters={}, strict=False)
    body = body_of(replace(request, tools=[tool], metadata={"user": "7", "tenant": "a"}))
    function = {"name": "ls", "parameters": {}}
    assert (body["tools"], body["user"]) == (
        [{"type": "function", "function": function} | MARK],
        "7",
    )


def test_a_layout_repeats_no_text_or_image_and_is_part_of_its_message():
    request = to_request(said("user", CAPTIONS))
    assert not re.search("one|two|data:", json.dumps(request.messages[0].layout))
    assert body_of(pickle.loads(pickle.dumps(request))) == body_of(request)
    assert to_request(said("user", [FILE])) != to_request(said("user", [FILE | {"file": {}}]))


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
    assert tuple(replace(each, layout="") for each in request.messages) == (
        Message("system", "a\nb"),
        Message("user", images=[IMAGE]),
        Message("assistant", "no"),
        Message("assistant", reasoning_content="hm", tool_calls=[ToolCall("a", "ls", '{"a":1}')]),
    )
    assert replace(request.tools[0], layout="") == Tool(
        "ls", "", {"type": "object", "properties": {}}
    )
    assert body_of(request)["messages"][2] == {
        "role": "assistant",
        "content": None,
        "refusal": "no",
    }


def turn(**members):
    return {"messages": [*HI, {"role": "user"} | members]}


@pytest.mark.parametrize(
    ("members", "field"),
    [
        ({"n": 2}, "n must"),
        ({"functions": [{"name": "ls"}]}, "functions"),
        ({"messages": None}, "messages"),
        ({"messages": "hi"}, "messages"),
        ({"messages": ["hi"]}, "messages[0]"),
        (turn(role="robot"), "role"),
        (turn(role=None), "messages[1].role"),
        (turn(content=7), "messages[1].content"),
        (turn(content=[{}]), "messages[1].content[0].type"),
        (turn(content=[{"type": "file", "size": float("nan")}]), "messages[1]"),
        (turn(content=[{"type": "text"}]), "messages[1].content[0].text"),
        (turn(content=[{"type": "image_url", "image_url": {}}]), "image_url.url"),
        (turn(tool_calls=[CALL | {"id": ""}]), "messages[1].tool_calls[0]"),
        (turn(tool_calls=[{"id": "a"}]), "tool_calls[0].function"),
        ({"tools": [{"type": "custom"}]}, "tools[0].custom"),
        ({"tools": [{"function": {"name": "ls", "parameters": []}}]}, "parameters"),
        ({"temperature": "hot"}, "temperature"),
        *(({"max_tokens": odd}, "max_tokens") for odd in (-1, 0, 1.5, True, 1e30, float("inf"))),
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
        ("mine.cognitiveservices.azure.com", "max_completion_tokens", {"reasoning_content"}),
        ("mine.services.ai.azure.com", "max_completion_tokens", {"reasoning_content"}),
        ("localhost:11434", "max_tokens", {"reasoning"}),
        ("api.groq.com", "max_tokens", {"reasoning"}),
        ("api.mistral.ai", "max_tokens", set()),
    ],
)
def test_a_service_gets_the_names_that_it_takes(host, limit, reasoning):
    body = body_of(Request([Message("assistant", reasoning_content="hm")], max_tokens=5), host)
    assert body.keys() - STREAMING == {"messages", limit}
    assert body["messages"][0].keys() - {"role", "content"} == reasoning


def test_mistral_gets_no_details_and_deepseek_reasoning_with_every_call():
    calls = [ToolCall("a", "ls", "{}")]
    request = Request([Message("assistant", tool_calls=calls, reasoning_signature="c2ln")])
    assert "reasoning_details" not in body_of(request, "api.mistral.ai")["messages"][0]
    assert body_of(request, "api.deepseek.com")["messages"][0]["reasoning_content"] == ""


@pytest.mark.parametrize("later", [[], [Message("user", "hi")]])
def test_images_in_tool_results_follow_the_results_as_a_users(later):
    results = [Message("tool", "see", images=[IMAGE], tool_call_id=each) for each in "ab"]
    assert body_of(Request([*results, *later]))["messages"] == [
        *({"role": "tool", "content": "see", "tool_call_id": each} for each in "ab"),
        {"role": "user", "content": [image(), image()]},
        *HI[: len(later)],
    ]
