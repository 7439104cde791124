"""The body of a chat-completions request as a `Request`."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from .._errors import BadRequestError
from .._values import Message, Request, Tool, ToolCall
from .._wire.protocol import Json
from . import _turns as turns
from ._calls import read_arguments, read_thought_signature
from ._content import TEXT_PARTS, THOUGHT_PARTS, read_reasoning

_T = TypeVar("_T")

# These say where the request goes and how it is answered, which is the gateway's business.
_FOR_THE_GATEWAY = {"model": str, "stream": bool, "stream_options": dict, "reasoning_effort": str}
# What these ask for comes back only from a provider that reads layouts.
_BEYOND_TEXT = ("logprobs", "top_logprobs", "audio")
# Members of a message that have no field, and change what is asked.
_MEANINGFUL = ("audio", "prefix", "partial")
_PLAIN_LAYOUT = turns.make_layout({})
_KINDS = {str: "a string", bool: "true or false", dict: "an object", list: "an array"}


def to_request(body: Json) -> Request:
    """Read a chat-completions body. Parameters with no field of their own become `options`.

    What is invalid, or cannot be honoured, is a `BadRequestError` that names the field.
    """
    try:
        return _read_request(body)
    except ValueError as error:
        raise BadRequestError(str(error)) from None


def _read_request(body: Json) -> Request:
    rest = {
        name: value for name, value in _typed("the body", body, dict).items() if value is not None
    }
    for name, kind in _FOR_THE_GATEWAY.items():
        if name in rest and not isinstance(rest.pop(name), kind):
            raise ValueError(f"{name} must be {_KINDS[kind]}")
    if rest.pop("n", 1) != 1:
        raise ValueError("n must be 1: a request has one reply")
    for name in ("functions", "function_call"):
        if rest.pop(name, None):
            raise ValueError(f"{name} is not supported: use tools")
    messages = _each("messages", rest.pop("messages", None), _read_message, _usual_message)
    if not messages:
        raise ValueError("messages must not be empty")
    tools = _each("tools", rest.pop("tools"), _read_tool, _usual_tool) if "tools" in rest else ()
    if not rest:
        return Request(messages, tools=tools, layout=_PLAIN_LAYOUT)
    # A field takes these members under another name.
    form = {name: None for name in ("user", "max_completion_tokens") if name in rest}
    user = _typed("user", rest.pop("user", ""), str)
    fields = {
        "tools": tools,
        "temperature": rest.pop("temperature", None),
        "max_tokens": _take_limit(rest),
        "response_format": _take_plain_format(rest),
        "metadata": {"user": user} if user else {},
        "layout": turns.make_layout(form, _output_needs(rest)),
    }
    return _made("the body", Request, messages, options=rest, **fields)


def _take_limit(rest: Json) -> int:
    limit = 0
    for name in ("max_tokens", "max_completion_tokens"):
        if name in rest:
            limit = rest.pop(name)
            if type(limit) not in (int, float) or not limit >= 1 or limit % 1:
                raise ValueError(f"{name} must be a whole number above zero")
    return int(limit)


def _take_plain_format(rest: Json) -> str | None:
    """Takes a format that is only a type, as every sidecar has a field for that."""
    if _typed("response_format", rest.get("response_format", {}), dict).keys() != {"type"}:
        return None
    return _typed("response_format.type", rest.pop("response_format")["type"], str)


def _output_needs(rest: Json) -> str:
    needs = "modalities other than text" if rest.get("modalities", ["text"]) != ["text"] else ""
    for name in _BEYOND_TEXT:
        if rest.get(name):
            needs = needs or name
        else:
            rest.pop(name, None)
    return needs


def _usual_message(turn: Json) -> Message | None:
    """The message for a turn in one of the three usual forms, which need no layout."""
    role, content = turn["role"], turn["content"]
    if len(turn) != 3:
        return Message(role, content) if len(turn) == 2 else None
    if role == "tool":
        call_id = turn["tool_call_id"]
        return Message(role, content, tool_call_id=call_id) if call_id else None
    calls = []
    for call in turn["tool_calls"]:
        arguments = (function := call["function"])["arguments"]
        if len(call) != 3 or call["type"] != "function" or len(function) != 2 or not arguments:
            return None
        calls.append(ToolCall(call["id"], function["name"], arguments))
    return Message(role, content, tool_calls=calls) if calls else None


def _usual_tool(given: Json) -> Tool | None:
    """The tool for a function in the usual form, which needs no layout."""
    function = given["function"]
    if len(given) != 2 or given["type"] != "function" or len(function) != 3:
        return None
    return Tool(function["name"], function["description"], function["parameters"])


def _read_message(path: str, turn: Json) -> Message:
    role, content = _typed(f"{path}.role", turn.get("role"), str), turn.get("content")
    if turn.get("function_call"):
        raise ValueError(f"{path}.function_call is not supported: use tool_calls")
    texts, images, needs = _read_content(f"{path}.content", content)
    if refusal := _optional(path, turn, "refusal", str):
        texts.append(refusal)
    reasoning, signature = read_reasoning(turn)
    message = _made(
        path,
        Message,
        "system" if role == "developer" else role,
        "\n".join(texts),
        images=images,
        reasoning_content=reasoning,
        reasoning_signature=signature,
        tool_calls=_each(f"{path}.tool_calls", turn.get("tool_calls"), _read_call),
        tool_call_id=_optional(path, turn, "tool_call_id", str),
        name=_optional(path, turn, "name", str),
    )
    if turns.write_message(message) == turn and not (images and role == "tool"):
        return message
    if any(turns.kind_of(call) == "custom" for call in turn.get("tool_calls") or ()):
        needs = "a custom tool's call"
    needs = next((f"a message's {name}" for name in _MEANINGFUL if turn.get(name)), needs)
    return replace(message, layout=_made(path, turns.make_layout, turns.cut_message(turn), needs))


def _read_content(path: str, content: object) -> tuple[list[str], list[str], str]:
    """The texts, the images' URLs, and what would be lost with only those."""
    if isinstance(content, str):
        return [content] if content else [], [], ""
    texts, images, is_text, needs = [], [], [], ""
    for where, part in _each(path, content, lambda where, part: (where, part)):
        kind = _typed(f"{where}.type", part.get("type"), str)
        if kind in TEXT_PARTS:
            texts.append(_typed(f"{where}.{kind}", part.get(kind), str))
            is_text.append(True)
        elif kind == "image_url":
            image = part.get("image_url")
            url = image.get("url") if isinstance(image, dict) else image
            images.append(_typed(f"{where}.image_url.url", url, str))
            is_text.append(False)
        elif kind not in THOUGHT_PARTS:
            needs = f"a part of type {kind[:40]!r}"
    # With one run of each, it is still plain which text goes with which image.
    if len([*itertools.groupby(is_text)]) > 2:
        needs = needs or "the order of a message's texts and images"
    return texts, images, needs


def _read_call(path: str, call: Json) -> ToolCall:
    if (kind := _optional(path, call, "type", str) or "function") not in turns.CALL_INPUTS:
        raise ValueError(f"{path}.type must be function or custom")
    inner, key = _named(path, call, kind), turns.CALL_INPUTS[kind]
    if kind == "function" and isinstance(inner.get(key), dict):
        arguments = _made(path, read_arguments, inner)
    else:
        arguments = _optional(f"{path}.{kind}", inner, key, str)
    call_id = _typed(f"{path}.id", call.get("id"), str)
    return _made(path, ToolCall, call_id, inner["name"], arguments, read_thought_signature(call))


def _read_tool(path: str, given: Json) -> Tool:
    """Reads a tool. One that the endpoint runs itself has only its type for a name."""
    kind = _optional(path, given, "type", str) or "function"
    inner = _named(path, given, kind) if kind in turns.CALL_INPUTS else {"name": kind}
    where, parameters = f"{path}.{kind[:40]}", inner.get("parameters")
    tool = _made(
        where,
        Tool,
        inner["name"],
        _optional(where, inner, "description", str),
        turns.NO_PARAMETERS if parameters is None else parameters,
        strict=_optional(where, inner, "strict", bool),
    )
    if turns.write_tool(tool) == given:
        return tool
    needs = "" if kind == "function" else f"a tool of type {kind[:40]!r}"
    return replace(tool, layout=_made(path, turns.make_layout, turns.cut_tool(given), needs))


def _named(path: str, holder: Json, kind: str) -> Json:
    inner = _typed(f"{path}.{kind}", holder.get(kind), dict)
    _typed(f"{path}.{kind}.name", inner.get("name"), str)
    return inner


def _each(
    path: str,
    items: object,
    read: Callable[[str, Json], _T],
    read_usual: Callable[[Json], _T | None] = lambda _: None,
) -> list[_T]:
    """Reads an array of objects, which may be null.

    `read_usual` is a quick way for most items. If it gives up or fails, `read` says what is wrong.
    """
    values: list[_T] = []
    for item in () if items is None else _typed(path, items, list):
        try:
            value = read_usual(item)
        except (LookupError, TypeError, ValueError):
            value = None
        if value is None:
            where = f"{path}[{len(values)}]"
            value = read(where, _typed(where, item, dict))
        values.append(value)
    return values


def _optional(path: str, holder: Json, name: str, kind: type[_T]) -> _T:
    value = holder.get(name)
    return kind() if value is None else _typed(f"{path}.{name}", value, kind)


def _typed(path: str, value: Any, kind: type[_T]) -> _T:
    if not isinstance(value, kind):
        raise ValueError(f"{path} must be {_KINDS[kind]}")
    return value


def _made(path: str, make: Callable[..., _T], /, *values: Any, **fields: Any) -> _T:
    """Makes a value, and says where in the body it stood if its own check fails."""
    try:
        return make(*values, **fields)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path}: {error}") from None
