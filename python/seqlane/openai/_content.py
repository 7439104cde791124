"""What an assistant said and thought, from a delta or a whole message in any provider's words."""

from collections.abc import Iterator

from .._dialects.loose import as_objects, as_text
from .._wire.protocol import Json

THOUGHT_PARTS = ("thinking", "reasoning", "redacted_thinking")
_THOUGHT_KEYS = ("text", "thinking", "summary")


def read_text(turn: Json) -> str:
    """The answer. A refusal is one too."""
    content = turn.get("content")
    if isinstance(content, list):
        content = "".join(
            as_text(part.get("text")) or as_text(part.get("refusal"))
            for part in as_objects(content)
            if part.get("type") not in THOUGHT_PARTS
        )
    return as_text(content) + as_text(turn.get("refusal"))


def read_reasoning(turn: Json) -> tuple[str, str]:
    """The reasoning and its signature. Text that comes in several spellings at once counts once."""
    text = as_text(turn.get("reasoning_content")) or as_text(turn.get("reasoning"))
    outer = as_objects(turn.get("reasoning_details")) or [
        part for part in as_objects(turn.get("content")) if part.get("type") in THOUGHT_PARTS
    ]
    if not outer:
        return text, ""
    blocks = list(_flatten(outer))
    text = text or "".join(as_text(block.get(key)) for block in blocks for key in _THOUGHT_KEYS)
    signatures = filter(None, (as_text(block.get("signature")) for block in reversed(blocks)))
    return text, next(signatures, "")


def read_encrypted(turn: Json) -> list[Json]:
    """OpenRouter's blocks of reasoning that only the model can read."""
    details = as_objects(turn.get("reasoning_details"))
    return [detail for detail in details if detail.get("type") == "reasoning.encrypted"]


def signed_detail(text: str, signature: str) -> Json:
    """An item of `reasoning_details`."""
    return {"type": "reasoning.text", "text": text, "signature": signature}


def _flatten(blocks: list[Json]) -> Iterator[Json]:
    """Mistral and Databricks put a list of blocks where others put the text."""
    for block in blocks:
        yield block
        for key in _THOUGHT_KEYS:
            yield from as_objects(block.get(key))
