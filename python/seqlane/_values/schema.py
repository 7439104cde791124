"""Describes a dataclass to the native code that validates it.

A field is checked against its annotation, and then against any rule that its class declares. The
classes that are sent to a sidecar have a native constructor, which uses the same description and
never calls `__post_init__`. So in those classes that method must do nothing but call `validate`.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import TypeVar

from .._core import Rule, Schema

_T = TypeVar("_T")

_rules: dict[type, dict[str, Rule]] = {}


def rules(**by_field: Rule) -> Callable[[type[_T]], type[_T]]:
    """Declare rules for a dataclass's fields."""

    def decorate(cls: type[_T]) -> type[_T]:
        _rules[cls] = by_field
        return cls

    return decorate


def validate(instance: _T, cls: type[_T]) -> None:
    """Check the fields of `cls`, storing sequences as tuples and mappings as copies.

    Fields that a subclass adds are not checked.
    """
    schema_of(cls).validate(instance)  # type: ignore[arg-type]


@functools.cache
def schema_of(cls: type) -> Schema:
    fields = dataclasses.fields(cls)
    names = [field.name for field in fields]
    return Schema(
        [(field.name, f"{cls.__name__}.{field.name}", field.type) for field in fields],
        [(names.index(name), rule) for name, rule in _rules.get(cls, {}).items()],
    )
