"""What each dialect's events mean for a reply's outcome and usage."""

import json

import pytest

from seqlane import ProviderFailedError, StreamInterruptedError, Usage

from .support import (
    ASK,
    COUNTS,
    DONE,
    HI,
    PATHS,
    REPLIES,
    ROLE,
    asked,
    connected,
    delta,
    event,
    finish,
    relayed,
    typed,
    whole,
)

pytestmark = pytest.mark.one_loop
each_dialect = pytest.mark.parametrize("dialect", PATHS)

FAILED, INTERRUPTED = ProviderFailedError, StreamInterruptedError


@each_dialect
async def test_a_reply_comes_event_for_event_with_its_usage(dialect):
    result = await relayed(*whole(dialect), b"data: after the end\n\n", dialect=dialect)
    assert (result.events, result.error) == (whole(dialect), None)
    cached = {} if dialect == "chat" else {"cache_hit_tokens": 2, "cache_miss_tokens": 1}
    reason = "end_turn" if dialect == "messages" else "stop"
    assert result.usage == Usage(**COUNTS, **cached, finish_reason=reason)


@each_dialect
async def test_no_broken_reply_is_complete_and_none_has_a_chunk_before_its_content(dialect):
    events, quiet = whole(dialect), len(REPLIES[dialect][0])
    for count in range(len(events)):
        result = await relayed(*events[:count], events[count][:9], dialect=dialect, breaks=True)
        assert type(result.error) is INTERRUPTED
        assert result.events == (events[:count] if count > quiet else [])


@pytest.mark.parametrize("dialect", ["responses", "messages"])
async def test_a_reply_that_begins_again_is_cut_unless_it_had_said_nothing(dialect):
    quiet, content, _ = REPLIES[dialect]
    result = await relayed(*quiet, content, *whole(dialect), dialect=dialect)
    assert (result.events, type(result.error)) == ([*quiet, content], INTERRUPTED)
    assert (await relayed(*quiet, *whole(dialect), dialect=dialect)).error is None


@each_dialect
@pytest.mark.parametrize("other", PATHS)
async def test_another_apis_stream_is_not_worth_a_retry(dialect, other):
    error = (await relayed(*whole(other), dialect=dialect)).error
    assert error is None if other == dialect else type(error) is FAILED
    assert error is None or "another API's: {" in str(error)


async def test_what_a_translation_would_drop_passes():
    call = {"index": 0, "id": "c", "type": "custom", "custom": {"name": "sh", "input": "ls"}}
    for content in [
        delta(images=[{"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}}]),
        delta(audio={"id": "a", "data": "AA"}),
        delta(annotations=[{"type": "url_citation", "url_citation": {"url": "https://a.test"}}]),
        delta(tool_calls=[call]),
        delta(reasoning_details=[{"type": "reasoning.encrypted", "data": "AA"}]),
        b'data: {"choices": [ {"delta":{"content":"\\u00e9 \\ud83d"}, "p": -Infinity} ]}\n\n',
    ]:
        events = [ROLE, content, event(choices=[], usage={"cost": 0.10, **COUNTS}), DONE]
        result = await relayed(*events)
        assert (result.events, result.error) == (events, None)


async def test_ids_comments_and_retries_are_dropped_and_a_name_may_follow_its_data():
    result = await relayed(
        b"\xef\xbb\xbf: waiting\r\n\r\nid: 7\rretry: 5\r" + HI,
        b'data: {"a":\ndata:1}\nevent: late\n\n' + DONE.strip(),
    )
    assert result.events == [HI, b'event: late\ndata: {"a":\n1}\n\n', DONE]


@pytest.mark.parametrize(
    "ending",
    [
        [finish("length")],
        [finish("repetition"), event(choices=[], usage=COUNTS)],
        [finish("unheard_of"), ROLE],
        [event(choices=[{"index": 1, "delta": {"content": "b"}}]), finish(index=1), finish()],
        [DONE],
    ],
)
async def test_done_or_a_last_finish_reason_in_an_orderly_body_is_complete(ending):
    result = await relayed(HI, *ending)
    assert (result.events, result.error) == ([HI, *ending], None)


@pytest.mark.parametrize(
    "pieces",
    [
        [],
        [b"da"],
        [ROLE, DONE],
        [HI],
        [HI, HI[:-9]],
        [HI, b"data: [DO"],
        [HI, b"event: error\ndata: "],
        [HI, typed("error", error={"type": "overloaded_error"})[:-3]],
        [HI, event(usage=COUNTS)],
        [HI, finish(), HI],
        [HI, finish(), b'data: {"usage": {"prompt_t'],
        [HI, event(choices=[{"index": 1, "delta": {"content": "b"}}]), finish()],
    ],
)
async def test_an_orderly_body_that_stops_early_is_interrupted(pieces):
    assert type((await relayed(*pieces)).error) is INTERRUPTED


async def test_a_finish_reason_in_every_event_hides_no_break():
    parts = [{"tool_calls": [{"function": {"arguments": each}}]} for each in ('{"a"', ": ")]
    events = [event(choices=[{"delta": part, "finish_reason": "tool_calls"}]) for part in parts]
    result = await relayed(*events, breaks=True)
    assert (result.events, type(result.error)) == (events, INTERRUPTED)

    async with connected() as (server, endpoint):
        for pieces, is_complete in [(events, False), ([HI, finish()], True)]:
            reading, exchange = await asked(server, endpoint)
            exchange.writer.write(b"HTTP/1.0 200 OK\r\n\r\n" + b"".join(pieces))
            exchange.writer.close()
            assert ((await reading).error is None) == is_complete


@pytest.mark.parametrize(
    ("ending", "kind", "saying"),
    [
        (finish("error"), FAILED, "finish_reason error"),
        (finish("function_call_filter: MALFORMED"), FAILED, "MALFORMED"),
        (finish("server_error"), INTERRUPTED, "server_error"),
        (finish("aborted"), INTERRUPTED, "aborted"),
        (finish("insufficient_system_resource"), INTERRUPTED, "insufficient"),
        (finish("error", error={"code": 502, "message": "gone"}), INTERRUPTED, "gone"),
        (event(choices=[{"error": {"message": "in a choice"}}]), FAILED, "reported: in a choice"),
        (event(x_groq={"error": "over_capacity"}), INTERRUPTED, "over_capacity"),
        (event(type="error", message="labelled"), FAILED, "labelled"),
        (event(code="DataInspection", message="bare"), FAILED, "bare"),
        (event(error_code="INTERNAL_ERROR", message="bare"), INTERRUPTED, "bare"),
        (event(detail="from FastAPI"), FAILED, "FastAPI"),
        (b"event: error\ndata: in plain words\n\n", FAILED, "plain words"),
        (b'error: {"code": 400, "message": "too long"}\n\n', FAILED, "too long"),
        (b'[{\n "error": {"message": "bare"}\n}]\n', FAILED, "reported: bare"),
        (b"data: {broken\n\n", FAILED, "{broken"),
        (b"<html>\n<h1>Bad Gateway</h1>\n\n</html>\n\n" + HI, INTERRUPTED, "Gateway</h1> </html>"),
        (b"upstream connect error\n\n", INTERRUPTED, "upstream connect"),
    ],
)
async def test_an_error_is_neither_delivered_nor_undone_by_done(ending, kind, saying):
    for before in ([HI], [HI, finish()]):
        result = await relayed(*before, ending, DONE)
        assert (result.events, type(result.error)) == (before, kind)
        assert saying in str(result.error)
        assert "choices" not in str(result.error)


@pytest.mark.parametrize(
    ("dialect", "failure", "kind", "code"),
    [
        (
            "messages",
            typed("error", error={"type": "overloaded_error"}),
            INTERRUPTED,
            "overloaded_error",
        ),
        ("messages", b"event: content_block_delta\ndata: {cut\n\n", FAILED, ""),
        ("messages", DONE, INTERRUPTED, ""),
        ("messages", typed("message_delta", delta={"stop_reason": "abort"}), INTERRUPTED, "abort"),
        ("responses", typed("response.completed", response={"status": "failed"}), FAILED, "failed"),
        ("responses", typed("error", code="rate_limit", message="x"), INTERRUPTED, "rate_limit"),
        ("responses", typed("response.failed", response={"error": {"code": "no"}}), FAILED, "no"),
        (
            "responses",
            typed("response.failed", response={"error": None}),
            FAILED,
            "response.failed",
        ),
        ("responses", typed("response.cancelled"), INTERRUPTED, "cancelled"),
    ],
)
async def test_a_typed_dialects_failure(dialect, failure, kind, code):
    quiet, content, rest = REPLIES[dialect]
    for before, delivered in [(quiet, []), ([*quiet, content],) * 2]:
        result = await relayed(*before, failure, *rest, dialect=dialect)
        assert (result.events, type(result.error), result.error.code) == (delivered, kind, code)


async def test_an_incomplete_response_is_complete_and_events_need_no_names():
    response = {"incomplete_details": {"reason": "max_output_tokens"}, "usage": {"input_tokens": 1}}
    events = [event(type="response.incomplete", response=response)]
    result = await relayed(*events, DONE, dialect="responses")
    assert (result.events, result.usage.finish_reason) == (events, "max_output_tokens")


@pytest.mark.parametrize(
    ("body", "saying"),
    [
        (b"<html>\n<h1>Please sign in</h1>\n\n</html>", "not an event stream: <html> <h1>Please"),
        (b"Please sign in", "not an event stream: Please sign in"),
        (b'{\n "object": "chat.completion"\n}', 'not an event stream: { "object": "chat.comp'),
        (b'{"error": {"message": "no such model"}}', "no such model"),
        (event(choices=[{"delta": None, "message": {"content": "hi"}}]) + DONE, '"message"'),
        (event(choices=[{"text": "hi"}]) + DONE, '"text"'),
    ],
)
async def test_what_is_no_stream_of_deltas_is_an_error_that_says_what_came(body, saying):
    result = await relayed(body)
    assert (result.events, type(result.error)) == ([], FAILED)
    assert saying in str(result.error)


async def test_events_that_say_nothing_are_held_only_up_to_a_limit():
    quiet = [event(choices=[], padding="x" * 100_000)] * 11
    assert (await relayed(*quiet[:10], breaks=True)).events == []
    assert (await relayed(*quiet, breaks=True)).events == quiet


@pytest.mark.parametrize(
    "ending",
    [
        finish(usage=COUNTS),
        finish(x_groq={"usage": COUNTS}),
        event(choices=[{"delta": {}, "finish_reason": "stop", "usage": COUNTS}]),
        event(usage={"prompt_tokens": 3, "completion_tokens": 1, "total_tokens": 4})
        + finish(usage={"prompt_tokens": 0, "completion_tokens": 4.0}),
    ],
)
async def test_counts_are_found_wherever_they_come(ending):
    assert (await relayed(HI, ending, DONE)).usage == Usage(**COUNTS, finish_reason="stop")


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
async def test_cached_and_reasoning_counts_are_kept(details):
    usage = (await relayed(finish(usage=COUNTS | details))).usage
    assert (usage.cache_hit_tokens, usage.cache_miss_tokens, usage.reasoning_tokens) == (2, 1, 3)


async def test_an_odd_count_never_costs_a_reply():
    for odd in [None, -1, "many", True, [], {"a": 1}, 1e300, 2**70, float("nan")]:
        counts = {"prompt_tokens": odd, "completion_tokens": 4, "prompt_tokens_details": odd}
        result = await relayed(HI, event(usage=odd), finish(usage=counts), DONE)
        assert result.usage == Usage(completion_tokens=4, total_tokens=4, finish_reason="stop")


async def test_usage_is_none_if_none_came_and_survives_a_failure():
    assert (await relayed(HI, finish(usage=None), DONE)).usage is None
    assert (await relayed(HI, event(error="no", usage=COUNTS))).usage == Usage(**COUNTS)


async def test_a_relays_own_stop_hides_no_cut():
    result = await relayed(HI, finish("length"), finish(usage=COUNTS), DONE)
    assert result.usage.finish_reason == "length"


@pytest.mark.parametrize(
    ("dialect", "members", "reason"),
    [
        ("chat", {"choices": [{"message": {}, "finish_reason": "length"}]}, "length"),
        (
            "responses",
            {"error": None, "status": "completed", "output": [{"type": "message"}]},
            "stop",
        ),
        ("messages", {"type": "message", "stop_reason": "tool_use"}, "tool_use"),
    ],
)
async def test_an_answer_that_was_not_streamed_is_the_text(dialect, members, reason):
    answer = json.dumps(members | {"usage": {"input_tokens": 3, "output_tokens": 4}}, indent=1)
    async with connected(dialect) as (server, endpoint):
        reading, exchange = await asked(server, endpoint, {"stream": False})
        exchange.answer(answer[:9].encode(), answer[9:].encode())
        result = await reading
    assert result.events == [f"data: {answer}\n\n".encode()]
    assert result.usage == Usage(**COUNTS, finish_reason=reason)


@pytest.mark.parametrize(
    ("answer", "breaks", "kind"),
    [
        (b'{"error": {"message": "no"}}', False, FAILED),
        (b'{"choices": [{"finish_reason": "abort"}]}', False, INTERRUPTED),
        (b"<html>", False, FAILED),
        (HI + DONE, False, FAILED),
        (b"", False, INTERRUPTED),
        (b'{"choices": [', True, INTERRUPTED),
    ],
)
async def test_a_bad_answer_that_was_not_streamed_gives_no_text(answer, breaks, kind):
    result = await relayed(answer, body={}, breaks=breaks)
    assert (result.events, type(result.error)) == ([], kind)


@pytest.mark.parametrize(
    ("dialect", "answer", "kind"),
    [
        ("responses", b'{"status": "failed", "error": null}', FAILED),
        ("responses", b'{"status": "cancelled"}', INTERRUPTED),
        ("messages", b'{"stop_reason": "aborted"}', INTERRUPTED),
    ],
)
async def test_an_answer_that_says_it_has_failed_is_not_complete(dialect, answer, kind):
    result = await relayed(answer, body={}, dialect=dialect)
    assert (result.events, type(result.error)) == ([], kind)


def tool_call(index, arguments):
    return delta(tool_calls=[{"index": index, "function": {"name": "ls", "arguments": arguments}}])


MESSAGE_START, *_ = REPLIES["messages"][0]
MESSAGE = [*REPLIES["messages"][0], REPLIES["messages"][1]]
MESSAGE_STOP = typed("message_stop")
CREATED, COMPLETED = REPLIES["responses"][0][0], REPLIES["responses"][2][0]


@pytest.mark.parametrize(
    ("dialect", "events"),
    [
        ("messages", [*MESSAGE, typed("message_delta", delta={"stop_reason": None}), MESSAGE_STOP]),
        ("messages", [*MESSAGE, MESSAGE_STOP]),
        ("chat", [tool_call(0, '{"a": "}'), DONE]),
        ("chat", [tool_call(0, '{"a": ['), tool_call(1, "{}"), tool_call(0, "1]"), DONE]),
    ],
)
async def test_an_end_with_no_stop_reason_where_one_is_needed_is_interrupted(dialect, events):
    result = await relayed(*events, dialect=dialect)
    assert (result.events, type(result.error)) == (events[:-1], INTERRUPTED)


@pytest.mark.parametrize(
    ("dialect", "events"),
    [
        ("messages", whole("messages")[:-1]),
        ("messages", [MESSAGE_START, *REPLIES["messages"][2][1:]]),
        ("chat", [tool_call(0, '{"a": "\\"{'), tool_call(0, '"}'), DONE]),
        ("chat", [tool_call(0, '{"a": '), finish("length"), DONE]),
        ("responses", [CREATED, typed("response.completed", response={"output": [{"a": 1}]})]),
        ("responses", [typed("response.rate_limits", a=1), *whole("responses")]),
    ],
)
async def test_a_reply_that_is_whole_in_an_unusual_way_is_complete(dialect, events):
    result = await relayed(*events, dialect=dialect)
    assert (result.events, result.error) == (events, None)


@pytest.mark.parametrize(
    ("dialect", "body", "sent"),
    [
        *(
            (dialect, {}, answer)
            for dialect in PATHS
            for answer in (b"{}", b'{"code": 500, "msg": "no"}', b'{"choices": null}')
        ),
        ("responses", {}, b'{"status": "completed", "output": []}'),
        ("messages", {}, b'{"content": [{"type": "text", "text": "h"}], "stop_reason": null}'),
        ("responses", {"stream": True}, CREATED + COMPLETED),
        ("messages", {"stream": True}, MESSAGE_START + typed("message_delta") + MESSAGE_STOP),
    ],
)
async def test_a_success_with_nothing_in_it_is_interrupted_before_any_chunk(dialect, body, sent):
    result = await relayed(sent, dialect=dialect, body=body)
    assert (result.events, type(result.error)) == ([], INTERRUPTED)


async def test_a_background_job_that_is_queued_is_a_complete_answer():
    answer, body = b'{"id": "resp_1", "status": "queued", "output": []}', {"background": True}
    assert (await relayed(answer, dialect="responses", body=body)).error is None


@each_dialect
@pytest.mark.parametrize("filler", [b"data: null\n\n", b"data: : keepalive\n\n", b"data:\n\n"])
async def test_data_that_only_keeps_the_connection_alive_is_skipped(dialect, filler):
    result = await relayed(*(filler + each for each in whole(dialect)), dialect=dialect)
    assert (result.events, result.error) == (whole(dialect), None)


async def test_every_iteration_that_anthropic_bills_is_counted_once():
    last = {"input_tokens": 23, "output_tokens": 150, "cache_creation_input_tokens": 5}
    compaction = {"type": "compaction", "input_tokens": 99_000, "output_tokens": 276}
    counts = last | {"output_tokens_details": {"thinking_tokens": 40}}
    counts |= {"iterations": [compaction, last | {"type": "message"}]}
    ending = typed("message_delta", delta={"stop_reason": "end_turn"}, usage=counts)
    start = typed("message_start", message={"usage": {"input_tokens": 23, "output_tokens": 1}})
    assert (await relayed(start, ending, MESSAGE_STOP, dialect="messages")).usage == Usage(
        prompt_tokens=99_028,
        completion_tokens=426,
        total_tokens=99_454,
        cache_miss_tokens=99_028,
        cache_write_tokens=5,
        reasoning_tokens=40,
        finish_reason="end_turn",
    )


@pytest.mark.parametrize(
    "counts",
    [
        {"completion_tokens": 2, "total_tokens": 352},
        {"completion_tokens": 2},
        {"completion_tokens": 342, "total_tokens": 352},
        {"completion_tokens": 342},
    ],
)
async def test_the_count_of_the_output_includes_reasoning_once(counts):
    counts = counts | {"prompt_tokens": 10, "completion_tokens_details": {"reasoning_tokens": 340}}
    usage = (await relayed(HI, finish(usage=counts))).usage
    assert (usage.completion_tokens, usage.reasoning_tokens, usage.total_tokens) == (342, 340, 352)


async def test_a_body_that_ends_before_a_choice_has_begun_is_cut():
    two = ASK | {"n": 2}
    assert type((await relayed(HI, finish(), body=two)).error) is INTERRUPTED
    assert (await relayed(HI, finish(), finish(index=1), body=two)).error is None
    # Some servers ignore `n`, and their last event says that the reply is whole.
    assert (await relayed(HI, finish(), DONE, body=two)).error is None


async def test_another_choices_finish_reason_does_not_hide_a_cut_tool_call():
    cut = delta(tool_calls=[{"index": 0, "function": {"name": "f", "arguments": '{"a'}}])
    assert type((await relayed(cut, finish(index=1), DONE)).error) is StreamInterruptedError


async def test_the_word_null_is_no_finish_reason():
    unfinished = event(choices=[{"delta": {"content": "hi"}, "finish_reason": "null"}])
    assert type((await relayed(unfinished, unfinished)).error) is StreamInterruptedError
    assert (await relayed(unfinished, unfinished, finish())).error is None
