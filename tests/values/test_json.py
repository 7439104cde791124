"""Plain JSON is written, read and copied as the `json` module would."""

import collections
import enum
import json
import math
import sys
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqlane import Chunk, ChunkError, Message, Request, Tool, ToolCall
from seqlane._core import dumps, loads

from ..seeded import SEEDED
from ..support import run_python, tracing_memory
from .strategies import JSON, SCALAR

MAX_DEPTH = 512


class Level(enum.IntEnum):
    HIGH = 3


class Colour(enum.StrEnum):
    RED = "red"


ODD_SCALAR = SCALAR | st.sampled_from([Level.HIGH, Colour.RED, "\ud83d\ude00", 10**200])
# What JSON can hold, though not as it is.
ODD_JSON = st.recursive(
    ODD_SCALAR,
    lambda values: (
        st.lists(values)
        | st.lists(values).map(tuple)
        | st.dictionaries(ODD_SCALAR, values)
        | st.dictionaries(ODD_SCALAR, values).map(collections.OrderedDict)
    ),
    max_leaves=6,
)


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


@SEEDED
@given(ODD_JSON)
def test_dumps_writes_what_json_does(value):
    expected = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    assert dumps(value) == expected.encode(errors="backslashreplace")


@SEEDED
@given(JSON, st.sampled_from([None, 1]))
def test_loads_reads_what_json_writes(value, indent):
    assert repr(loads(json.dumps(value, indent=indent).encode())) == repr(value)


@SEEDED
@given(ODD_JSON)
def test_a_schema_is_copied_as_if_through_json(value):
    expected = json.loads(json.dumps({"a": value}))
    assert repr(Tool("t", "", {"a": value}).parameters) == repr(expected)


def test_a_copy_shares_no_container():
    shared = [{"a": []}]
    copy = Tool("t", "", {"x": shared, "y": shared}).parameters
    shared[0]["a"].append(1)
    copy["x"][0]["a"].append(2)
    assert copy == {"x": [{"a": [2]}], "y": [{"a": []}]}


@pytest.mark.parametrize("data", [b"", b"{", b"[1,]", b"01", b"NaN", b"{} {}", b'"\x00"', b"{1:2}"])
def test_loads_refuses_what_is_not_json(data):
    with pytest.raises(ValueError, match="not JSON"):
        loads(data)


def test_loads_keeps_the_rest_of_a_message_that_python_cannot_hold():
    deep, huge = b"[" * 100_000 + b"]" * 100_000, b"9" * 100_000
    loaded = loads(b'{"deep":%b,"huge":%b,"bad":"\xff","id":1}' % (deep, huge))
    assert (loaded["huge"], loaded["bad"], loaded["id"]) == (math.inf, "\ufffd", 1)


@pytest.mark.parametrize("value", [object(), {(1,): 2}, {1}, b"x", ToolCall("id", "name")])
def test_a_schema_holds_only_json(value):
    with pytest.raises(TypeError, match=r"Tool\.parameters is not JSON"):
        Tool("t", "", {"a": value})


def test_cycles_and_great_depth_are_refused():
    cycle = []
    cycle += [cycle, cycle]
    with pytest.raises(ValueError, match="Circular"):
        Tool("t", "", {"a": cycle})
    for depth in (MAX_DEPTH, 100_000):
        with pytest.raises(ValueError, match=f"'a'.*more than {MAX_DEPTH} levels"):
            Request(options={"a": nested(depth)})


@pytest.mark.parametrize("around", [lambda x: x, lambda x: {"a": [x]}, lambda x: (x,)])
@pytest.mark.parametrize(
    "make", [lambda x: Request(options={"a": x}), lambda x: Tool("t", "", {"a": x})]
)
def test_a_wide_cycle_is_copied_only_once_before_it_is_refused(make, around):
    cycle = [0] * 20_000
    cycle.append(around(cycle))
    with tracing_memory(), pytest.raises(ValueError, match="Circular"):
        try:
            make(cycle)
        finally:
            _, peak = tracemalloc.get_traced_memory()
    assert peak < 2 * sys.getsizeof(cycle)


def test_a_cycle_is_written_only_once_before_it_is_refused():
    class Counting(list):
        visits = 0

        def __iter__(self):
            self.visits += 1
            yield from super().__iter__()

    cycle = Counting()
    cycle.append({"again": cycle})
    request = Request()
    request.options["added later"] = cycle
    with pytest.raises(ValueError, match="Circular"):
        dumps(request)
    assert cycle.visits == 1


def test_a_value_that_holds_itself_is_refused():
    message = Message("user")
    object.__setattr__(message, "content", message)
    with pytest.raises(ValueError, match="Circular"):
        dumps(message)


@pytest.mark.parametrize("change", [dict.clear, lambda outer: outer.update(late=1)])
def test_a_dict_that_changes_while_it_is_written_is_refused(change):
    class Meddling(dict):
        def items(self):
            change(outer)
            return super().items()

    outer = {"first": Meddling(), "second": 2}
    with pytest.raises(RuntimeError, match="changed size"):
        dumps(outer)


def test_a_str_subclass_cannot_choose_its_own_bytes():
    class Odd(str):
        def encode(self, *arguments):
            return b"\xed"

    assert dumps(Odd("a\ud800")) == b'"a\\ud800"'


SMALL_STACK = """if True:
    import sys, threading
    from seqlane import Message, Request, Tool
    from seqlane._core import RequestReader, dumps, loads

    class Subclass(dict):
        pass

    def nested(wrap):
        value = 1
        for _ in range(500):
            value = wrap(value)
        return value

    def messages_inside_each_other():
        def wrap(inner):
            object.__setattr__(outer := Message("user"), "content", inner)
            return outer
        try:
            dumps(nested(wrap))
        except ValueError as error:
            return "levels deep" in str(error)

    def read_by_a_sidecar():
        request = b'{"tools":[{"name":"t","parameters":%b}]}' % TEXT
        params = b'{"streamId":"s","providerRef":"r","request":%b}' % request
        frame = b'{"jsonrpc":"2.0","id":1,"method":"extension/provider/stream/open","params":%b}\\n'
        [(_, _, (call, *_))] = RequestReader(1 << 20).feed(frame % params)
        return dumps(call.request.tools[0].parameters) == TEXT

    TEXT = b'{"a":' * 500 + b"1" + b"}" * 500
    PLAIN, ODD = nested(lambda inner: {"a": inner}), nested(lambda inner: Subclass(a=inner))
    threading.stack_size(128 << 10)
    threading.Thread(target=lambda: print(eval(sys.argv[1]))).start()
"""


@pytest.mark.parametrize(
    "claim",
    [
        "dumps(PLAIN) == dumps(ODD) == TEXT",
        "dumps(nested(lambda inner: (inner,))) == b'[' * 500 + b'1' + b']' * 500",
        "dumps(loads(TEXT)) == TEXT",
        "TEXT in dumps(Tool('t', '', PLAIN))",
        "TEXT in dumps(Tool('t', '', ODD))",
        "TEXT in dumps(Request(options={'deep': PLAIN}))",
        "read_by_a_sidecar()",
        "messages_inside_each_other()",
    ],
)
def test_json_500_levels_deep_does_not_overflow_a_small_stack(claim):
    result = run_python(SMALL_STACK, claim)
    assert (result.returncode, result.stdout, result.stderr) == (0, "True\n", "")


@pytest.mark.parametrize(
    "chunk, expected",
    [
        (Chunk("text", "\ude00a\n\ud83d"), rb'{"type":"text","text":"\ude00a\n\ud83d"}'),
        (Chunk("event", "a\nb", name="ping"), rb'{"type":"event","name":"ping","text":"a\nb"}'),
        (Chunk("error", error=ChunkError("provider_failed", "secret")), b'{"type":"error"}'),
    ],
)
def test_a_chunk_is_written_as_it_stands_in_a_frame(chunk, expected):
    assert dumps(chunk) == expected
