"""What a provider is asked."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from .checks import check_fields, check_not_blank, check_str
from .conversation import Message
from .pickles import added_fields


@added_fields("strict")
@dataclass(frozen=True, slots=True)
class Tool:
    """A tool that the model may call. `parameters` is its JSON Schema, which is copied.

    `strict` asks that calls follow the schema exactly, and counts as one of the request's options.
    """

    name: str
    description: str
    parameters: Mapping[str, Any] = field(hash=False)
    _: KW_ONLY
    strict: bool = False

    def __post_init__(self) -> None:
        check_fields(self)
        check_not_blank("Tool.name", self.name)
        object.__setattr__(self, "parameters", _copy("Tool.parameters", dict(self.parameters)))


@added_fields("options", "metadata")
@dataclass(frozen=True, slots=True)
class Request:
    """What to ask a provider. `max_tokens=0` leaves the length to the provider.

    `options` is JSON for the provider, in its own words, and `metadata` is strings about the call.
    Both are copied.
    """

    messages: Sequence[Message] = ()
    _: KW_ONLY
    tools: Sequence[Tool] = ()
    temperature: float | None = None
    max_tokens: int = 0
    response_format: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict, hash=False)
    metadata: Mapping[str, str] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        check_fields(self)
        if self.response_format is not None:
            check_not_blank("Request.response_format", self.response_format)
        options = {
            check_str("A key of Request.options", key): _copy(f"Request.options[{key!r}]", value)
            for key, value in self.options.items()
        }
        metadata = {
            check_str("A key of Request.metadata", key): check_str(f"Request.metadata[{key!r}]", v)
            for key, v in self.metadata.items()
        }
        object.__setattr__(self, "options", options)
        object.__setattr__(self, "metadata", metadata)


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


def _copy(name: str, value: object) -> Any:
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{name} is not JSON: {error}") from None
