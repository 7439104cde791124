"""A call of a provider as the body of a chat-completions request."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from .._errors import ProviderFailedError
from .._values import Message, OpenParams, Request
from .._values.loose import as_object
from .._wire.protocol import Json
from ._content import content_parts
from ._spellings import Spelling
from ._turns import form_of, write_message, write_tool

_RESERVED = ("model", "messages", "tools", "stream", "n")
_LIMIT_NAMES = ("max_completion_tokens", "max_tokens")


def to_body(call: OpenParams, model: str, spelling: Spelling) -> Json:
    """The body for `call`. A set field wins over an option, and `None` leaves a member out."""
    request, options, form = call.request, call.request.options, form_of(call.request)
    if reserved := [name for name in _RESERVED if name in options]:
        raise ProviderFailedError(
            f"options cannot replace {', '.join(reserved)}", code="unsupported_option", status=400
        )
    fields = {
        "model": model,
        "messages": [_respelt(turn, spelling) for turn in _write_messages(request.messages)],
        "tools": [write_tool(tool) for tool in request.tools] or None,
        "temperature": request.temperature,
        "reasoning_effort": call.effort or None,
        "response_format": _write_format(request),
        "user": request.metadata.get("user") if "user" in form else None,
        "stream": True,
    }
    body = {"stream_options": {"include_usage": True}, **options}
    if request.max_tokens:
        # Whoever names the limit in an option knows the server, and some refuse both names.
        named = [name for name in _LIMIT_NAMES if body.pop(name, None) is not None]
        as_sent = next((name for name in _LIMIT_NAMES if name in form), "max_tokens")
        fields[named[0] if named else spelling.limit or as_sent] = request.max_tokens
    body |= {name: value for name, value in fields.items() if value is not None}
    return {name: value for name, value in body.items() if options.get(name, True) is not None}


def _write_format(request: Request) -> Json | None:
    """The `response_format`, unless an option of the same type says more, such as the schema."""
    kind = request.response_format
    is_in_option = as_object(request.options.get("response_format")).get("type") == kind
    return None if kind is None or is_in_option else {"type": kind}


def _write_messages(messages: Iterable[Message]) -> Iterator[Json]:
    """The turns. A tool's result may hold only text, so its images follow as a user's turn."""
    images: list[str] = []
    for message in messages:
        if images and message.role != "tool":
            yield {"role": "user", "content": content_parts("", images)}
            images = []
        if message.images and message.role == "tool" and not message.layout:
            images += message.images
            yield write_message(replace(message, images=()))
        else:
            yield write_message(message)
    if images:
        yield {"role": "user", "content": content_parts("", images)}


def _respelt(turn: Json, spelling: Spelling) -> Json:
    if spelling.needs_reasoning_with_calls and turn.get("tool_calls"):
        turn.setdefault("reasoning_content", "")
    if not spelling.takes_reasoning_details:
        turn.pop("reasoning_details", None)
    if (text := turn.pop("reasoning_content", None)) is not None and spelling.reasoning:
        turn.setdefault(spelling.reasoning, text)
    return turn
