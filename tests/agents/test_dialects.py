"""What the events of `vercel` and `ag-ui` mean, and how their replies are sent and kept."""

import asyncio

import pytest

from seqlane import ProviderFailedError, StreamInterruptedError, sse

from ..store.sources import ANN
from ..store.test_ending import Save
from .support import (
    DIALECTS,
    DONE,
    END,
    ERROR,
    START,
    Source,
    data_of,
    event,
    outcome,
    parsed,
    response_to,
    text,
    written_failure,
)

pytestmark = pytest.mark.one_loop
each_dialect = pytest.mark.parametrize("dialect", DIALECTS)


@each_dialect
async def test_a_reply_that_says_nothing_is_complete_at_its_end(dialect):
    reply, error = await parsed(dialect, START[dialect], END[dialect])
    assert (reply.text, len(reply.events), error) == ("", 2, None)


@each_dialect
async def test_the_first_event_is_not_held(dialect):
    async with sse.parse(Source(START[dialect], asyncio.Event()), dialect) as stream:
        assert (await anext(stream)).text in START[dialect]
        assert stream.dialect == dialect


@each_dialect
async def test_no_cut_is_complete(dialect):
    body = (START[dialect] + text(dialect, "é中") + END[dialect]).encode()
    for at in range(len(body.rstrip())):
        _, error = await parsed(dialect, body[:at])
        assert (type(error), error.retryable) == (StreamInterruptedError, True), at


async def test_vercel_needs_no_done_only_if_it_ends_in_order_right_after_finish():
    hi, finish = text("vercel", "hi"), event("finish", finishReason="length")
    reply, error = await parsed("vercel", hi, finish)
    assert (reply.finish_reason, error) == ("length", None)
    assert (await parsed("vercel", hi, event("finish")))[1] is None
    for after in (hi, event("start-step"), 'data: {"ty', OSError()):
        assert (await parsed("vercel", hi, finish, after))[1] is not None, after


async def test_the_last_finish_reason_counts():
    finishes = [event("finish", finishReason=reason) for reason in ("length", "stop")]
    reply, _ = await parsed("vercel", *finishes, event("finish"), DONE)
    assert reply.finish_reason == "stop"


@pytest.mark.parametrize(
    ("dialect", "last", "saying"),
    [
        *((dialect, ERROR[dialect], "db.internal is down") for dialect in DIALECTS),
        ("vercel", event("finish", finishReason="error"), "finishReason"),
        ("vercel", event("error", errorText="db.internal " + "😀" * 50_000), "db.internal"),
        ("ag-ui", event("RUN_ERROR", message="db.internal", code="429"), "db.internal"),
    ],
    ids=range(5),
)
async def test_an_agents_failure_is_final_and_its_words_are_not_public(dialect, last, saying):
    reply, error = await parsed(dialect, text(dialect, "hi"), last, END[dialect])
    assert (reply.text, len(reply.events), type(error)) == ("hi", 1, ProviderFailedError)
    assert saying in str(error)
    assert (error.public_message, error.delivered) == ("the request failed", 1)


@pytest.mark.parametrize(
    ("dialect", "last"),
    [
        ("vercel", event("abort")),
        ("ag-ui", event("RUN_ERROR", message="stopped", code="cancelled")),
        ("ag-ui", event("RUN_FINISHED", outcome={"type": "cancelled"})),
    ],
)
async def test_an_agents_cancel_is_a_cancel(dialect, last):
    steps = text(dialect, "hi"), last, END[dialect]
    reply, error = await parsed(dialect, *steps)
    assert (reply.text, type(error), error.reason) == ("hi", StreamInterruptedError, "cancelled")
    *_, body = await response_to(sse.parse(Source(*steps), dialect))
    assert data_of(body)[1:] == [written_failure(dialect, "the request was cancelled", "cancelled")]


@pytest.mark.parametrize(
    ("dialect", "content"),
    [
        ("vercel", event("tool-output-error", toolCallId="c", errorText="no")),
        ("vercel", event("data-job", error="no")),
        ("ag-ui", event("SUBAGENT_ERROR", subagentRunId="s", message="no", code="cancelled")),
        ("ag-ui", event("TOOL_CALL_RESULT", toolCallId="c", error="no")),
    ],
)
async def test_the_error_of_a_tool_or_a_subagent_is_content(dialect, content):
    reply, error = await parsed(dialect, content, END[dialect])
    assert (len(reply.events), error) == (2, None)


@each_dialect
async def test_events_of_another_dialect_are_refused(dialect):
    [other] = set(DIALECTS) - {dialect}
    for wrong in (START[other], 'data: {"choices":[]}\n\n'):
        _, error = await parsed(dialect, wrong, DONE)
        assert (type(error), "another API's" in str(error)) == (ProviderFailedError, True)


async def test_collect_drops_what_reset_step_takes_back():
    call = event("tool-input-available", toolCallId="c", toolName="f", input={})
    reply, _ = await parsed(
        "vercel",
        *(event("start-step"), text("vercel", "reset-step"), event("finish-step")),
        *(event("start-step"), event("reasoning-delta", delta="hm"), text("vercel", "x"), call),
        *(event("reset-step"), text("vercel", "y"), event("reset-step"), text("vercel", "!"), DONE),
    )
    assert (reply.text, reply.reasoning, len(reply.tool_calls)) == ("reset-step!", "", 0)
    assert len(reply.events) == 12


async def test_vercels_tool_calls_are_those_that_are_left_to_the_client():
    def call(id, **members):
        return event("tool-input-available", toolCallId=id, toolName="f", input={id: 1}, **members)

    reply, _ = await parsed(
        "vercel",
        *(event("tool-input-start", toolCallId=id, toolName="f") for id in ("a", "cut")),
        event("tool-input-start", toolCallId="hosted", toolName="f", providerExecuted=True),
        *(event("tool-input-delta", toolCallId=id, inputTextDelta="{") for id in ("a", "cut")),
        event("tool-input-delta", toolCallId="hosted", inputTextDelta="}"),
        *(call("a"), call("hosted", providerExecuted=True), call("ran"), call("asks"), call("b")),
        event("tool-output-available", toolCallId="ran", output=1),
        event("tool-approval-request", toolCallId="asks", approvalId="x"),
        DONE,
    )
    calls = [(call.id, call.name, call.arguments) for call in reply.tool_calls]
    assert calls == [("a", "f", '{"a":1}'), ("b", "f", '{"b":1}')]


async def test_ag_ui_has_its_text_calls_outcome_and_summed_usage():
    usage = [
        {"inputTokens": 10, "outputTokens": 5, "totalTokens": 15, "cachedInputTokens": 4},
        {"inputTokens": 3, "outputTokens": 2, "reasoningTokens": 1, "cacheWriteInputTokens": 2},
    ]
    waits = {"type": "interrupt", "interrupts": [{"id": "i", "toolCallId": "asks"}]}
    reply, error = await parsed(
        "ag-ui",
        event("REASONING_MESSAGE_CONTENT", delta="hm"),
        *(text("ag-ui", "a"), event("TEXT_MESSAGE_CHUNK", delta="b")),
        *(event("TOOL_CALL_START", toolCallId=id, toolCallName="f") for id in ("a", "ran", "asks")),
        *(event("TOOL_CALL_ARGS", toolCallId="a", delta=delta) for delta in ('{"a":', "1}")),
        event("TOOL_CALL_RESULT", toolCallId="ran", content="ok"),
        event("TOOL_CALL_CHUNK", toolCallId="b", toolCallName="g", delta="["),
        event("TOOL_CALL_CHUNK", delta="]"),
        event("RUN_FINISHED", outcome=waits, usage=usage),
    )
    assert (reply.text, reply.reasoning, reply.finish_reason) == ("ab", "hm", "interrupt")
    calls = [(call.id, call.name, call.arguments) for call in reply.tool_calls]
    assert (calls, error) == ([("a", "f", '{"a":1}'), ("b", "g", "[]")], None)
    used = reply.usage
    assert (used.prompt_tokens, used.completion_tokens, used.total_tokens) == (13, 7, 20)
    assert (used.cache_hit_tokens, used.cache_write_tokens, used.reasoning_tokens) == (4, 2, 1)


async def test_a_failed_run_is_billed_too():
    last = event("RUN_ERROR", message="no", code="quota", usage=[{"outputTokens": 2}])
    reply, error = await parsed("ag-ui", START["ag-ui"], last)
    assert (reply.usage.completion_tokens, error.code) == (2, "quota")


@each_dialect
async def test_a_response_has_the_events_as_they_came_and_its_dialects_header(dialect):
    events = START[dialect] + text(dialect, "hi") + END[dialect]
    status, headers, body = await response_to(sse.parse(Source(events), dialect))
    assert (status, body.decode()) == (200, events)
    assert headers.get("x-vercel-ai-ui-message-stream") == {"vercel": "v1"}.get(dialect)


@each_dialect
async def test_a_kept_reply_has_its_dialect_text_and_header(few_stores, dialect):
    source = Source(START[dialect], text(dialect, "hi"), END[dialect])
    async with few_stores() as (runner, reader):
        (save := Save()).may_return.set()
        await runner.start("r", lambda: sse.parse(source, dialect), on_end=save, **ANN)
        _, headers, body = await response_to(reader.attach("r", **ANN))
        saved, error = await save.calls.get()
        assert (saved.text, error, len(data_of(body))) == ("hi", None, 3)
        assert ("x-vercel-ai-ui-message-stream" in headers) == (dialect == "vercel")
        stream = await reader.attach("r", **ANN)
        assert ([each async for each in stream.text()], stream.dialect) == (["hi"], dialect)


@each_dialect
@pytest.mark.parametrize("fault", ["error", "cut", "raise", "on_end", "cancel"])
async def test_a_kept_reply_that_fails_ends_in_one_event_of_its_dialect(few_stores, dialect, fault):
    last, written = {
        "error": (ERROR[dialect], {}),
        "cut": ("", {"message": "the reply was interrupted"}),
        "raise": (OSError("db.internal is down"), {}),
        "on_end": (END[dialect], {"code": "on_end_failed"}),
        "cancel": (asyncio.Event(), {"message": "the request was cancelled", "code": "cancelled"}),
    }[fault]

    async def save(reply, error):
        raise OSError("db.internal is down")

    source = Source(text(dialect, "hi"), last)
    async with few_stores() as (runner, reader):
        await runner.start("r", lambda: sse.parse(source, dialect), on_end=save, **ANN)
        status, _, pieces = await sse.respond(reader.attach("r", **ANN))
        if fault == "cancel":
            assert await reader.cancel("r", **ANN)
        body = b"".join([piece async for piece in pieces])
        assert (status, data_of(body)[1:]) == (200, [written_failure(dialect, **written)])
        assert (await outcome(await reader.attach("r", **ANN)))[0].text == "hi"
        await source.closed.wait()
