"""The former home of the wire's objects, until its importers use `seqlane._values`."""

from .chunks import ChunkError, ChunkType, Usage
from .conversation import Message, ToolCall
from .descriptor import Descriptor
from .request import OpenParams, Request, Tool

__all__ = [
    "ChunkError",
    "ChunkType",
    "Descriptor",
    "Message",
    "OpenParams",
    "Request",
    "Tool",
    "ToolCall",
    "Usage",
]
