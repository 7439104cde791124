"""Tool calls, however a provider numbers and splits them."""

import pytest

from seqlane import ProviderFailedError, Reply, StreamInterruptedError, ToolCall

from ..http.support import DONE, delta, finish
from .support import parsed, reply_to

LS, CAT = '{"dir":{"a":1}}', '{"file":"b"}'


def part(index=None, id=None, name=None, arguments=None, **members):
    members |= {"index": index, "id": id, "function": {"name": name, "arguments": arguments}}
    return {key: value for key, value in members.items() if value is not None}


def deltas(*parts):
    return b"".join(delta(tool_calls=[each]) for each in parts)


def calls_of(*parts, reason="tool_calls"):
    return reply_to(deltas(*parts), finish(reason), DONE).tool_calls


def split(index, id, name, arguments, **later):
    pieces = (arguments[:7], arguments[7:-1], arguments[-1:])
    return [part(index, id, name, ""), *(part(index, arguments=each, **later) for each in pieces)]


def interleaved(first, second):
    return [each for pair in zip(first, second, strict=True) for each in pair]


WITH_IDS = {
    "as OpenAI does": split(0, "a", "ls", LS) + split(1, "b", "cat", CAT),
    "interleaved": interleaved(split(1, "a", "ls", LS), split(5, "b", "cat", CAT)),
    "index 0, whole": [part(0, "a", "ls", LS), part(0, "b", "cat", CAT)],
    "index 0, split": split(0, "a", "ls", LS) + split(0, "b", "cat", CAT),
    "no index, whole": [part(None, "a", "ls", LS), part(None, "b", "cat", CAT)],
    "no index, split": split(None, "a", "ls", LS) + split(None, "b", "cat", CAT),
    "interleaved by id": [
        part(0, "a", "ls"),
        part(0, "b", "cat"),
        part(0, "a", arguments=LS),
        part(0, "b", arguments=CAT),
    ],
    "id and name in each delta": [
        part(0, "a", "ls", LS[:7]),
        part(0, "a", "ls", LS[7:]),
        part(0, "a", "ls", ""),
        part(1, "b", "cat", CAT),
    ],
    "a new id in each delta": [
        part(0, "a", "ls", LS[:7]),
        part(0, "x", "", LS[7:-1]),
        part(0, "y", "ls", LS[-1:]),
        part(1, "b", "cat", CAT),
    ],
    "all of it again": [*split(0, "a", "ls", LS), part(0, "a", "ls", LS), part(1, "b", "cat", CAT)],
    "an empty object first": [
        part(0, "a", "ls", "{}"),
        part(0, arguments=LS[:7]),
        part(0, arguments=LS[7:]),
        part(1, "b", "cat", "{}"),
        part(1, "b", "cat", CAT),
    ],
    "an empty object last": [
        part(0, "a", "ls", LS),
        part(0, arguments="{}"),
        part(1, "b", "cat", CAT),
    ],
    "a late or split name": [
        part(0, "a", arguments=LS),
        part(0, name="ls"),
        part(1, "b", "c"),
        part(1, name="at", arguments=CAT),
    ],
    "objects": [part(0, "a", "ls", {"dir": {"a": 1}}), part(1, "b", "cat", {"file": "b"})],
}


@pytest.mark.parametrize("parts", WITH_IDS.values(), ids=WITH_IDS)
def test_two_calls_stay_two(parts):
    expected = (ToolCall("a", "ls", LS), ToolCall("b", "cat", CAT))
    assert calls_of(*parts) == expected
    assert reply_to(delta(tool_calls=parts), DONE).tool_calls == expected
    shown = {"a": "", "b": ""}
    for chunk in parsed(deltas(*parts), for_a_client=True)[0][:-2]:
        shown[chunk.tool_call.id] += chunk.tool_call.arguments
        assert len(shown[chunk.tool_call.id]) in (chunk.arg_chars, 0)
    assert shown == {"a": LS, "b": CAT}


@pytest.mark.parametrize("indexes", [(0, 1), (0, 0), (None, None)])
@pytest.mark.parametrize("id", [None, "", " ", "call_0"])
@pytest.mark.parametrize("name", ["cat", "ls"])
def test_calls_with_no_id_or_the_same_one_get_their_own(indexes, id, name):
    first, second = calls_of(part(indexes[0], id, "ls", LS), part(indexes[1], id, name, CAT))
    assert [(call.name, call.arguments) for call in (first, second)] == [("ls", LS), (name, CAT)]
    assert first.id != second.id


def test_calls_with_no_arguments_stay_apart():
    calls = calls_of(part(0, "", "ls", type="function"), part(0, "", "cat", type="function"))
    assert [(call.name, call.arguments) for call in calls] == [("ls", ""), ("cat", "")]


@pytest.mark.parametrize("pieces", [("{}",), ('{"a":', "{}", "}")])
def test_an_empty_object_that_is_meant_stays(pieces):
    [call] = calls_of(part(0, "a", "ls"), *(part(0, arguments=each) for each in pieces))
    assert call.arguments == "".join(pieces)


@pytest.mark.parametrize("arguments", ['{"a":"}\\"{\\\\"}', '{"a":[{},{"b":"]"}]}'])
def test_a_repeated_name_opens_no_call_wherever_the_arguments_are_cut(arguments):
    parts = [part(0, None, "ls", each) for each in arguments]
    calls = calls_of(*parts, part(0, None, "ls", CAT))
    assert [call.arguments for call in calls] == [arguments, CAT]


def test_arguments_whose_deltas_all_repeat_the_name_stay_one_call():
    pieces = ["[", *["{},"] * 1000, "{}]"]
    [call] = calls_of(*(part(0, None, "ls", each) for each in pieces))
    assert call.arguments == "".join(pieces)


def test_arguments_that_are_no_object_are_not_lost():
    assert calls_of(part(0, "a", "ls", [1])) == (ToolCall("a", "ls", "[1]"),)


def test_the_older_function_call_is_a_call():
    halves = delta(function_call={"name": "ls"}), delta(function_call={"arguments": LS})
    [call] = reply_to(*halves, finish("function_call")).tool_calls
    assert (call.name, call.arguments) == ("ls", LS)


def test_a_call_in_both_forms_counts_once():
    both = part(0, "a", "ls", LS)
    reply = reply_to(delta(tool_calls=[both], function_call=both["function"]), DONE)
    assert reply.tool_calls == (ToolCall("a", "ls", LS),)


def test_progress_shows_before_the_call_is_whole():
    chunks, _ = parsed(deltas(*split(0, "", "ls", LS)), finish("tool_calls"))
    assert [(chunk.type, chunk.arg_chars) for chunk in chunks] == [
        ("tool_call_start", 0),
        ("tool_call_args_delta", 7),
        ("tool_call_args_delta", 14),
        ("tool_call_args_delta", 15),
        ("tool_call", 0),
        ("usage", 0),
    ]
    assert len({chunk.tool_call.id for chunk in chunks[:-1]}) == 1


@pytest.mark.parametrize(
    "reason", ["length", "MAX_TOKENS", "model_length", "content_filter: OTHER", "SPII", "refusal"]
)
@pytest.mark.parametrize("cut", ["", CAT[:-1]])
def test_a_call_that_was_cut_is_withheld(reason, cut):
    calls = calls_of(part(0, "a", "ls", LS), part(1, "b", "cat", cut), reason=reason)
    assert calls == (ToolCall("a", "ls", LS),)


def test_a_later_stop_does_not_hide_a_cut():
    reply = reply_to(deltas(part(0, "a", "ls", LS[:-1])), finish("length"), finish("stop"), DONE)
    assert (reply.tool_calls, reply.finish_reason) == ((), "length")


@pytest.mark.parametrize("ending", [DONE, finish("unheard_of") + DONE])
def test_a_body_that_ends_inside_a_call_is_interrupted(ending):
    chunks, error = parsed(deltas(part(0, "a", "ls", LS[:-1])), ending)
    assert (Reply.from_chunks(chunks).tool_calls, type(error)) == ((), StreamInterruptedError)


def test_a_models_own_bad_json_is_delivered_for_the_host_to_answer():
    assert calls_of(part(0, "a", "ls", "{'a': 1}")) == (ToolCall("a", "ls", "{'a': 1}"),)


def test_a_call_with_no_name_fails():
    _, error = parsed(deltas(part(0, "a", arguments=LS)), finish("tool_calls"))
    assert (type(error), "no name" in str(error)) == (ProviderFailedError, True)


@pytest.mark.parametrize("vendor", ["google", "vertex"])
def test_a_thought_signature_may_come_in_a_delta_of_its_own(vendor):
    signed = part(extra_content={vendor: {"thought_signature": "c2ln"}})
    assert calls_of(part(None, "a", "ls", LS), signed) == (ToolCall("a", "ls", LS, "c2ln"),)


@pytest.mark.parametrize(
    "endless", [lambda n: part(0, "a", "ls", "x" * 100), lambda n: part(n, str(n), "ls")]
)
def test_endless_calls_are_refused_at_the_limit(endless):
    _, error = parsed(*(deltas(endless(n)) for n in range(100)), limit=5000)
    assert (type(error), "over 5000" in str(error)) == (ProviderFailedError, True)
