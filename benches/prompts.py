"""The messages and tools of requests, made from `values`: `seqlane`, or a baseline's module."""

import base64
import random
from types import ModuleType
from typing import Any

from .texts import PARAGRAPH

Parts = tuple[list[Any], list[Any]]

_IMAGE = "data:image/png;base64," + base64.b64encode(random.Random(1).randbytes(750_000)).decode()
_TEXTS = [f"{n} {PARAGRAPH * 21}" for n in range(100)]
_SCHEMA = {
    "type": "object",
    "properties": {f"p{n}": {"type": "string", "description": "What it is."} for n in range(6)},
    "required": ["p0", "p1"],
}


def nothing(values: ModuleType) -> Parts:
    return [], []


def small(values: ModuleType) -> Parts:
    return [values.Message("system", "Be brief."), values.Message("user", "What is a pipe?")], []


def agent(values: ModuleType) -> Parts:
    """100 messages and 30 tools: 230 KB of JSON."""
    messages = []
    for n in range(0, 100, 2):
        call = values.ToolCall(f"call_{n}", "read_file", '{"path":"src/main.py"}')
        messages.append(values.Message("assistant", _TEXTS[n], tool_calls=(call,)))
        messages.append(values.Message("tool", _TEXTS[n + 1], tool_call_id=call.id))
    return messages, [values.Tool(f"tool_{n}", PARAGRAPH, _SCHEMA) for n in range(30)]


def images(values: ModuleType) -> Parts:
    """4 MB of JSON."""
    return [values.Message("user", PARAGRAPH, images=(_IMAGE,) * 4)], []
