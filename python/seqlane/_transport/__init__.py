"""Moves bytes between two peers, and knows nothing of streams or calls."""

from .child import ChildTransport
from .interface import Receiver, Transport
from .process import disown_in_forks
from .stdio import StdioTransport, claim_stdio

__all__ = [
    "ChildTransport",
    "Receiver",
    "StdioTransport",
    "Transport",
    "claim_stdio",
    "disown_in_forks",
]
