"""Checks a caller's arguments. Messages never quote a string's content."""

import inspect
from typing import Any

from .._core import check_items, check_not_blank, check_number, check_type

__all__ = [
    "check_callback",
    "check_items",
    "check_not_blank",
    "check_number",
    "check_seconds",
    "check_str",
    "check_type",
]


def check_str(name: str, value: Any) -> Any:
    return check_type(name, value, str)


def check_seconds(name: str, value: float | None) -> float | None:
    """Check a timeout or an interval, which must be above zero, or `None` to turn it off."""
    if value is not None and not check_number(name, value):
        raise ValueError(f"{name} must be above zero")
    return value


def check_callback(name: str, value: object) -> None:
    """Check for a plain function. A callback is never awaited, so `async def` would do nothing."""
    if value is not None and (not callable(value) or inspect.iscoroutinefunction(value)):
        raise TypeError(f"{name} must be a plain function or None")
