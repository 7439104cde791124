"""Moves bytes between two peers, and knows nothing of streams or calls."""

from .child import ChildTransport
from .interface import Receiver, Transport
from .memory import MemoryTransport, memory_pair
from .stdio import StdioTransport, claim_stdio

__all__ = [
    "ChildTransport",
    "MemoryTransport",
    "Receiver",
    "StdioTransport",
    "Transport",
    "claim_stdio",
    "memory_pair",
]
