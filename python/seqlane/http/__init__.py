"""Model endpoints over HTTP, in the host's own process. Needs `seqlane[http]`."""

try:
    from ._endpoint import Endpoint
except ModuleNotFoundError as error:
    if error.name not in ("aiohttp", "httptools", "yarl"):
        raise
    raise ImportError(f"{error.name} is needed: install the extra seqlane[http]") from error

__all__ = ["Endpoint"]
