"""Finds the primaries behind a redis-py client, and makes connections to them."""

import asyncio
import contextlib
import random
from collections.abc import AsyncIterator
from typing import Any

from redis.asyncio import Connection, Redis, RedisCluster, SentinelConnectionPool

from .._core import RedisSync
from .._router.waits import Deadline

# A host and a port, or `None` for wherever the client's own settings lead.
NodeAddress = tuple[str, int] | None
# A set of hash tags has a bit for each.
ALL_TAGS = 0xFFFF

# The store reads bytes, and has its own timeouts and retries. RESP2 has no pushes, which redis-py
# would log together with the replies' text.
_OWN_SETTINGS: dict[str, object] = {
    "protocol": 2,
    "decode_responses": False,
    "socket_timeout": None,
    "socket_read_size": 1 << 20,
    "health_check_interval": 0,
    "retry": None,
    "retry_on_error": [],
    "retry_on_timeout": False,
}
# Settings with these words are a pool's own, or are for notifications that need RESP3.
_POOL_SETTINGS = ("maint", "orig_", "response_callbacks", "max_connections")
# A node of a cluster gets this long to describe it, before another is asked.
_NODE_SECONDS = 1.0


@contextlib.asynccontextmanager
async def time_limit(seconds: float) -> AsyncIterator[None]:
    """Like `asyncio.timeout`, but the time for which the loop is blocked does not count."""
    async with asyncio.timeout(None) as timeout:
        deadline = Deadline(seconds, lambda: timeout.reschedule(0))
        try:
            yield
        finally:
            deadline.cancel()


async def connect(connection: Any) -> None:
    """Connect, unless it is connected. Only this way does a connection ask Sentinel where to."""
    await connection.connect()


class Servers:
    """One primary at an address, one that Sentinel names, or those of a cluster."""

    def __init__(self, client: Redis | RedisCluster) -> None:
        self._client: Any = client
        self._pool: Any = client.connection_pool if isinstance(client, Redis) else None
        self.is_cluster = self._pool is None
        # Whether the primaries can change without any connection's noticing.
        self.must_be_watched = self.is_cluster or isinstance(self._pool, SentinelConnectionPool)
        self._nodes: set[NodeAddress] = set()
        # The connection to the node that last described the cluster.
        self._guide: Connection | None = None

    def connection(self, address: NodeAddress) -> Connection:
        """A connection with the client's credentials, outside its pool. It has yet to connect."""
        given = self._client.get_connection_kwargs()
        settings = {k: v for k, v in given.items() if not any(w in k for w in _POOL_SETTINGS)}
        if self.is_cluster:
            settings["host"], settings["port"] = address or random.choice(self._known_nodes())
        make = settings.pop("connection_class", None) or self._pool.connection_class
        connection: Connection = make(**settings | _OWN_SETTINGS)
        return connection

    async def locate(self) -> dict[NodeAddress, int]:
        """Each primary, with the hash tags that it serves."""
        if not self.is_cluster:
            return {
                await self._pool.get_master_address() if self.must_be_watched else None: ALL_TAGS
            }
        untried = self._known_nodes()
        random.shuffle(untried)
        while True:
            guide = self._guide = self._guide or self.connection(untried.pop())
            try:
                async with time_limit(_NODE_SECONDS):
                    await connect(guide)
                    await guide.send_command("CLUSTER", "SLOTS")
                    return self._read_slots(await guide.read_response(), guide.host)
            except Exception:
                await self.drop_guide()
                if not untried:
                    raise

    async def drop_guide(self) -> None:
        """Have another node describe the cluster next time."""
        guide, self._guide = self._guide, None
        if guide is not None:
            await guide.disconnect(nowait=True)

    def _known_nodes(self) -> list[Any]:
        seeds = self._client.nodes_manager.startup_nodes.values()
        return list(self._nodes | {(node.host, node.port) for node in seeds})

    def _read_slots(self, ranges: Any, own_host: str) -> dict[NodeAddress, int]:
        slots = [self._client.keyslot(tag) for tag in RedisSync.hash_tags()]
        remap = self._client.nodes_manager.remap_host_port
        routes: dict[NodeAddress, int] = {}
        self._nodes = set()
        for first, last, *nodes in ranges:
            addresses = [
                remap((host or b"").decode() or own_host, port) for host, port, *_ in nodes
            ]
            self._nodes.update(addresses)
            if tags := sum(1 << bit for bit, slot in enumerate(slots) if first <= slot <= last):
                routes[addresses[0]] = routes.get(addresses[0], 0) | tags
        # Any node will say that nobody serves the rest.
        if unserved := ALL_TAGS - sum(routes.values()):
            routes[None] = unserved
        return routes
