"""An HTTP client for the official SDKs, under which a cut reply raises. Needs `seqlane[sdk]`."""

try:
    import httpx2 as _  # noqa: F401
except ImportError as error:
    raise ImportError("httpx2 is needed: install the extra seqlane[sdk]") from error

from ._client import http_client

__all__ = ["http_client"]

http_client.__module__ = __name__
