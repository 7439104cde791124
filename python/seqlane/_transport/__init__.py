"""Moves bytes between two peers, and knows nothing of streams or calls."""

from .child import ChildTransport
from .interface import Receiver, Transport
from .stdio import StdioTransport, claim_stdio

__all__ = ["ChildTransport", "Receiver", "StdioTransport", "Transport", "claim_stdio"]
