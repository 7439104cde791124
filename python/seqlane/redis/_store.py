"""The public face of a store on Redis."""

import dataclasses
from collections.abc import Iterable

from redis.asyncio import Redis, RedisCluster

from .._store import store
from .._store.local import LocalStore
from .._values import Limits
from .._values.checks import check_not_blank, check_number, check_seconds
from .._values.limits import DEFAULT_LIMITS
from ._script_client import ScriptClient
from ._shared import SharedStore

# A log is one string, and Redis takes none that is longer.
_MAX_STRING_BYTES = (512 << 20) - 64
# One for calls, and one for news.
_CONNECTIONS = 2


class ReplyStore(store.ReplyStore):
    """A `seqlane.ReplyStore` that shares its replies with every host of one Redis and `prefix`.

    It takes two of the client's connections, and does not close the client.
    """

    def __init__(
        self,
        client: Redis,
        *,
        prefix: str = "seqlane",
        keep: float = 300.0,
        limits: Limits = DEFAULT_LIMITS,
        secrets: Iterable[str] = (),
        health_timeout: float = 10.0,
    ) -> None:
        super().__init__(keep=keep, limits=limits, secrets=secrets)
        if isinstance(client, RedisCluster):
            raise TypeError("Redis Cluster is not supported: use a store for each primary")
        if not isinstance(client, Redis):
            kind = f"{type(client).__module__}.{type(client).__name__}"
            raise TypeError(f"client must be a redis.asyncio.Redis, not {kind}")
        if client.connection_pool.max_connections < _CONNECTIONS:
            raise ValueError(f"the client's max_connections must be {_CONNECTIONS} or more")
        check_not_blank("prefix", prefix)
        check_seconds("health_timeout", check_number("health_timeout", health_timeout))
        if limits.max_stream_bytes > _MAX_STRING_BYTES:
            self._limits = dataclasses.replace(limits, max_stream_bytes=_MAX_STRING_BYTES)
        self._client = client
        self._prefix = prefix.encode()
        self._health_timeout = health_timeout

    def _new_keeper(self) -> LocalStore:
        server = ScriptClient(self._client, self._prefix, self._keep, self._health_timeout)
        return SharedStore(server, self._keep, self._limits, self._errors, self._health_timeout)
