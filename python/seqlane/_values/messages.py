"""The wire's objects as frozen dataclasses, validated when they are made."""

import enum
import json
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from .checks import check_fields, check_not_blank

_ROLES = ("system", "user", "assistant", "tool")


class ChunkType(enum.StrEnum):
    """The wire's chunk types, and `unknown` for any that a newer sidecar adds."""

    TEXT = "text"
    REASONING = "reasoning"
    TOOL_CALL_START = "tool_call_start"
    TOOL_CALL_ARGS_DELTA = "tool_call_args_delta"
    TOOL_CALL = "tool_call"
    USAGE = "usage"
    DONE = "done"
    ERROR = "error"
    UNKNOWN = "unknown"


@dataclass(frozen=True, slots=True)
class ChunkError:
    """The payload of an `error` chunk. The code `provider_interrupted` interrupts; others fail."""

    code: str
    # Not yet redacted, so kept out of `repr`.
    message: str = field(repr=False)

    def __post_init__(self) -> None:
        check_fields(self)


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A model's call of a tool. `arguments` is JSON text."""

    id: str
    name: str
    arguments: str = ""
    thought_signature: str = ""

    def __post_init__(self) -> None:
        check_fields(self)
        check_not_blank("ToolCall.id", self.id)
        check_not_blank("ToolCall.name", self.name)


@dataclass(frozen=True, slots=True, kw_only=True)
class Usage:
    """A reply's token counts, and why the model stopped."""

    prompt_tokens: int = 0
    completion_tokens: int = 0
    total_tokens: int = 0
    cache_hit_tokens: int = 0
    cache_miss_tokens: int = 0
    reasoning_tokens: int = 0
    finish_reason: str = ""

    def __post_init__(self) -> None:
        check_fields(self)


@dataclass(frozen=True, slots=True)
class Message:
    """One turn of a conversation. `images` are data URLs."""

    role: str
    content: str = ""
    _: KW_ONLY
    images: Sequence[str] = ()
    reasoning_content: str = ""
    reasoning_signature: str = ""
    tool_calls: Sequence[ToolCall] = ()
    tool_call_id: str = ""
    name: str = ""

    def __post_init__(self) -> None:
        check_fields(self)
        if self.role not in _ROLES:
            raise ValueError(f"Message.role must be one of {', '.join(_ROLES)}")


@dataclass(frozen=True, slots=True)
class Tool:
    """A tool that the model may call. `parameters` is its JSON Schema, which is copied."""

    name: str
    description: str
    parameters: Mapping[str, Any] = field(hash=False)

    def __post_init__(self) -> None:
        check_fields(self)
        check_not_blank("Tool.name", self.name)
        try:
            copy = json.loads(json.dumps(dict(self.parameters), allow_nan=False))
        except (TypeError, ValueError, RecursionError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"Tool.parameters is not JSON: {error}") from None
        object.__setattr__(self, "parameters", copy)


@dataclass(frozen=True, slots=True)
class Request:
    """What to ask a provider. `max_tokens=0` leaves the length to the provider."""

    messages: Sequence[Message] = ()
    _: KW_ONLY
    tools: Sequence[Tool] = ()
    temperature: float | None = None
    max_tokens: int = 0
    response_format: str | None = None

    def __post_init__(self) -> None:
        check_fields(self)
        if self.response_format is not None:
            check_not_blank("Request.response_format", self.response_format)


@dataclass(frozen=True, slots=True, kw_only=True)
class Descriptor:
    """What a provider says of itself."""

    ref: str
    display_name: str = ""
    model: str = ""
    context_window: int = 0
    pricing_currency: str = ""
    cache_hit_per_million: float = 0.0
    input_per_million: float = 0.0
    output_per_million: float = 0.0
    vision: bool = False
    input_modalities: Sequence[str] = ()
    tools: bool = False
    reasoning: bool = False
    efforts: Sequence[str] = ()
    default_effort: str = ""
    tool_call_reasoning: bool = False
    reasoning_round_trip: bool = False
    warn_on_missing_tool_call_reasoning: bool = False

    def __post_init__(self) -> None:
        check_fields(self)
        check_not_blank("Descriptor.ref", self.ref)


@dataclass(frozen=True, slots=True, kw_only=True)
class OpenParams:
    """One call of a provider, as a `Client` sends it and a sidecar receives it."""

    stream_id: str
    provider_ref: str
    model: str = ""
    effort: str = ""
    request: Request
    seq_base: int = 1

    def __post_init__(self) -> None:
        check_fields(self)
        check_not_blank("OpenParams.stream_id", self.stream_id)
        check_not_blank("OpenParams.provider_ref", self.provider_ref)
