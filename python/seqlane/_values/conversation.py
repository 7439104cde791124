"""The turns of a conversation."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from .checks import check_fields, check_not_blank

_ROLES = ("system", "user", "assistant", "tool")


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
