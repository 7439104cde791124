"""A call of a provider as the body of a chat-completions request."""

from dataclasses import dataclass, replace

from .._values import Message, OpenParams, Tool
from .._values.errors import ProviderFailedError
from .._wire.protocol import Json
from ._calls import unpack, write_call
from ._content import signed_detail

_RESERVED = ("model", "messages", "tools", "stream", "n")


@dataclass(frozen=True)
class Spelling:
    """The members that servers name differently. `None` is one that a server does not take."""

    max_tokens: str = "max_tokens"
    reasoning: str | None = "reasoning_content"


# The services that refuse a request with the usual names.
_SPELLINGS = {
    "api.openai.com": Spelling(max_tokens="max_completion_tokens"),
    "openai.azure.com": Spelling(max_tokens="max_completion_tokens"),
    "api.cerebras.ai": Spelling(reasoning="reasoning"),
    "api.groq.com": Spelling(reasoning="reasoning"),
    "api.mistral.ai": Spelling(reasoning=None),
}


def spelling_of(host: str) -> Spelling:
    matches = (each for domain, each in _SPELLINGS.items() if f".{host}".endswith(f".{domain}"))
    return next(matches, Spelling())


def to_body(call: OpenParams, model: str, spelling: Spelling) -> Json:
    request = call.request
    if reserved := [name for name in _RESERVED if name in request.options]:
        raise ProviderFailedError(
            f"options cannot replace {', '.join(reserved)}", code="unsupported_option", status=400
        )
    body = {
        "model": model,
        "messages": [_write_message(message, spelling) for message in request.messages],
        "tools": [_write_tool(tool) for tool in request.tools] or None,
        "temperature": request.temperature,
        "reasoning_effort": call.effort or None,
        "response_format": request.response_format and {"type": request.response_format},
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    # A caller who has named the limit in an option knows the server, and some refuse both names.
    if request.options.keys().isdisjoint(("max_tokens", "max_completion_tokens")):
        body[spelling.max_tokens] = request.max_tokens or None
    return {name: value for name, value in body.items() if value is not None} | {**request.options}


def _write_tool(tool: Tool) -> Json:
    function: Json = {
        "name": tool.name,
        "description": tool.description,
        "parameters": tool.parameters,
    }
    if tool.strict:
        function["strict"] = True
    return {"type": "function", "function": function}


def _write_message(message: Message, spelling: Spelling) -> Json:
    calls, details = [], []
    if message.reasoning_signature:
        details.append(signed_detail(message.reasoning_content, message.reasoning_signature))
    for call in message.tool_calls:
        encrypted = unpack(call.thought_signature)
        details += encrypted
        calls.append(write_call(replace(call, thought_signature="") if encrypted else call))
    optional = {
        "name": message.name,
        "tool_call_id": message.tool_call_id,
        "tool_calls": calls,
        spelling.reasoning: message.reasoning_content,
        "reasoning_details": details,
    }
    present = {name: value for name, value in optional.items() if name and value}
    return {"role": message.role, "content": _write_content(message)} | present


def _write_content(message: Message) -> str | list[Json]:
    if not message.images:
        return message.content
    text: list[Json] = [{"type": "text", "text": message.content}] if message.content else []
    return text + [{"type": "image_url", "image_url": {"url": url}} for url in message.images]
