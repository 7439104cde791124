"""Hypothesis strategies for JSON and for requests."""

from hypothesis import strategies as st

from seqlane import Message, Request, Tool, ToolCall

# A low surrogate alone never makes a pair, which JSON would join.
TEXT = st.text(st.sampled_from('"\\\n\x00\x7f{}[],: aé—😀\udc00') | st.characters(), max_size=12)
NAME = TEXT.filter(str.strip)
NUMBER = st.integers() | st.floats(allow_nan=False, allow_infinity=False)
SCALAR = st.none() | st.booleans() | NUMBER | TEXT
JSON = st.recursive(SCALAR, lambda v: st.lists(v) | st.dictionaries(TEXT, v), max_leaves=6)
OBJECT = st.dictionaries(TEXT, JSON, max_size=2)


def optional(**fields):
    return st.fixed_dictionaries({}, optional=fields)


CALLS = st.builds(ToolCall, NAME, NAME, TEXT, TEXT)
MESSAGES = st.builds(
    lambda role, fields: Message(role, **fields),
    st.sampled_from(["system", "user", "assistant", "tool"]),
    optional(
        content=TEXT,
        images=st.lists(TEXT, max_size=2),
        reasoning_content=TEXT,
        reasoning_signature=TEXT,
        tool_calls=st.lists(CALLS, max_size=2),
        tool_call_id=TEXT,
        name=TEXT,
    ),
)
REQUESTS = optional(
    messages=st.lists(MESSAGES, max_size=3),
    tools=st.lists(st.builds(Tool, NAME, TEXT, OBJECT, strict=st.booleans()), max_size=2),
    temperature=st.none() | st.integers(0, 2) | st.floats(0, 2),
    max_tokens=st.integers(0, 2**63 - 1),
    response_format=st.none() | NAME,
    options=OBJECT,
    metadata=st.dictionaries(TEXT, TEXT, max_size=2),
).map(lambda fields: Request(**fields))
