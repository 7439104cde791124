"""Text, reasoning, and what has no typed place, in each provider's words."""

import json

import pytest

from seqlane import Chunk, ProviderFailedError, Reply
from seqlane.openai import completion

from ..http.support import DONE, delta, event, finish
from .support import parsed, reply_to

HI = delta(content="hi")


@pytest.mark.parametrize(
    "empty",
    [
        delta(),
        delta(role="assistant"),
        delta(content=""),
        delta(content=None, reasoning_content="", reasoning=None, refusal="", tool_calls=None),
        delta(content=[], reasoning_details=[{"type": "reasoning.text", "signature": ""}]),
        delta(content=7, reasoning={}, tool_calls=[None, {}], reasoning_details="x"),
        event(choices=[{"index": 0, "content_filter_results": {}}]),
        event(choices=[{"delta": None, "finish_reason": ""}, None]),
        event(choices=[], prompt_filter_results=[]),
        event(choices=None, usage=None, error=None),
        event(type="status", message="queued"),
        b"data: \n\n",
        b"event: ping\ndata: 2031-01-01\n\n",
    ],
)
def test_an_event_that_says_nothing_yields_nothing(empty):
    assert parsed(empty, HI, empty, DONE) == ([Chunk("text", "hi")], None)
    assert parsed(empty, delta(), DONE) == ([], None)


@pytest.mark.parametrize(
    "members",
    [
        {"reasoning_content": "hm"},
        {"reasoning": "hm"},
        {"reasoning": "hm", "channel": "analysis"},
        {"reasoning": "hm", "reasoning_content": "hm"},
        {"reasoning": "hm", "reasoning_details": [{"type": "reasoning.text", "text": "hm"}]},
        {"reasoning_details": [{"text": "h"}, {"type": "reasoning.summary", "summary": "m"}]},
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}]},
        {"content": [{"type": "thinking", "thinking": "hm"}]},
        {"content": [{"type": "reasoning", "summary": [{"type": "summary_text", "text": "hm"}]}]},
    ],
)
def test_reasoning_is_delivered_once_in_any_spelling(members):
    assert parsed(delta(**members), DONE) == ([Chunk("reasoning", "hm")], None)
    assert "channel" not in str(parsed(delta(**members, seen=1), for_a_client=True))


@pytest.mark.parametrize(
    "members",
    [
        {"reasoning_details": [{"type": "reasoning.text", "signature": "c2ln"}]},
        {"content": [{"type": "reasoning", "summary": [{"text": "", "signature": "c2ln"}]}]},
    ],
)
def test_a_signature_is_delivered(members):
    assert parsed(delta(**members), DONE) == ([Chunk("reasoning", signature="c2ln")], None)


def test_content_lists_and_refusals_are_text():
    parts = [{"type": "thinking", "thinking": "hm"}, {"type": "text", "text": "I "}]
    reply = reply_to(delta(content=parts), delta(refusal="cannot"), finish())
    assert (reply.reasoning, reply.text) == ("hm", "I cannot")


def test_a_client_gets_a_refusal_as_one():
    pieces = delta(content=[{"type": "refusal", "refusal": "I "}]), delta(refusal="cannot")
    again = event(choices=[{"message": {"refusal": "I cannot"}, "finish_reason": "stop"}])
    chunks, error = parsed(*pieces, again, for_a_client=True)
    [choice] = completion(Reply.from_chunks(chunks), model="m")["choices"]
    assert error is None
    assert choice["message"] == {"role": "assistant", "content": None, "refusal": "I cannot"}


@pytest.mark.parametrize("name", ["content", "reasoning_content", "reasoning"])
@pytest.mark.parametrize("words", ["a", 'é "\\\n\u2028😀'])
def test_a_plain_delta_reads_the_same_as_one_with_more_in_it(name, words):
    expected = [Chunk("text" if name == "content" else "reasoning", words)], None
    assert parsed(delta(**{name: words})) == parsed(delta(**{name: words}, seen=0)) == expected


@pytest.mark.parametrize(
    "odd",
    [
        event(choices=[{"index": 1, "delta": {"content": "other"}}]),
        event(choices=[{"delta": {"content": "a"}}, {"index": 1, "delta": {"content": "b"}}]),
        event(choices=[{"delta": None, "message": {"content": "more"}}]),
        event(choices=[{"message": {"tool_calls": [{"function": {"name": "ls"}}]}}]),
        event(choices=[{"delta": "more"}]),
    ],
)
def test_a_part_of_the_reply_that_cannot_be_read_is_an_error(odd):
    assert type(parsed(HI, odd, DONE)[1]) is ProviderFailedError


def test_the_whole_message_may_be_repeated_at_the_end():
    again = event(choices=[{"message": {"content": "hié"}, "finish_reason": "stop"}])
    assert reply_to(HI, delta(content="é", seen=1), again).text == "hié"


def test_only_a_client_gets_more_than_the_model_made():
    made = {"images": [{"type": "image_url", "image_url": {"url": "data:,1"}}]}
    body = event(system_fingerprint="fp", choices=[{"delta": made | {"annotations": [{}]}}])
    [only] = reply_to(body).events
    assert json.loads(only.text) == {"choices": [{"delta": made}]}


def test_members_beside_the_choices_are_passed_on_as_they_change():
    marks = ["a", "a", "b", "b"]
    body = (event(id=n, mark=m, choices=[{"delta": {"content": m}}]) for n, m in enumerate(marks))
    chunks, _ = parsed(*body, for_a_client=True)
    assert [each.text for each in chunks] == [
        *('{"mark":"a","choices":[]}', "a", "a"),
        *('{"mark":"b","choices":[]}', "b", "b"),
    ]
