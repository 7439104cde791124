"""Text, reasoning, counts and endings, in each provider's words."""

import pytest

from seqlane import Chunk, ProviderFailedError, StreamInterruptedError, Usage

from .support import COUNTS, DONE, delta, event, finish, parsed, reply_to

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
        b"data:\n\n",
        b"  ",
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


@pytest.mark.parametrize(
    "ending",
    [
        finish(usage=COUNTS),
        finish() + event(choices=[], usage=COUNTS),
        finish(x_groq={"usage": COUNTS}),
        event(choices=[{"delta": {}, "finish_reason": "stop", "usage": COUNTS}]),
        event(usage={"prompt_tokens": 3, "completion_tokens": 1})
        + finish(usage={"prompt_tokens": 0, "completion_tokens": 4}),
    ],
)
def test_counts_are_found_wherever_they_come(ending):
    assert reply_to(HI, ending, DONE).usage == Usage(**COUNTS, finish_reason="stop")


@pytest.mark.parametrize(
    "details",
    [
        {
            "prompt_tokens_details": {"cached_tokens": 2},
            "completion_tokens_details": {"reasoning_tokens": 3},
        },
        {"prompt_cache_hit_tokens": 2, "prompt_cache_miss_tokens": 1, "reasoning_tokens": 3},
        {"prompt_tokens_details": {"cached_tokens": 0}, "cached_tokens": 2, "reasoning_tokens": 3},
    ],
)
def test_cached_and_reasoning_counts_are_kept(details):
    usage = reply_to(finish(usage=COUNTS | details)).usage
    assert (usage.cache_hit_tokens, usage.cache_miss_tokens, usage.reasoning_tokens) == (2, 1, 3)


@pytest.mark.parametrize("odd", [None, -1, "many", True, [], {"a": 1}, 1e300, 2**70, float("nan")])
def test_an_odd_count_never_costs_a_reply(odd):
    counts = {"prompt_tokens": odd, "completion_tokens": 4.0, "prompt_tokens_details": odd}
    reply = reply_to(HI, event(usage=odd), finish(usage=counts | {"total_tokens": odd}), DONE)
    assert reply.text == "hi"
    assert reply.usage == Usage(completion_tokens=4, total_tokens=4, finish_reason="stop")


@pytest.mark.parametrize(
    ("ending", "reason"),
    [
        (finish("length"), "length"),
        (finish("unheard_of"), "unheard_of"),
        (finish() + b'data: {"usage": {"prompt_t', "stop"),
        (event(usage=COUNTS) + DONE, ""),
        (b"data:[DONE]", ""),
        (DONE + delta(content="more") + b"data: junk\n\n", ""),
    ],
)
def test_a_finish_reason_or_done_makes_a_reply_complete(ending, reason):
    reply = reply_to(HI, ending)
    assert (reply.text, reply.finish_reason) == ("hi", reason)


@pytest.mark.parametrize(
    "ending", [b"", b"da", HI[:-9], b"data: [DO", event(usage=COUNTS), finish() + HI]
)
def test_a_body_that_just_stops_is_interrupted(ending):
    chunks, error = parsed(HI, ending)
    assert (chunks[0].text, type(error)) == ("hi", StreamInterruptedError)


@pytest.mark.parametrize(
    ("ending", "kind", "saying"),
    [
        (finish("error"), ProviderFailedError, "finish_reason error"),
        (finish("function_call_filter: MALFORMED"), ProviderFailedError, "MALFORMED"),
        (finish("cancelled"), StreamInterruptedError, "cancelled"),
        (finish("insufficient_system_resource"), StreamInterruptedError, "insufficient"),
        (finish() + event(error={"message": "too late"}), ProviderFailedError, "too late"),
        (finish("error", error={"code": 502, "message": "gone"}), StreamInterruptedError, "gone"),
        (event(choices=[{"error": {"message": "in a choice"}}]), ProviderFailedError, "a choice"),
        (event(x_groq={"error": "over_capacity"}), StreamInterruptedError, "over_capacity"),
        (event(type="error", message="labelled"), ProviderFailedError, "labelled"),
        (event(code="DataInspection", message="bare"), ProviderFailedError, "bare"),
        (event(error_code="INTERNAL_ERROR", message="bare"), StreamInterruptedError, "bare"),
        (event(detail="from FastAPI"), ProviderFailedError, "FastAPI"),
        (b"event: error\ndata: in plain words\n\n", ProviderFailedError, "plain words"),
        (b'error: {"code": 400, "message": "too long"}\n\n', ProviderFailedError, "too long"),
        (b"data: {broken\n\n", ProviderFailedError, "{broken"),
    ],
)
def test_an_error_is_not_undone_by_done(ending, kind, saying):
    chunks, error = parsed(HI, ending, DONE)
    assert (chunks, type(error)) == ([Chunk("text", "hi")], kind)
    assert saying in str(error)


def test_a_failed_reply_keeps_its_counts_unless_they_would_forbid_a_retry():
    failure = event(error={"code": 503, "message": "busy"}, usage=COUNTS)
    assert parsed(HI, failure)[0][-1].usage == Usage(**COUNTS)
    assert parsed(failure)[0] == []


@pytest.mark.parametrize(
    ("body", "saying"),
    [
        (b"<html>\n<h1>Please sign in</h1>\n\n</html>", "not an event stream: <html> <h1>Please"),
        (b'{\n "object": "chat.completion"\n}', 'not an event stream: { "object": "chat.comp'),
        (event(type="response.output_text.delta", delta="hi") + DONE, "response.output_text"),
        (event(choices=[{"message": {"content": "hi"}, "finish_reason": "stop"}]), '"message"'),
        (event(choices=[{"text": "hi"}]) + DONE, 'not chat deltas: {"choices": [{"text"'),
        (b'{"error": {"message": "no such model"}}', "no such model"),
        (HI + b'[{\n "error": {"message": "bare"}\n}]\n', "bare"),
    ],
)
def test_what_is_not_an_event_stream_is_an_error_that_says_what_came(body, saying):
    _, error = parsed(body)
    assert type(error) is ProviderFailedError
    assert saying in str(error)
