"""The values that a chunk can carry. `Chunk` itself is a native class."""

import enum
from dataclasses import dataclass, field

from .pickles import added_fields
from .schema import validate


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
    EVENT = "event"
    UNKNOWN = "unknown"


@dataclass(frozen=True, slots=True)
class ChunkError:
    """The payload of an `error` chunk. The code `provider_interrupted` interrupts; others fail."""

    code: str
    # It is not yet redacted, so it is kept out of `repr`.
    message: str = field(repr=False)

    def __post_init__(self) -> None:
        validate(self, ChunkError)


@added_fields("cache_write_tokens")
@dataclass(frozen=True, slots=True, kw_only=True)
class Usage:
    """A reply's token counts, and why the model stopped.

    `cache_write_tokens` are among `cache_miss_tokens`.
    """

    prompt_tokens: int = 0
    completion_tokens: int = 0
    total_tokens: int = 0
    cache_hit_tokens: int = 0
    cache_miss_tokens: int = 0
    reasoning_tokens: int = 0
    finish_reason: str = ""
    cache_write_tokens: int = 0

    def __post_init__(self) -> None:
        validate(self, Usage)
