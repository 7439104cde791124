"""Describes a dataclass to the native code that validates it.

A field is checked against its annotation, and then against any rule that its class declares. The
wire's classes are made natively from the same description, with no call of `__post_init__`, so
theirs must do nothing but `validate`.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import TypeVar

from .._core import Rule, Schema

_T = TypeVar("_T")

_rules: dict[type, dict[str, Rule]] = {}


def rules(**by_field: Rule) -> Callable[[type[_T]], type[_T]]:
    """Declare rules for a dataclass's fields. They hold for its subclasses too."""

    def decorate(cls: type[_T]) -> type[_T]:
        _rules[cls] = by_field
        return cls

    return decorate


def validate(instance: object) -> None:
    """Check a frozen dataclass, storing its sequences as tuples and its mappings as copies."""
    schema_of(type(instance)).validate(instance)  # type: ignore[arg-type]


@functools.cache
def schema_of(cls: type) -> Schema:
    fields = dataclasses.fields(cls)
    names = [field.name for field in fields]
    return Schema(
        [(field.name, f"{cls.__name__}.{field.name}", field.type) for field in fields],
        [
            (names.index(name), f"{base.__name__}.{name}", rule)
            for base in cls.__mro__
            for name, rule in _rules.get(base, {}).items()
        ],
    )
