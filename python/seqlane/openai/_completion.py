"""A reply as the body of a chat completion, and the parts that its events have too."""

import base64
import contextlib
import itertools
import secrets
import time
from typing import Any

from .._core import Chunk, finish_kind
from .._values import Reply, Usage
from .._values.checks import check_str, check_type
from .._values.loose import as_object, as_objects, parse
from .._wire.protocol import Json
from ._calls import write_call
from ._content import add_detail, content_parts, signed_detail, unpack
from ._deltas import CUTS

# Each delta repeats the strings with these names. Any other string continues from delta to delta.
_LABELS = ("id", "type", "name", "format")


def completion(reply: Reply, *, model: str) -> Json:
    """The body of an answer that is not streamed."""
    check_type("reply", reply, Reply)
    body, choice, deltas = (
        head(f"chatcmpl-{secrets.token_hex(12)}", "chat.completion", model),
        [],
        [],
    )
    for members, choices in map(read_event, reply.events):
        body |= members
        deltas += [as_object(each.pop("delta", None)) for each in choices]
        choice += choices
    message = _message(reply, deltas)
    reason = write_finish_reason(reply.finish_reason, has_calls="tool_calls" in message)
    ours = {"index": 0, "message": message, "finish_reason": reason}
    body["choices"] = [_merged([{}, *choice], adds_strings=False) | ours]
    if usage := write_usage(reply.usage, body.pop("usage", None)):
        body["usage"] = usage
    return body


def head(answer_id: str, kind: str, model: str) -> Json:
    """The members that an answer, or each of its events, begins with."""
    check_str("model", model)
    return {"id": answer_id, "object": kind, "created": int(time.time()), "model": model}


def read_event(chunk: Chunk) -> tuple[Json, list[Json]]:
    """The members and the choices that an `event` chunk passes on, if it is of this dialect."""
    event = as_object(parse(chunk.text.encode(errors="replace")))
    if "choices" not in event:
        return {}, []
    choices = as_objects(event.pop("choices"))
    return {name: event[name] for name in event if name not in ("id", "object", "model")}, choices


def write_finish_reason(finish_reason: str, *, has_calls: bool) -> str:
    """The reason as one of OpenAI's four words. Clients run tools only on `tool_calls`."""
    kind = finish_kind(finish_reason)
    return kind if kind in CUTS else "tool_calls" if has_calls else "stop"


def write_usage(usage: Usage | None, passed_on: object) -> Json | None:
    """The `usage` object, with the endpoint's own members first, or `None` if no count came."""
    if usage is None or not (usage.prompt_tokens or usage.completion_tokens or usage.total_tokens):
        return as_object(passed_on) or None
    counts: Json = {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.total_tokens,
    }
    details = {
        "prompt_tokens_details": {"cached_tokens": usage.cache_hit_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }
    written = as_object(passed_on) | counts
    for name, detail in details.items():
        if any(detail.values()) or not passed_on:
            written[name] = as_object(written.get(name)) | detail
    return written


def _message(reply: Reply, deltas: list[Json]) -> Json:
    details: list[Json] = []
    custom_calls: dict[str, list[Json]] = {}
    for delta in deltas:
        for detail in as_objects(delta.pop("reasoning_details", None)):
            add_detail(details, detail)
        for call in as_objects(delta.pop("tool_calls", None)):
            custom_calls.setdefault(str(call.pop("index", call.get("id"))), []).append(call)
    message: Json = _merged([{}, *deltas], adds_strings=True) | {"role": "assistant"}
    calls = [write_call(call) for call in reply.tool_calls]
    calls += [_merged(pieces, adds_strings=True) for pieces in custom_calls.values()]
    if isinstance(parts := message.get("content"), list):
        message["content"] = content_parts(reply.text, ()) + parts
    else:
        message["content"] = reply.text or parts or (None if calls or "refusal" in message else "")
    if reply.reasoning:
        message["reasoning_content"] = reply.reasoning
    if details or reply.signature:
        signed = [signed_detail(reply.reasoning, reply.signature)]
        message["reasoning_details"] = details or unpack(reply.signature) or signed
    return message | ({"tool_calls": calls} if calls else {})


def _merged(values: list[Any], *, adds_strings: bool, name: str = "") -> Any:
    """The whole, of which `values` are the deltas."""
    values = [value for value in values if value is not None] or [None]
    values = [value for value in values if type(value) is type(values[-1])]
    match values[-1]:
        case dict():
            by_name: dict[str, list[Any]] = {}
            for key, value in itertools.chain.from_iterable(each.items() for each in values):
                by_name.setdefault(key, []).append(value)
            return {
                key: _merged(each, adds_strings=adds_strings, name=key)
                for key, each in by_name.items()
            }
        case list():
            return [*itertools.chain.from_iterable(values)]
        case str() if adds_strings and name not in _LABELS:
            if name == "data":  # This is audio, whose pieces are each padded.
                with contextlib.suppress(ValueError):
                    pieces = (base64.b64decode(each, validate=True) for each in values)
                    return base64.b64encode(b"".join(pieces)).decode()
            return "".join(values)
    return values[-1]
