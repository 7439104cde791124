"""A resolver's view of one plugin: its providers, and the targets that an open may go to."""

from collections.abc import Iterable, Sequence

from .._errors import ErrorFactory
from .._host.client import Client, ClientTarget
from .._host.sidecar import Sidecar
from .._router.router import Router
from .._router.waits import Signal
from .._values import Descriptor
from .._values.refs import plugin_of
from .base_pool import BasePool
from .catalog import CatalogCache
from .choice import Candidate


class PoolPlugin:
    """A plugin that a pool serves. The pool keeps track of its members' catalogs itself."""

    def __init__(self, pool: BasePool) -> None:
        self.client = pool
        self._members = pool.members
        self.candidates = self._members.candidates

    @property
    def errors(self) -> ErrorFactory:
        return self._members.errors

    def known(self) -> list[Descriptor]:
        return _own(self.client.plugin_id, [*self._members.providers, *self._members.listed])

    async def catalog(self) -> list[Descriptor]:
        is_foreign = not all(each.affinity.is_current for each in self._members.connections)
        if is_foreign or (self._members.is_closed and not self.client.alive):
            return []
        return _own(self.client.plugin_id, await self._members.catalog(afresh=False))


class LonePlugin:
    """A plugin that a single client serves. Its catalog is fetched once."""

    def __init__(self, client: Client) -> None:
        self.client = client
        # The one candidate is a sidecar's connection, or else an adapter for the client's router.
        self._connected: Sequence[Candidate] = ()
        self._adapted: tuple[Router, Sequence[Candidate]] | None = None
        self._fetched = Signal()
        self._catalog = CatalogCache(client.plugin_id, lambda: client.catalog(), self._fetched.fire)

    @property
    def errors(self) -> ErrorFactory:
        return self.client.router.table.errors

    def candidates(self, ref: str) -> Sequence[Candidate]:
        if self._connected:
            return self._connected
        client = self.client
        if isinstance(client, Sidecar) and (connection := client.connection) is not None:
            self._connected = [Candidate(connection, connection.changed)]
            return self._connected
        # A client may have changed its router, as at a reconnect.
        if self._adapted is None or self._adapted[0] is not client.router:
            self._adapted = client.router, [Candidate(ClientTarget(client))]
        return self._adapted[1]

    def known(self) -> list[Descriptor]:
        return _own(self.client.plugin_id, [*self.client.providers, *(self._catalog.listed or ())])

    async def catalog(self) -> list[Descriptor]:
        catalog = self._catalog
        if catalog.listed is None and self.client.alive:
            catalog.fetch()
            await self._fetched.until(lambda: not catalog.is_fetching)
        return _own(self.client.plugin_id, catalog.listed or ()) if self.client.alive else []


def _own(plugin_id: str, descriptors: Iterable[Descriptor]) -> list[Descriptor]:
    """The descriptors whose refs are under this plugin's id. It may offer no others."""
    return [each for each in descriptors if plugin_of(each.ref) == plugin_id]
