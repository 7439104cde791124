"""A user's own client, around another."""

import asyncio


class Wrapper:
    """A client with only the members of the protocol, which takes a turn before each open."""

    def __init__(self, inner):
        self.inner = inner
        self.plugin_id, self.providers, self.router = inner.plugin_id, inner.providers, inner.router
        self.catalog = inner.catalog

    @property
    def alive(self):
        return self.inner.alive

    async def open(self, params):
        await asyncio.sleep(0)
        return await self.inner.open(params)
