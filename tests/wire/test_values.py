"""The values as the wire's objects: what a host writes, and what a sidecar makes of it."""

import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqlane import (
    Chunk,
    Descriptor,
    Message,
    OpenParams,
    Request,
    SidecarError,
    Tool,
    ToolCall,
    Usage,
)
from seqlane._core import RequestReader, dumps, option_names, read_descriptors
from seqlane._router.call import Call

from ..host.peer import connected
from ..seeded import SEEDED
from ..support import run_python
from ..values.strategies import NAME, REQUESTS, TEXT
from ..values.test_json import MAX_DEPTH, nested

OPEN = "extension/provider/stream/open"
LIMIT = 8 << 20


def frame_of(request, *, with_metadata=True, stream_id="s", ref="r", model="", effort=""):
    """The open that a connection writes."""

    async def capture():
        names = ["options", "metadata"] if with_metadata else ["options"]
        async with connected({"extensions": names, "maxFrameBytes": LIMIT}) as peer:
            await peer.verbs()
            peer.received = frames.append
            call = Call(request, {}, None, stream_id, ref, model, effort)
            opening = asyncio.ensure_future(peer.connection.open(call))
            await peer.verbs()
        [error] = await asyncio.gather(opening, return_exceptions=True)
        if not frames:
            raise error

    frames = []
    asyncio.run(capture())
    return frames[0]


def line(**message):
    return json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n"


def open_line(request, **params):
    params = {"streamId": "s", "providerRef": "r", "request": request, **params}
    return line(id=2, method=OPEN, params=params)


def params_in(data):
    [(call_id, method, params)] = RequestReader(LIMIT).feed(data)
    assert (call_id, method) == (b"2", OPEN)
    return params


def served(**request):
    return params_in(open_line(request))[0].request


def test_a_minimal_open_has_only_the_required_fields():
    assert frame_of(Request()) == (
        b'{"jsonrpc":"2.0","id":2,"method":"extension/provider/stream/open","params":{"streamId":'
        b'"s","providerRef":"r","request":{"messages":[],"tools":[],"maxTokens":0},"seqBase":1}}\n'
    )


def test_a_full_open_uses_the_names_of_the_wire():
    request = Request(
        [Message("assistant", reasoning_content="r", tool_calls=[ToolCall("c", "f")])],
        tools=[Tool("f", "", {}, strict=True)],
        temperature=0,
        response_format="json_object",
        options={"seed": None},
        metadata={"tenant": "t"},
    )
    calls = [{"id": "c", "name": "f", "arguments": ""}]
    assert json.loads(frame_of(request, model="m", effort="low"))["params"] == {
        "streamId": "s",
        "providerRef": "r",
        "model": "m",
        "effort": "low",
        "request": {
            "messages": [{"role": "assistant", "reasoning_content": "r", "tool_calls": calls}],
            "tools": [{"name": "f", "description": "", "parameters": {}, "strict": True}],
            "temperature": 0,
            "maxTokens": 0,
            "responseFormat": {"type": "json_object"},
            "options": {"seed": None},
            "metadata": {"tenant": "t"},
        },
        "seqBase": 1,
    }
    assert b"tenant" not in frame_of(request, with_metadata=False)
    assert (option_names(request), option_names(Request())) == (["seed", "strict"], [])


def test_a_mapping_is_sent_as_it_now_stands_or_refused():
    request = Request(tools=[Tool("f", "", {})])
    frame_of(request)
    request.tools[0].parameters["type"] = "object"
    assert params_in(frame_of(request))[0].request.tools[0].parameters == {"type": "object"}
    request.options["late"] = Usage()
    with pytest.raises(SidecarError, match=r"Request\.options is not JSON"):
        frame_of(request)


@pytest.mark.parametrize("end", ["", "é", '"', "\n", "\ud800"])
def test_long_strings_arrive_whole_and_in_place(end):
    images = [letter * 100_000 + end for letter in "abc"]
    request = Request([Message("user", images[0], images=images)], options={images[1]: images})
    assert params_in(frame_of(request))[0].request == request


def test_the_deepest_json_that_a_host_takes_is_served():
    deep = {"a": nested(MAX_DEPTH - 1)}
    request = Request(tools=[Tool("f", "", deep)], options=deep)
    assert frame_of(params_in(frame_of(request))[0].request) == frame_of(request)


@SEEDED
@given(NAME, TEXT, REQUESTS, st.integers(1, 99))
def test_an_open_arrives_as_it_was_sent(name, text, request, piece):
    frame = frame_of(request, ref=name, model=text, effort=text)
    call = OpenParams(stream_id="s", provider_ref=name, model=text, effort=text, request=request)
    reader = RequestReader(len(frame))
    pieces = [frame[start : start + piece] for start in range(0, len(frame), piece)]
    assert [each for data in pieces for each in reader.feed(data)] == [
        (b"2", OPEN, (call, None, None))
    ]
    backwards = json.loads(frame, object_hook=lambda members: dict(reversed(members.items())))
    assert params_in(json.dumps(backwards).encode() + b"\n") == (call, None, None)


def test_chunks_and_descriptors_leave_out_what_is_empty():
    assert dumps(Chunk("done")) == b'{"type":"done"}'
    assert json.loads(dumps(Chunk("tool_call", tool_call=ToolCall("c", "f"), arg_chars=2))) == {
        "type": "tool_call",
        "toolCall": {"id": "c", "name": "f", "arguments": ""},
        "argChars": 2,
    }
    assert list(json.loads(dumps(Usage())).values()) == [0] * 6
    descriptor = Descriptor(ref="r", context_window=8, input_per_million=0, efforts=["low"])
    assert dumps(descriptor) == b'{"ref":"r","contextWindow":8,"efforts":["low"]}'
    assert read_descriptors([json.loads(dumps(descriptor)) | {"model": None, "new": 1}]) == (
        descriptor,
    )


@pytest.mark.parametrize(
    ("raw", "saying"),
    [(5, "must be an object"), ({}, "ref is missing"), ({"ref": "r", "vision": 1}, "vision")],
)
def test_an_invalid_descriptor_is_named(raw, saying):
    with pytest.raises(TypeError, match=saying):
        read_descriptors([raw])


def test_null_is_absent_and_unknown_fields_are_ignored():
    request = served(
        messages=[{"role": "user", "content": None, "images": None, "new": [{}]}, None],
        tools=[{"name": "f", "parameters": None}],
        temperature=None,
        responseFormat={"type": None},
        options=None,
        new=1,
    )
    assert request == Request([Message("user")], tools=[Tool("f", "", {})])


@pytest.mark.parametrize("message", [{}, {"role": None}, {"role": ""}])
def test_a_message_with_no_role_is_the_users(message):
    assert served(messages=[message]).messages == (Message("user"),)


def test_blanks_that_the_go_sdk_takes_are_served():
    call = {"id": "c", "name": "", "arguments": ""}
    request = served(messages=[{"tool_calls": [call]}], responseFormat={"type": ""})
    assert request == Request([Message("user", tool_calls=[ToolCall("c", "unknown")])])


@pytest.mark.parametrize(("sent", "seen"), [(-1, None), (-0.5, None), (0, 0), (0.5, 0.5)])
def test_a_negative_temperature_is_none(sent, seen):
    assert served(temperature=sent).temperature == seen


def test_tool_calls_without_ids_get_ids_that_their_answers_share():
    def calling(*ids):
        return {"role": "assistant", "tool_calls": [{"id": each, "name": "f"} for each in ids]}

    history = [
        calling(""),
        calling(" ", "real", None),
        {"role": "tool"},
        {"role": "tool", "tool_call_id": "real"},
        {"role": "tool", "tool_call_id": ""},
    ]
    unanswered, turn, *answers = served(messages=history).messages
    ids = [call.id for call in turn.tool_calls]
    assert [answer.tool_call_id for answer in answers] == ids
    assert len({*ids, unanswered.tool_calls[0].id}) == 4
    assert served(messages=history[:2]).messages == (unanswered, turn)


@pytest.mark.parametrize(
    ("data", "saying"),
    [
        (line(id=2, method=OPEN), "stream_id is missing"),
        (line(id=2, method=OPEN, params=[]), "params must be an object"),
        (open_line({}, streamId=" "), "stream_id must not be blank"),
        (open_line({}, credit=-1), "credit"),
        (open_line([]), "request must be Request"),
        (open_line({"messages": "hi"}), "messages must be a sequence"),
        (open_line({"messages": [5]}), "messages[0] must be Message"),
        (open_line({"messages": [{"role": "robot"}]}), "role must be one of"),
        (open_line({"maxTokens": 16.0}), "max_tokens must be int"),
        (open_line({"temperature": "-1"}), "temperature must be a number"),
        (open_line({"metadata": {"a": 1}}), "metadata['a'] must be str"),
        (open_line({"options": {"a": 0.5}}).replace(b"0.5", b"1e999"), "options is not JSON"),
        (open_line({"options": {"a": nested(MAX_DEPTH)}}), "levels deep"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_invalid_open_says_why(data, saying):
    error = params_in(data)
    assert isinstance(error, TypeError | ValueError)
    assert saying in str(error)


@pytest.mark.parametrize(
    ("data", "messages"),
    [
        (line(id="a", method="m", params={"b": 1}), [(b'"a"', "m", {"b": 1})]),
        (line(params=[1], method="m", id=10**30), [(b"%d" % 10**30, "m", [1])]),
        (line(method="m"), [(None, "m", {})]),
        (line(id=1.5, method="m"), [(b"null", "m", {})]),
        (line(id=True, method="m"), [(b"null", "m", {})]),
        (line(id=1, result={}) + b" \r\n", []),
        (line(jsonrpc="1.0", id=1, method="m"), [(b"null", None, None)]),
        (b"hello\n[]\n", [(b"null", None, None)] * 2),
        (open_line({"maxTokens": -1})[:-2] + b"\n", [(b"null", None, None)]),
    ],
)
def test_each_kind_of_line_is_told_apart(data, messages):
    assert RequestReader(LIMIT).feed(data) == messages


def test_a_last_line_needs_no_newline():
    reader = RequestReader(LIMIT)
    assert reader.feed(line(id=1, method="m").rstrip()) == []
    assert (reader.finish(), reader.finish()) == ([(b"1", "m", {})], [])


@pytest.mark.parametrize("piece", [1, 7, 100, 101, 10_000])
@pytest.mark.parametrize("order", [("id", "method", "params"), ("params", "method", "id")])
def test_an_oversized_line_costs_only_its_own_call(order, piece):
    members = {"id": 2, "method": OPEN, "params": {"id": 8, "text": '"}\\' * 200}}
    after = line(id=9, method="m")
    data = after + line(**{key: members[key] for key in order}) + after
    reader = RequestReader(100)
    pieces = [data[start : start + piece] for start in range(0, len(data), piece)]
    first, (call_id, method, error), last = [each for p in pieces for each in reader.feed(p)]
    assert first == last == (b"9", "m", {})
    assert (call_id, method, type(error)) == (b"2", None, OverflowError)
    assert "max_frame_bytes of 100" in str(error)


def test_the_limit_counts_the_newline():
    data = line(method="m")
    assert RequestReader(len(data)).feed(data) == [(None, "m", {})]
    [(call_id, method, error)] = RequestReader(len(data) - 1).feed(data)
    assert (call_id, method, type(error)) == (None, None, OverflowError)


def test_an_oversized_line_is_not_kept():
    result = run_python("""
        import resource, sys
        from seqlane._core import RequestReader

        def peak_bytes():
            unit = 1 if sys.platform == "darwin" else 1024
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit

        reader, piece, before = RequestReader(1000), b'{"a":"' + b"x" * 2**20, peak_bytes()
        assert not any(reader.feed(piece) for _ in range(128))
        [(call_id, method, error)] = reader.finish()
        print(call_id, method, type(error).__name__, peak_bytes() - before < 2**24)
    """)
    assert result.stdout == "b'null' None OverflowError True\n"
