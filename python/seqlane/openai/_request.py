"""The body of a chat-completions request as a `Request`."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from .._values import Message, Request, Tool, ToolCall
from .._wire.protocol import Json
from ._calls import read_arguments, read_thought_signature
from ._content import THOUGHT_PARTS, read_reasoning

_T = TypeVar("_T")

# These say where the request goes and how it is answered, which is the gateway's business.
_FOR_THE_GATEWAY = {"model": str, "stream": bool, "stream_options": dict, "reasoning_effort": str}
# A reply has no place for what these ask for.
_UNSUPPORTED = ("logprobs", "top_logprobs", "audio", "functions", "function_call")
_KINDS = {str: "a string", bool: "true or false", dict: "an object", list: "an array"}


def to_request(body: Json) -> Request:
    """Read a chat-completions body. Parameters with no field of their own become `options`.

    What is invalid, or cannot be honoured, is a `ValueError` that names the field.
    """
    rest = {
        name: value for name, value in _typed("the body", body, dict).items() if value is not None
    }
    for name, kind in _FOR_THE_GATEWAY.items():
        _typed(name, rest.pop(name, kind()), kind)
    _refuse_unsupported(rest)

    messages = _each("messages", rest.pop("messages", None), _read_message)
    if not messages:
        raise ValueError("messages must not be empty")
    tools = _each("tools", rest.pop("tools", None), _read_tool)
    user = _typed("user", rest.pop("user", ""), str)
    temperature = rest.pop("temperature", None)
    response_format = _take_plain_format(rest)
    # The newer name stays among the options as well, so the server gets the name that was used.
    max_tokens = rest.get("max_completion_tokens", rest.pop("max_tokens", 0))
    if "max_completion_tokens" in rest:
        with _naming("max_completion_tokens"):
            Request(max_tokens=max_tokens)
    with _naming("the body"):
        return Request(
            messages,
            tools=tools,
            temperature=temperature,
            max_tokens=max_tokens,
            response_format=response_format,
            options=rest,
            metadata={"user": user} if user else {},
        )


def _refuse_unsupported(rest: Json) -> None:
    if rest.pop("n", 1) != 1:
        raise ValueError("n must be 1: a request has one reply")
    for name in _UNSUPPORTED:
        if rest.pop(name, None):
            raise ValueError(f"{name} is not supported")
    if rest.get("modalities", ["text"]) != ["text"]:
        raise ValueError("modalities other than text, such as audio, are not supported")


def _take_plain_format(rest: Json) -> str | None:
    """A format that is only a type has a field, which every sidecar takes. A schema has none."""
    if _typed("response_format", rest.get("response_format", {}), dict).keys() != {"type"}:
        return None
    return _typed("response_format.type", rest.pop("response_format")["type"], str)


def _read_message(path: str, turn: Json) -> Message:
    for name in ("audio", "function_call"):
        if turn.get(name):
            raise ValueError(f"{path}.{name} is not supported")
    role = _typed(f"{path}.role", turn.get("role"), str)
    texts, images = _read_content(f"{path}.content", turn.get("content"))
    if refusal := _optional(path, turn, "refusal", str):
        texts.append(refusal)
    reasoning, signature = read_reasoning(turn)
    calls = _each(f"{path}.tool_calls", turn.get("tool_calls"), _read_call)
    call_id, name = _optional(path, turn, "tool_call_id", str), _optional(path, turn, "name", str)
    with _naming(path):
        return Message(
            "system" if role == "developer" else role,
            "\n".join(texts),
            images=images,
            reasoning_content=reasoning,
            reasoning_signature=signature,
            tool_calls=calls,
            tool_call_id=call_id,
            name=name,
        )


def _read_content(path: str, content: object) -> tuple[list[str], list[str]]:
    """The texts and the images' URLs."""
    if isinstance(content, str):
        return [content] if content else [], []
    texts, images = [], []
    for where, part in _each(path, content, lambda where, part: (where, part)):
        match _typed(f"{where}.type", part.get("type"), str):
            case "text" | "refusal" as kind:
                texts.append(_typed(f"{where}.{kind}", part.get(kind), str))
            case "image_url":
                image = part.get("image_url")
                url = image.get("url") if isinstance(image, dict) else image
                images.append(_typed(f"{where}.image_url.url", url, str))
            case kind if kind not in THOUGHT_PARTS:
                raise ValueError(f"{where}: a part of type {kind[:40]!r} is not supported")
    return texts, images


def _read_call(path: str, call: Json) -> ToolCall:
    function = _function_of(path, call)
    call_id = _typed(f"{path}.id", call.get("id"), str)
    if not isinstance(function.get("arguments"), dict):
        _optional(f"{path}.function", function, "arguments", str)
    with _naming(path):
        arguments = read_arguments(function)
        return ToolCall(call_id, function["name"], arguments, read_thought_signature(call))


def _read_tool(path: str, tool: Json) -> Tool:
    function, where = _function_of(path, tool), f"{path}.function"
    description = _optional(where, function, "description", str)
    strict = _optional(where, function, "strict", bool)
    parameters = function.get("parameters")
    if parameters is None:
        parameters = {"type": "object", "properties": {}}
    with _naming(where):
        return Tool(function["name"], description, parameters, strict=strict)


def _function_of(path: str, holder: Json) -> Json:
    if holder.get("type") not in (None, "function"):
        raise ValueError(f"{path}.type must be function")
    function = _typed(f"{path}.function", holder.get("function"), dict)
    _typed(f"{path}.function.name", function.get("name"), str)
    return function


def _each(path: str, items: object, read: Callable[[str, Json], _T]) -> list[_T]:
    """Read an array of objects, which may be null."""
    return [
        read(f"{path}[{index}]", _typed(f"{path}[{index}]", item, dict))
        for index, item in enumerate(() if items is None else _typed(path, items, list))
    ]


def _optional(path: str, holder: Json, name: str, kind: type[_T]) -> _T:
    value = holder.get(name)
    return kind() if value is None else _typed(f"{path}.{name}", value, kind)


def _typed(path: str, value: Any, kind: type[_T]) -> _T:
    if not isinstance(value, kind):
        raise ValueError(f"{path} must be {_KINDS[kind]}")
    return value


@contextlib.contextmanager
def _naming(path: str) -> Iterator[None]:
    """Say where in the body a value's own check failed."""
    try:
        yield
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path}: {error}") from None
