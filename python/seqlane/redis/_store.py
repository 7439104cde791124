"""The `ReplyStore` that keeps its replies in Redis."""

import dataclasses
from collections.abc import Iterable

from redis.asyncio import Redis, RedisCluster

from .._store import store
from .._store.local import LocalStore
from .._values import Limits
from .._values.checks import check_not_blank, check_number, check_seconds
from .._values.limits import DEFAULT_LIMITS
from ._servers import Servers
from ._shared import SharedStore

# One script call reaches all segments of a reply, and must not block Redis for long.
_MAX_REPLY_BYTES = 512 << 20


class ReplyStore(store.ReplyStore):
    """A `seqlane.ReplyStore` that shares its replies with every host of one Redis and `prefix`.

    It opens connections of its own with the client's settings, and does not close the client.
    """

    def __init__(
        self,
        client: Redis | RedisCluster,
        *,
        prefix: str = "seqlane",
        keep: float = 300.0,
        limits: Limits = DEFAULT_LIMITS,
        secrets: Iterable[str] = (),
        health_timeout: float = 10.0,
    ) -> None:
        super().__init__(keep=keep, limits=limits, secrets=secrets)
        if not isinstance(client, Redis | RedisCluster):
            kind = f"{type(client).__module__}.{type(client).__name__}"
            raise TypeError(f"client must be a redis.asyncio.Redis or RedisCluster, not {kind}")
        check_not_blank("prefix", prefix)
        if isinstance(client, RedisCluster) and "{" in prefix:
            raise ValueError(
                "on a cluster, prefix must have no '{', as the store sets the hash tags"
            )
        check_seconds("health_timeout", check_number("health_timeout", health_timeout))
        if limits.max_stream_bytes > _MAX_REPLY_BYTES:
            self._limits = dataclasses.replace(limits, max_stream_bytes=_MAX_REPLY_BYTES)
        self._client = client
        self._prefix = prefix.encode()
        self._health_timeout = health_timeout

    def _open(self) -> LocalStore:
        settings = self._prefix, self._keep, self._limits, self._errors, self._health_timeout
        return SharedStore(Servers(self._client), *settings)
