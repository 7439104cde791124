"""Model endpoints over HTTP, in the host's own process. Needs `seqlane[http]`."""

from typing import TYPE_CHECKING

__all__ = ["Endpoint"]

if TYPE_CHECKING:
    from ._endpoint import Endpoint
else:

    def __getattr__(name: str) -> object:
        """Imports `Endpoint` at first use, as `sse` and `openai` must work without the extra."""
        if name != "Endpoint":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        try:
            from ._endpoint import Endpoint
        except ModuleNotFoundError as error:
            library = str(error.name).partition(".")[0]
            if library not in ("aiohttp", "httptools", "yarl"):
                raise
            message = f"{library} is needed: install the extra seqlane[http]"
            raise ImportError(message) from error
        return Endpoint
