"""The public dataclasses. Nothing here needs an event loop."""

import sys

from .._core import install_constructors
from .chunks import ChunkError, ChunkType, Usage
from .conversation import Message, ToolCall
from .descriptor import Descriptor
from .failure import Failure as Failure
from .limits import Limits
from .reply import Reply
from .request import OpenParams, Request, Tool
from .stats import RouterStats, StreamStats, Summary

__all__ = [
    "ChunkError",
    "ChunkType",
    "Descriptor",
    "Limits",
    "Message",
    "OpenParams",
    "Reply",
    "Request",
    "RouterStats",
    "StreamStats",
    "Summary",
    "Tool",
    "ToolCall",
    "Usage",
]

install_constructors()

# Pickles name the public path, so that private modules are free to move.
for _name in __all__:
    globals()[_name].__module__ = "seqlane"

# Pickles from release 0.1.0 name this module and these three, which have since been merged into it.
for _name in ("_limits", "_reply", "_stats"):
    sys.modules[f"seqlane.{_name}"] = sys.modules[__name__]
