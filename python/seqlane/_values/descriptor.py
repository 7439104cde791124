"""A provider's entry in a catalog."""

from collections.abc import Sequence
from dataclasses import dataclass

from .._core import Rule
from .schema import rules, validate


@rules(ref=Rule.NOT_BLANK)
@dataclass(frozen=True, slots=True, kw_only=True)
class Descriptor:
    """A provider's description of itself: its ref, its model, its prices and what it supports."""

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
        validate(self, Descriptor)
