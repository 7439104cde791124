"""What a `Server` offers, in the form that a session takes."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from .._core import Chunk
from .._values import Descriptor, Limits, OpenParams

Handler: TypeAlias = Callable[[OpenParams], AsyncIterator[str | Chunk]]


@dataclass(frozen=True, slots=True)
class Offer:
    """One provider of a sidecar."""

    descriptor: Descriptor
    # A `PushHandler` if it `is_pushed`, and otherwise a `Handler`.
    handler: Callable[..., Any]
    is_pushed: bool


@dataclass(frozen=True, slots=True)
class Service:
    """A sidecar's identity, limits and providers."""

    name: str
    version: str
    plugin_id: str
    limits: Limits
    lifespan: Callable[[], AbstractAsyncContextManager[object]]
    # The key is the provider's ref.
    providers: dict[str, Offer] = field(default_factory=dict)
