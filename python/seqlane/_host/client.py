"""What a resolver needs from a connection."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from .._router.router import Router
from .._values import Descriptor, OpenParams


@runtime_checkable
class Client(Protocol):
    """A connection to one plugin. `Sidecar` is one, and a host can write its own.

    A failed RPC raises `SidecarError`. Cancels leave through the router's `on_cancel` alone.
    A client that passes on `Request.options` says so with a true attribute `accepts_options`.
    """

    @property
    def plugin_id(self) -> str: ...

    @property
    def providers(self) -> Sequence[Descriptor]:
        """The providers known without asking, each with a ref under `plugin/<plugin_id>/`."""

    @property
    def router(self) -> Router:
        """The router that this connection feeds."""

    @property
    def alive(self) -> bool: ...

    async def catalog(self) -> Sequence[Descriptor]:
        """Ask the plugin for its providers."""

    async def open(self, params: OpenParams) -> bool:
        """Ask for a reply on a stream that is already registered; return whether it accepted."""
