"""The values are made natively, and must be just what the dataclass itself would make."""

import dataclasses
import gc
import inspect
import sys
import tracemalloc
import weakref
from collections.abc import Sequence
from typing import Any, Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seqlane import Descriptor, Limits, Message, OpenParams, Request, Router, Tool, ToolCall, Usage
from seqlane._core import dumps
from seqlane._values import schema

from ..seeded import SEEDED
from ..support import chunk_frame, end_frame
from .strategies import REQUESTS

CALL = ToolCall("id", "name")
REQUIRED = {
    Message: {"role": "user"},
    ToolCall: {"id": "id", "name": "name"},
    Tool: {"name": "name", "description": "", "parameters": {}},
    Request: {},
    Usage: {},
    OpenParams: {"stream_id": "s", "provider_ref": "r", "request": Request()},
    Descriptor: {"ref": "r"},
}
ARGUMENTS = st.sampled_from(
    [
        None,
        True,
        0,
        -1,
        0.5,
        "",
        "user",
        (),
        ["a"],
        [CALL],
        [Message("user")],
        {"a": "b"},
        Request(),
    ]
)


def outcome(make, *arguments, **keywords):
    try:
        return repr(make(*arguments, **keywords))
    except (TypeError, ValueError) as error:
        return type(error), str(error)


@SEEDED
@given(st.sampled_from(list(REQUIRED)), st.data())
def test_a_native_call_matches_the_dataclass_init(cls, data):
    names = [field.name for field in dataclasses.fields(cls)]
    arguments = data.draw(st.lists(ARGUMENTS, max_size=3))
    keywords = data.draw(st.dictionaries(st.sampled_from([*names, "other"]), ARGUMENTS, max_size=2))
    if data.draw(st.integers(0, 4)):
        keywords = dict(list(REQUIRED[cls].items())[len(arguments) :]) | keywords
    # `type.__call__` goes straight to `__new__` and `__init__`.
    expected = outcome(type.__call__, cls, *arguments, **keywords)
    assert outcome(cls, *arguments, **keywords) == expected


def test_making_a_value_stays_native_however_often_it_is_done(monkeypatch):
    monkeypatch.setattr(schema, "schema_of", lambda cls: pytest.fail("ran in Python"))
    assert [type(cls(**keywords)) for cls, keywords in REQUIRED.items()] == list(REQUIRED)
    assert {ToolCall("id", "name") for _ in range(1000)} == {CALL}


def test_keywords_need_not_be_interned():
    assert Message(**{"".join(["ro", "le"]): "tool"}) == Message("tool")


def test_no_reference_is_leaked_or_lost():
    content = "".join(["unique", " content"])
    before = sys.getrefcount(content)
    for _ in range(100):
        dumps(Message("user", content, images=[content]))
        outcome(Message, "robot", content)
        outcome(Message, "user", content, content=content)
    assert sys.getrefcount(content) == before


@pytest.mark.parametrize(
    "make",
    [
        lambda: Message("robot"),
        lambda: ToolCall("\ud800", "name"),
        lambda: Tool("name", "", {"maximum": 2**70, "title": "\ud800"}),
    ],
)
def test_errors_inside_a_constructor_are_freed(make):
    tracemalloc.start()
    try:
        for _ in range(2000):
            outcome(make)
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 100_000  # An exception for each round would be several times this.


def test_a_cycle_through_a_value_is_collected():
    class Holder:
        pass

    holder = Holder()
    holder.request = Request()
    holder.request.options["holder"] = holder
    reference = weakref.ref(holder)
    del holder
    gc.collect()
    assert reference() is None


def test_the_values_are_frozen_dataclasses():
    message = Message("assistant", "hi", tool_calls=[CALL])
    assert dataclasses.replace(message, content="") == Message("assistant", tool_calls=(CALL,))
    assert dataclasses.asdict(message)["tool_calls"][0]["name"] == "name"
    assert list(inspect.signature(ToolCall).parameters)[:3] == ["id", "name", "arguments"]
    match message:
        case Message("assistant", content, tool_calls=[ToolCall(call_id)]):
            assert (content, call_id) == ("hi", "id")
        case _:
            pytest.fail("no match")
    with pytest.raises(dataclasses.FrozenInstanceError):
        message.content = ""
    with pytest.raises(ValueError, match="role"):
        dataclasses.replace(message, role="robot")


def test_a_subclass_is_checked_and_sent_as_its_base():
    @dataclasses.dataclass(frozen=True)
    class Tagged(Message):
        tags: Sequence[int] = ()

        def __post_init__(self):
            super().__post_init__()
            object.__setattr__(self, "content", self.content.upper())

    tagged = Tagged("user", "hi", ["mine"], tool_calls=[CALL])
    assert (tagged.content, tagged.tags, tagged.tool_calls) == ("HI", ["mine"], (CALL,))
    assert dumps(Request([tagged])) == dumps(Request([Message("user", "HI", tool_calls=[CALL])]))
    with pytest.raises(ValueError, match=r"Message\.role"):
        Tagged("robot")


@pytest.mark.parametrize("slots", [False, True])
@pytest.mark.parametrize("base", [*REQUIRED, Limits])
@pytest.mark.parametrize(
    ("annotation", "value"),
    [("int", -1), (int, -1), (Any, "x"), (int | str, "x"), (Literal["x"], "x"), ("Later", [])],
)
def test_a_subclass_may_add_any_field(base, annotation, value, slots):
    """An annotation is a string under `from __future__ import annotations`."""
    own = ("own", annotation, dataclasses.field(kw_only=True))
    subclass = dataclasses.make_dataclass("Mine", [own], bases=(base,), frozen=True, slots=slots)
    assert subclass(**REQUIRED.get(base, {}), own=value).own is value


def test_a_field_that_a_subclass_declares_again_is_checked_as_before():
    @dataclasses.dataclass(frozen=True)
    class Question(Message):
        role: "str" = "user"

    assert dumps(Question()) == dumps(Message("user"))
    with pytest.raises(TypeError, match=r"Message\.role must be str"):
        Question(1)


@settings(SEEDED, max_examples=50)
@given(REQUESTS)
def test_slots_are_read_as_attributes_are(request):
    class Plain(Request):
        pass

    fields = {field.name: getattr(request, field.name) for field in dataclasses.fields(request)}
    assert dumps(Plain(**fields)) == dumps(request)


@pytest.mark.parametrize("name", ["\x01", "\u200b", "\ufeff", "\x1c", "\x85", "\u3000", " x"])
async def test_a_tool_call_is_valid_in_python_exactly_when_it_is_on_the_wire(name):
    router = Router()
    stream = router.open("s")
    router.feed(chunk_frame("s", 1, type="tool_call", toolCall={"id": name, "name": name}))
    router.feed(end_frame("s", 1))
    if name.strip():
        assert (await stream.collect()).tool_calls == (ToolCall(name, name),)
    else:
        assert router.stats.bad_frames == 1
        with pytest.raises(ValueError, match="blank"):
            ToolCall(name, name)


async def test_each_delta_has_the_call_that_it_named():
    calls = [("a", "f", ""), ("a", "f", ""), ("b", "f", ""), ("b", "g", ""), ("b", "g", "{}")]
    router = Router()
    stream = router.open("s")
    for seq, call in enumerate(calls, 1):
        fields = dict(zip(["id", "name", "arguments"], call, strict=True))
        router.feed(chunk_frame("s", seq, type="tool_call_args_delta", toolCall=fields))
    router.feed(end_frame("s", len(calls)))
    assert [chunk.tool_call async for chunk in stream] == [ToolCall(*call) for call in calls]
