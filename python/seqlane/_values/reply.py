"""A whole reply, put together from its chunks."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

from .._core import Chunk, reply_fields, signed_blocks_layout
from .chunks import Usage
from .conversation import Message, ToolCall
from .pickles import added_fields


@added_fields(
    "events", "finish_reason", "signed_blocks", complete=lambda reply: reply.__post_init__()
)
@dataclass(frozen=True, slots=True, kw_only=True)
class Reply:
    """A whole reply.

    `signature` is the last non-empty one, and `tool_calls` holds only complete calls.
    `finish_reason` is why the model stopped, such as `stop` or `length`, if the provider said.
    """

    text: str = ""
    reasoning: str = ""
    signature: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    usage: Usage | None = None
    events: tuple[Chunk, ...] = ()
    finish_reason: str = ""
    # If the reasoning has several signatures, this has each, after the offset in its UTF-8 at which
    # the signed block ends.
    signed_blocks: tuple[tuple[int, str], ...] = field(default=(), repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.usage and self.usage.finish_reason:
            object.__setattr__(self, "finish_reason", self.usage.finish_reason)

    @classmethod
    def from_chunks(cls, chunks: Iterable[Chunk]) -> Self:
        text, reasoning, signature, calls, usage, events, blocks = reply_fields(chunks)
        return cls(
            text=text,
            reasoning=reasoning,
            signature=signature,
            tool_calls=calls,
            usage=usage,
            events=events,
            signed_blocks=blocks,
        )

    def to_message(self) -> Message:
        """The assistant's turn, for the next request."""
        # A message has one signature, so its layout keeps several blocks of reasoning apart.
        blocks = self.signed_blocks
        return Message(
            "assistant",
            self.text,
            reasoning_content=self.reasoning,
            reasoning_signature=self.signature,
            tool_calls=self.tool_calls,
            layout=signed_blocks_layout(self.reasoning, blocks) if blocks else "",
        )
