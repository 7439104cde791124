"""Lets a class load the pickles that were made before it had all its fields."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

_T = TypeVar("_T")


def added_fields(
    *names: str, complete: Callable[[Any], None] | None = None
) -> Callable[[type[_T]], type[_T]]:
    """Give the fields `names`, oldest first, their defaults when a pickle lacks them.

    A slots dataclass is pickled as a bare list of its fields' values, so only the length tells.
    `complete` is then called with the value, for a field that is derived from the others.
    """

    def set_state(self: Any, state: list[Any]) -> None:
        fields = dataclasses.fields(self)
        missing = names[len(names) - (len(fields) - len(state)) :]
        stored = iter(state)
        for field in fields:
            value = _default(field) if field.name in missing else next(stored)
            object.__setattr__(self, field.name, value)
        if complete is not None:
            complete(self)

    def decorate(cls: type[_T]) -> type[_T]:
        def init_subclass(subclass: Any, /, **options: Any) -> None:
            super(cls, subclass).__init_subclass__(**options)
            # `dataclass(slots=True)` replaces a `__setstate__` that is only inherited.
            subclass.__setstate__ = subclass.__setstate__

        cls.__setstate__ = set_state  # type: ignore[attr-defined]
        cls.__init_subclass__ = classmethod(init_subclass)  # type: ignore[assignment]
        return cls

    return decorate


def _default(field: dataclasses.Field[Any]) -> Any:
    factory = field.default_factory
    return field.default if factory is dataclasses.MISSING else factory()
