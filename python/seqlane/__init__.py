"""Ordered, bounded, honest async streams from LLM sidecar processes."""

import importlib as _importlib
from typing import TYPE_CHECKING as _TYPE_CHECKING

from ._core import VERSION as _VERSION
from ._core import Chunk, Opening
from ._errors import (
    BadRequestError,
    ProviderConflictError,
    ProviderFailedError,
    SeqlaneError,
    SidecarError,
    StreamError,
    StreamInterruptedError,
    UnknownProviderError,
    UnknownReplyError,
    error_response,
)
from ._host.client import Client
from ._host.sidecar import Sidecar
from ._redaction import redact
from ._router.router import Router
from ._routing.base_pool import BasePool
from ._routing.fallback import Fallback
from ._routing.pool import Pool
from ._routing.provider import Provider
from ._routing.resolver import BaseResolver, Resolver
from ._store.store import ReplyStore
from ._stream import Stream
from ._values import (
    ChunkError,
    ChunkType,
    Descriptor,
    Limits,
    Message,
    OpenParams,
    Reply,
    Request,
    RouterStats,
    StreamStats,
    Summary,
    Tool,
    ToolCall,
    Usage,
)

__version__ = _VERSION

__all__ = [
    "BadRequestError",
    "BasePool",
    "BaseResolver",
    "Chunk",
    "ChunkError",
    "ChunkType",
    "Client",
    "Descriptor",
    "Fallback",
    "Limits",
    "Message",
    "OpenParams",
    "Opening",
    "Pool",
    "Provider",
    "ProviderConflictError",
    "ProviderFailedError",
    "Reply",
    "ReplyStore",
    "Request",
    "Resolver",
    "Router",
    "RouterStats",
    "SeqlaneError",
    "Sidecar",
    "SidecarError",
    "Stream",
    "StreamError",
    "StreamInterruptedError",
    "StreamStats",
    "Summary",
    "Tool",
    "ToolCall",
    "UnknownProviderError",
    "UnknownReplyError",
    "Usage",
    "error_response",
    "redact",
]

# Tracebacks and pickles should name the public path, so that private modules are free to move.
for _name in __all__:
    if isinstance(_public := globals()[_name], type) and issubclass(_public, Exception):
        _public.__module__ = __name__

if _TYPE_CHECKING:
    from . import nats as nats
    from . import openai as openai
    from . import serve as serve
    from . import testing as testing
else:

    def __getattr__(name: str) -> object:
        if name in ("http", "nats", "openai", "redis", "serve", "sse", "starlette", "testing"):
            return _importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
