"""Model endpoints over HTTP, in the host's own process. Needs `seqlane[http]`."""

from ._endpoint import Endpoint

__all__ = ["Endpoint"]
