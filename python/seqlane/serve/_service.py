"""What a `Server` offers, in the form that a session takes."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import TypeAlias

from .._core import Chunk
from .._values import Descriptor, Limits, OpenParams

Handler: TypeAlias = Callable[[OpenParams], AsyncIterator[str | Chunk]]


@dataclass(frozen=True, slots=True)
class Service:
    name: str
    version: str
    plugin_id: str
    limits: Limits
    lifespan: Callable[[], AbstractAsyncContextManager[object]]
    # By ref.
    providers: dict[str, tuple[Descriptor, Handler]] = field(default_factory=dict)
