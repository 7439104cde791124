"""One of a resolver's clients, with its catalog."""

import asyncio
from collections.abc import Iterable

from .._connection.client import Client
from .._connection.connection import CATALOG_TIMEOUT
from .._log import log
from .._redaction import Errors
from .._streams.alarm import Deadline
from .._streams.router import table_of
from .._values import Descriptor
from .._values.refs import plugin_of
from .base_pool import BasePool, members_of


class Plugin:
    """The catalog is fetched once, and shared by concurrent callers."""

    def __init__(self, client: Client | BasePool) -> None:
        self.client = client
        self._members = members_of(client) if isinstance(client, BasePool) else None
        self._listed: list[Descriptor] | None = None
        self._listed_version = 0
        self._fetch: asyncio.Task[None] | None = None
        self._fetched: asyncio.Event | None = None

    @property
    def errors(self) -> Errors:
        client = self.client
        return (
            members_of(client) if isinstance(client, BasePool) else table_of(client.router)
        ).errors

    def known(self) -> list[Descriptor]:
        return self._own([*self.client.providers, *(self._current_list() or ())])

    async def catalog(self) -> list[Descriptor]:
        if self._current_list() is None and self.client.alive:
            if self._fetched is None or self._fetched.is_set():
                self._fetched = self._start_fetch()
            await self._fetched.wait()
        return (self._listed or []) if self.client.alive else []

    def _version(self) -> int:
        return self._members.catalog_version if self._members else 0

    def _current_list(self) -> list[Descriptor] | None:
        return self._listed if self._listed_version == self._version() else None

    def _start_fetch(self) -> asyncio.Event:
        """The event is set when the fetch is over, or has been given up."""
        over = asyncio.Event()
        fetch = self._fetch = asyncio.create_task(self._fetch_catalog())
        fetch.add_done_callback(lambda _: over.set())
        # A pool's members have deadlines of their own.
        if not isinstance(self.client, BasePool):

            def give_up() -> None:
                self._warn("no answer in time")
                fetch.cancel()
                over.set()

            deadline = Deadline(table_of(self.client.router).alarm(), CATALOG_TIMEOUT, give_up)
            fetch.add_done_callback(lambda _: deadline.cancel())
        return over

    async def _fetch_catalog(self) -> None:
        version = self._version()
        try:
            self._listed, self._listed_version = self._own(await self.client.catalog()), version
        except Exception as error:
            self._warn(type(error).__name__)

    def _warn(self, cause: str) -> None:
        log.warning("no catalog from plugin %r: %s", self.client.plugin_id, cause)

    def _own(self, descriptors: Iterable[Descriptor]) -> list[Descriptor]:
        return [each for each in descriptors if plugin_of(each.ref) == self.client.plugin_id]
