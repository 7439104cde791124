"""What an assistant said and thought, from a delta or a whole message in any provider's words."""

from collections.abc import Iterable, Iterator

from .._core import dumps
from .._values.loose import as_objects, as_text, parse
from .._wire.protocol import Json

REASONING_MEMBERS = ("reasoning_content", "reasoning", "reasoning_details")
THOUGHT_PARTS = ("thinking", "reasoning", "redacted_thinking")
TEXT_PARTS = ("text", "refusal")
_THOUGHT_KEYS = ("text", "thinking", "summary")
# This marks a signature that holds whole blocks of reasoning. Base64 has no colon.
_PACKED = "reasoning_details:"


def read_text(turn: Json) -> str:
    content = turn.get("content")
    parts = (part for part in as_objects(content) if part.get("type") not in THOUGHT_PARTS)
    return as_text(content) or "".join(as_text(part.get("text")) for part in parts)


def read_refusal(turn: Json) -> str:
    """What the model said in place of an answer."""
    return "".join(
        as_text(each.get("refusal")) for each in (*as_objects(turn.get("content")), turn)
    )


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


def add_detail(blocks: list[Json], detail: Json) -> None:
    """Add an item of a delta's `reasoning_details` to the whole blocks so far."""
    last = blocks[-1] if blocks else {}
    is_alike = all(detail.get(key, last.get(key)) == last.get(key) for key in ("type", "index"))
    is_sealed = last.get("signature") and last["signature"] != detail.get("signature")
    if not last or not is_alike or is_sealed or is_encrypted(detail):
        blocks.append({**detail})
        return
    for key, value in detail.items():
        if key in _THOUGHT_KEYS and isinstance(value, str):
            last[key] = as_text(last.get(key)) + value
        elif value:
            last[key] = value


def is_encrypted(detail: Json) -> bool:
    """Whether it is one of OpenRouter's blocks that only the model can read."""
    return detail.get("type") == "reasoning.encrypted"


def content_parts(text: str, images: Iterable[str]) -> list[Json]:
    parts: list[Json] = [{"type": "text", "text": text}] if text else []
    return parts + [{"type": "image_url", "image_url": {"url": url}} for url in images]


def signed_detail(text: str, signature: str) -> Json:
    """An item of `reasoning_details`."""
    return {"type": "reasoning.text", "text": text, "signature": signature}


def pack(details: list[Json]) -> str:
    """Blocks of reasoning as a signature, which every host keeps and sends back."""
    return _PACKED + dumps(details).decode()


def unpack(signature: str) -> list[Json]:
    """The blocks that `pack` was given. A provider's own signature has none."""
    if not signature.startswith(_PACKED):
        return []
    return as_objects(parse(signature.removeprefix(_PACKED).encode(errors="replace")))


def _flatten(blocks: list[Json]) -> Iterator[Json]:
    """Each block, and those inside it. Mistral and Databricks put blocks where others put text."""
    for block in blocks:
        yield block
        for key in _THOUGHT_KEYS:
            yield from as_objects(block.get(key))
