"""Write a provider sidecar as an async generator, or as an engine that pushes its chunks."""

from ._push import ReplyWriter
from ._server import Server
from ._service import Handler

__all__ = ["Handler", "ReplyWriter", "Server"]

ReplyWriter.__module__ = Server.__module__ = __name__
