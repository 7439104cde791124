"""Checks a caller's values against their annotations. Messages never quote a string's content."""

import dataclasses
import functools
import inspect
import sys
import types
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from .._core import MAX_INT

# Takes a name for messages and a value; returns the value in its stored form.
_Check = Callable[[str, Any], Any]


def check_fields(instance: object) -> None:
    """Validate a frozen dataclass, storing its sequences as tuples."""
    for field, label, check in _field_checks(type(instance)):  # type: ignore[arg-type]
        value = getattr(instance, field)
        if (stored := check(label, value)) is not value:
            object.__setattr__(instance, field, stored)


def check_type(name: str, value: Any, expected: type) -> Any:
    if not isinstance(value, expected):
        raise _wrong_type(name, expected.__name__, value)
    return value


def check_not_blank(name: str, value: str) -> None:
    if not check_type(name, value, str).strip():
        raise ValueError(f"{name} must not be blank")


def check_callback(name: str, value: object) -> None:
    """Callbacks are called and never awaited, so an `async def` would silently do nothing."""
    if value is not None and (not callable(value) or inspect.iscoroutinefunction(value)):
        raise TypeError(f"{name} must be a plain function or None")


def check_items(name: str, values: Any, check: _Check) -> tuple[Any, ...]:
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise _wrong_type(name, "a sequence", values)
    return tuple([check(f"{name}[{index}]", value) for index, value in enumerate(values)])


def check_str(name: str, value: Any) -> Any:
    return check_type(name, value, str)


def check_number(name: str, value: Any) -> Any:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise _wrong_type(name, "a number", value)
    if not 0 <= value <= sys.float_info.max:
        raise ValueError(f"{name} must be finite and not negative")
    return value


def _check_int(name: str, value: Any) -> Any:
    if isinstance(value, bool) or not isinstance(value, int):
        raise _wrong_type(name, "int", value)
    if not 0 <= value <= MAX_INT:
        raise ValueError(f"{name} must be from 0 to {MAX_INT}")
    return value


def _wrong_type(name: str, expected: str, value: object) -> TypeError:
    return TypeError(f"{name} must be {expected}, not {type(value).__name__}")


@functools.cache
def _field_checks(cls: type) -> list[tuple[str, str, _Check]]:
    return [
        (field.name, f"{cls.__name__}.{field.name}", _check_for(field.type))
        for field in dataclasses.fields(cls)
    ]


def _check_for(annotation: Any) -> _Check:
    origin = typing.get_origin(annotation)
    if origin in (types.UnionType, typing.Union):
        present = _check_for(typing.get_args(annotation)[0])
        return lambda name, value: None if value is None else present(name, value)
    if origin is Sequence:
        item = _check_for(typing.get_args(annotation)[0])
        return lambda name, values: values if values == () else check_items(name, values, item)
    if annotation in (int, float):
        return _check_int if annotation is int else check_number
    expected = origin or annotation
    return lambda name, value: check_type(name, value, expected)
