"""The turns of a conversation."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field

from .._core import Rule
from .pickles import added_fields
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


@added_fields("layout")
@rules(role=Rule.ROLE)
@dataclass(frozen=True, slots=True)
class Message:
    """One turn of a conversation. `images` are data URLs.

    `layout` is opaque: what `openai.to_request` read that the other fields have no place for.
    """

    role: str
    content: str = ""
    _: KW_ONLY
    images: Sequence[str] = ()
    reasoning_content: str = ""
    reasoning_signature: str = ""
    tool_calls: Sequence[ToolCall] = ()
    tool_call_id: str = ""
    name: str = ""
    layout: str = field(default="", repr=False)

    def __post_init__(self) -> None:
        validate(self, Message)
