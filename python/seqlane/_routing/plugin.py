"""One of a resolver's clients: what it offers, and the candidates for an open."""

import asyncio
from collections.abc import Iterable, Sequence

from .._errors import ErrorFactory
from .._host.adapter import ClientTarget
from .._host.client import Client
from .._host.connection import CATALOG_TIMEOUT
from .._host.sidecar import Sidecar, connection_of
from .._log import log
from .._router.router import Router, table_of
from .._router.waits import Signal
from .._values import Descriptor
from .._values.refs import plugin_of
from .base_pool import BasePool, members_of
from .choice import Candidate


class PoolPlugin:
    """A pool, which keeps track of its members' catalogs itself."""

    def __init__(self, pool: BasePool) -> None:
        self.client = pool
        self._members = members_of(pool)
        self.candidates = self._members.candidates

    @property
    def errors(self) -> ErrorFactory:
        return self._members.errors

    def known(self) -> list[Descriptor]:
        return _own(self.client.plugin_id, [*self._members.providers, *self._members.listed])

    async def catalog(self) -> list[Descriptor]:
        is_foreign = not all(each.is_on_own_loop() for each in self._members.connections)
        if is_foreign or (self._members.is_closed and not self.client.alive):
            return []
        return _own(self.client.plugin_id, await self._members.catalog(afresh=False))


class LonePlugin:
    """A single client. Its catalog is fetched once, and shared by concurrent callers."""

    def __init__(self, client: Client) -> None:
        self.client = client
        # A sidecar's own connection, or else an adapter for the router that the client has now.
        self._connected: Sequence[Candidate] = ()
        self._adapted: tuple[Router, Sequence[Candidate]] | None = None
        self._listed: list[Descriptor] | None = None
        self._fetch: asyncio.Task[None] | None = None
        self._fetched = Signal()

    @property
    def errors(self) -> ErrorFactory:
        return table_of(self.client.router).errors

    def candidates(self, ref: str) -> Sequence[Candidate]:
        if self._connected:
            return self._connected
        client = self.client
        if isinstance(client, Sidecar) and (connection := connection_of(client)) is not None:
            self._connected = [Candidate(connection, connection.changed)]
            return self._connected
        # A client may have changed its router, as at a reconnect.
        if self._adapted is None or self._adapted[0] is not client.router:
            self._adapted = client.router, [Candidate(ClientTarget(client))]
        return self._adapted[1]

    def known(self) -> list[Descriptor]:
        return _own(self.client.plugin_id, [*self.client.providers, *(self._listed or ())])

    async def catalog(self) -> list[Descriptor]:
        if self._listed is None and self.client.alive:
            if self._fetch is None or self._fetch.done():
                self._fetch = asyncio.create_task(self._fetch_catalog())
                self._fetch.add_done_callback(lambda _: self._fetched.fire())
            fetch = self._fetch
            if not await self._fetched.until(fetch.done, CATALOG_TIMEOUT):
                self._warn("no answer in time")
                fetch.cancel()
                self._fetch = None
        return (self._listed or []) if self.client.alive else []

    async def _fetch_catalog(self) -> None:
        try:
            self._listed = _own(self.client.plugin_id, await self.client.catalog())
        except Exception as error:
            self._warn(type(error).__name__)

    def _warn(self, cause: str) -> None:
        log.warning("no catalog from plugin %r: %s", self.client.plugin_id, cause)


def _own(plugin_id: str, descriptors: Iterable[Descriptor]) -> list[Descriptor]:
    return [each for each in descriptors if plugin_of(each.ref) == plugin_id]
