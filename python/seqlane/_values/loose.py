"""Reads an endpoint's JSON, in which any member may be missing, null or of another type."""

from typing import Any

from .._core import loads


def parse(data: bytes) -> Any:
    """The value of the JSON in `data`, or `None` if it is not JSON."""
    try:
        return loads(data)
    except ValueError:
        pass
    import json

    try:
        # Servers in Python write NaN and Infinity, which only this slower parser takes.
        return json.loads(data, parse_constant=lambda _: None)
    except (ValueError, RecursionError):
        return None


def as_json(value: object) -> str:
    """Any parsed value as JSON text again, even a number that was too large for a float."""
    import json  # Only failures get here, so `import seqlane` need not wait for it.

    return json.dumps(value, ensure_ascii=False)


def as_object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_objects(value: object) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_text(value: object) -> str:
    return value if isinstance(value, str) else ""
