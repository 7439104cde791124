"""Write a provider sidecar as an async generator."""

from ._server import Server
from ._service import Handler

__all__ = ["Handler", "Server"]

Server.__module__ = __name__
