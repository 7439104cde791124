"""The turns of a conversation."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from .._core import Rule
from .schema import rules, validate


@rules(id=Rule.NOT_BLANK, name=Rule.NOT_BLANK)
@dataclass(frozen=True, slots=True)
class ToolCall:
    """A model's call of a tool. `arguments` is JSON text."""

    id: str
    name: str
    arguments: str = ""
    thought_signature: str = ""

    def __post_init__(self) -> None:
        validate(self, ToolCall)


@rules(role=Rule.ROLE)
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
        validate(self, Message)
