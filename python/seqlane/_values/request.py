"""The request that a provider answers, and the tools in it."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from .._core import Rule
from .conversation import Message
from .pickles import added_fields
from .schema import rules, validate

# Among a descriptor's `input_modalities`, this says that the provider reads layouts.
READS_LAYOUTS = "openai-chat"


@added_fields("strict", "layout")
@rules(name=Rule.NOT_BLANK, parameters=Rule.JSON)
@dataclass(frozen=True, slots=True)
class Tool:
    """A tool that the model may call. `parameters` is its JSON Schema, which is copied.

    `strict` asks that calls follow the schema exactly, and counts as one of the request's options.
    `layout` is opaque: it holds what `openai.to_request` read that no other field has a place for.
    """

    name: str
    description: str
    parameters: Mapping[str, Any] = field(hash=False)
    _: KW_ONLY
    strict: bool = False
    layout: str = field(default="", repr=False)

    def __post_init__(self) -> None:
        validate(self, Tool)


@added_fields("options", "metadata", "layout")
@rules(response_format=Rule.NOT_BLANK, options=Rule.OPTIONS, metadata=Rule.STRINGS)
@dataclass(frozen=True, slots=True)
class Request:
    """A request for one reply. `max_tokens=0` leaves the length to the provider.

    `options` holds further parameters as JSON, under the provider's own names, and `metadata` holds
    strings about the call. Both are copied. `layout` is opaque: `openai.to_request` notes in it how
    its client spelled the other fields.
    """

    messages: Sequence[Message] = ()
    _: KW_ONLY
    tools: Sequence[Tool] = ()
    temperature: float | None = None
    max_tokens: int = 0
    response_format: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict, hash=False)
    metadata: Mapping[str, str] = field(default_factory=dict, hash=False)
    layout: str = field(default="", repr=False, compare=False)

    def __post_init__(self) -> None:
        validate(self, Request)


@rules(stream_id=Rule.NOT_BLANK, provider_ref=Rule.NOT_BLANK)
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
        validate(self, OpenParams)
