"""The dataclasses as the wire's JSON objects.

Reading is lenient: unknown fields are ignored and null is absent. Writing is minimal, because real
peers refuse unknown fields and nulls.
"""

import dataclasses
import functools
import re
import typing
from typing import Any, NamedTuple, TypeVar

from .._core import Chunk
from .._values.messages import Message, OpenParams, Request, Tool, ToolCall, Usage
from .protocol import Json

_T = TypeVar("_T")

_SNAKE_CASE_OBJECTS = (Message, ToolCall)
# Sent even when they hold their default.
_REQUIRED: dict[type, tuple[str, ...]] = {
    OpenParams: ("seq_base",),
    Request: ("messages", "tools", "max_tokens"),
    ToolCall: ("arguments",),
    Usage: tuple(field.name for field in dataclasses.fields(Usage) if field.type is int),
}


class _Field(NamedTuple):
    name: str
    wire_name: str
    omitted_if: object
    nested: Any  # The dataclass of the value or of its items, if it is one.


@functools.cache
def _fields(cls: type) -> list[_Field]:
    fields = []
    for field in dataclasses.fields(cls):
        camel_case = re.sub("_(.)", lambda letter: letter[1].upper(), field.name)
        required = field.name in _REQUIRED.get(cls, ())
        types = (field.type, *typing.get_args(field.type))
        fields.append(
            _Field(
                field.name,
                field.name if cls in _SNAKE_CASE_OBJECTS else camel_case,
                dataclasses.MISSING if required else field.default,
                next(filter(dataclasses.is_dataclass, types), None),
            )
        )
    return fields


def to_wire(value: object) -> Json:
    wire = {}
    for field in _fields(type(value)):  # type: ignore[arg-type]
        item = getattr(value, field.name)
        if item == field.omitted_if or (field.name in ("options", "metadata") and not item):
            continue
        if field.nested:
            item = [to_wire(each) for each in item] if isinstance(item, tuple) else to_wire(item)
        wire[field.wire_name] = {"type": item} if field.name == "response_format" else item
    return wire


def chunk_to_wire(chunk: Chunk) -> Json:
    """Any chunk but an error, which a sidecar sends as its end."""
    fields = {
        "text": chunk.text,
        "signature": chunk.signature,
        "toolCall": chunk.tool_call and to_wire(chunk.tool_call),
        "argChars": chunk.arg_chars,
        "usage": chunk.usage and to_wire(chunk.usage),
    }
    return {"type": chunk.type.value} | {name: value for name, value in fields.items() if value}


def from_wire(cls: type[_T], wire: object) -> _T:
    """Raises `TypeError` or `ValueError`, as the class itself does."""
    if not isinstance(wire, dict):
        raise TypeError(f"{cls.__name__} must be an object")
    # A peer leaves an empty description out, but the class has no default for it.
    values: Json = {"description": ""} if cls is Tool else {}
    for field in _fields(cls):  # type: ignore[arg-type]
        if (item := wire.get(field.wire_name)) is None:
            continue
        if field.nested and isinstance(item, list):
            item = [from_wire(field.nested, each) for each in item]
        elif field.nested:
            item = from_wire(field.nested, item)
        elif field.name == "response_format" and isinstance(item, dict):
            item = item.get("type")
        values[field.name] = item
    return cls(**values)
