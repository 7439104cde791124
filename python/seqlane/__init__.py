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
from ._redaction import redact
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
    if isinstance(_public := globals().get(_name), type) and issubclass(_public, Exception):
        _public.__module__ = __name__

# These are imported on first use, so that a program pays only for the features that it uses.
_MODULE_OF = {
    "Client": "._host.client",
    "Sidecar": "._host.sidecar",
    "Router": "._router.router",
    "BasePool": "._routing.base_pool",
    "Fallback": "._routing.fallback",
    "Pool": "._routing.pool",
    "Provider": "._routing.provider",
    "BaseResolver": "._routing.resolver",
    "Resolver": "._routing.resolver",
    "ReplyStore": "._store.store",
}

if _TYPE_CHECKING:
    from . import nats as nats
    from . import openai as openai
    from . import serve as serve
    from . import testing as testing
    from ._host.client import Client
    from ._host.sidecar import Sidecar
    from ._router.router import Router
    from ._routing.base_pool import BasePool
    from ._routing.fallback import Fallback
    from ._routing.pool import Pool
    from ._routing.provider import Provider
    from ._routing.resolver import BaseResolver, Resolver
    from ._store.store import ReplyStore
else:

    def __dir__() -> list[str]:
        return sorted({*globals(), *_MODULE_OF})

    def __getattr__(name: str) -> object:
        if name in _MODULE_OF:
            module = _importlib.import_module(_MODULE_OF[name], __name__)
            return globals().setdefault(name, getattr(module, name))
        if name in "http nats openai redis sdk serve sse starlette testing".split():
            return _importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
