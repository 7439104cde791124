"""A whole reply, put together from its chunks."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from .._core import Chunk, reply_fields
from .chunks import Usage
from .conversation import Message, ToolCall
from .pickles import added_fields


@added_fields("events")
@dataclass(frozen=True, slots=True, kw_only=True)
class Reply:
    """`signature` is the last non-empty one, and `tool_calls` holds only complete calls."""

    text: str = ""
    reasoning: str = ""
    signature: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    usage: Usage | None = None
    events: tuple[Chunk, ...] = ()

    @property
    def finish_reason(self) -> str:
        """Why the model stopped, such as `stop` or `length`; empty if the provider did not say."""
        return self.usage.finish_reason if self.usage else ""

    @classmethod
    def from_chunks(cls, chunks: Iterable[Chunk]) -> Self:
        text, reasoning, signature, calls, usage, events = reply_fields(chunks)
        return cls(
            text=text,
            reasoning=reasoning,
            signature=signature,
            tool_calls=calls,
            usage=usage,
            events=events,
        )

    def to_message(self) -> Message:
        """The assistant's turn, for the next request."""
        return Message(
            "assistant",
            self.text,
            reasoning_content=self.reasoning,
            reasoning_signature=self.signature,
            tool_calls=self.tool_calls,
        )
