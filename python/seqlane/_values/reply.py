"""A whole reply, put together from its chunks."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from .._core import Chunk
from .chunks import ChunkType, Usage
from .conversation import Message, ToolCall


@dataclass(frozen=True, slots=True, kw_only=True)
class Reply:
    """`signature` is the last non-empty one, and `tool_calls` holds only complete calls."""

    text: str = ""
    reasoning: str = ""
    signature: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    usage: Usage | None = None

    @property
    def finish_reason(self) -> str:
        """Why the model stopped, such as `stop` or `length`; empty if the provider did not say."""
        return self.usage.finish_reason if self.usage else ""

    @classmethod
    def from_chunks(cls, chunks: Iterable[Chunk]) -> Self:
        text, reasoning, tool_calls = [], [], []
        signature, usage = "", None
        for chunk in chunks:
            match chunk.type:
                case ChunkType.TEXT:
                    text.append(chunk.text)
                case ChunkType.REASONING:
                    reasoning.append(chunk.text)
                case ChunkType.TOOL_CALL if chunk.tool_call:
                    tool_calls.append(chunk.tool_call)
            signature = chunk.signature or signature
            usage = chunk.usage or usage
        return cls(
            text="".join(text),
            reasoning="".join(reasoning),
            signature=signature,
            tool_calls=tuple(tool_calls),
            usage=usage,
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
