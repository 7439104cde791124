"""Redis, as one host sees it: a script to call, and a channel on which that sends news."""

import asyncio
import contextlib
import hashlib
import math
import os
from collections.abc import AsyncIterator, Callable
from importlib import resources
from typing import Any, cast

from redis.asyncio import Connection, Redis
from redis.client import NEVER_DECODE
from redis.exceptions import NoScriptError, ResponseError

from .._router.waits import Deadline

_SCRIPT = resources.files(__package__).joinpath("exchange.lua").read_bytes()
_DIGEST = hashlib.sha1(_SCRIPT, usedforsecurity=False).hexdigest().encode()
# The client may be one that decodes its answers.
_AS_BYTES = {NEVER_DECODE: True}
_LEAST_PATIENCE = 2.0
_CENTURY = 100 * 365 * 86_400


class ScriptClient:
    def __init__(self, client: Redis, prefix: bytes, keep: float, health_timeout: float) -> None:
        host = os.urandom(8).hex().encode()
        # It holds on to its connection, so that an app that empties the pool costs no lease.
        self._caller = Redis(connection_pool=client.connection_pool, single_connection_client=True)
        self._execute: Callable[..., Any] = self._caller.execute_command
        self._client = client
        self._channel = b"%s:host:%s" % (prefix, host)
        self._arguments = b"0", prefix, host, _milliseconds(health_timeout), _milliseconds(keep)
        # Well within a lease, so that a call on a dead connection does not cost one.
        self._patience = max(health_timeout / 4, _LEAST_PATIENCE)

    async def call(self, orders: bytes, may_judge: int) -> bytes:
        """Run the script, and return its reports."""
        arguments = *self._arguments, may_judge, orders
        async with self._in_time():
            if held := self._caller.connection:  # Redis may have closed it since the last call.
                await self._caller.connection_pool.ensure_connection(held)
            try:
                return await self._run_script(arguments)
            except ResponseError:
                # After a failover this is a replica, and only a new connection finds the primary.
                if held := self._caller.connection:
                    await held.disconnect(nowait=True)
                raise

    async def aclose(self) -> None:
        """Give the calls' connection back to the pool."""
        await self._caller.aclose()

    async def listen(self, subscribed: Callable[[], None], hear: Callable[[bytes], None]) -> None:
        """Pass news on until the connection fails. It goes unseen if redis-py connects again."""
        # Only RESP3 has pushes, and the plain RESP2 parser refuses a handler for them.
        pool: Any = self._client.connection_pool
        has_pushes = str(pool.make_connection().protocol) == "3"
        async with self._client.pubsub(
            push_handler_func=_unchanged if has_pushes else None
        ) as pubsub:
            async with self._in_time():
                await pubsub.subscribe(self._channel)
            connection, is_pinged = cast(Connection, pubsub.connection), False
            while not is_cancelled():
                message = await connection.read_response(
                    disable_decoding=True,
                    timeout=self._patience,
                    disconnect_on_error=False,
                    push_request=True,
                )
                match message:
                    case [b"message", _, bytes(news)]:
                        hear(news)
                    case [b"subscribe", *_]:
                        subscribed()
                    case None if is_pinged:
                        raise TimeoutError("no answer to a ping")
                    case None:
                        await connection.send_command("PING", check_health=False)
                is_pinged = message is None

    async def _run_script(self, arguments: tuple[bytes | int, ...]) -> bytes:
        try:
            reports = await self._execute("EVALSHA", _DIGEST, *arguments, **_AS_BYTES)
        except NoScriptError:
            reports = await self._execute("EVAL", _SCRIPT, *arguments, **_AS_BYTES)
        return cast(bytes, reports)

    @contextlib.asynccontextmanager
    async def _in_time(self) -> AsyncIterator[None]:
        """The client may have no timeout, or retry for long. A blocked loop does not count."""
        async with asyncio.timeout(None) as timeout:
            deadline = Deadline(self._patience, lambda: timeout.reschedule(0))
            try:
                yield
            finally:
                deadline.cancel()


def is_cancelled() -> bool:
    """redis-py can swallow a cancel that meets the end of a write."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


async def _unchanged(message: object) -> object:
    """redis-py's own handler would log the replies' text."""
    return message


def _milliseconds(seconds: float) -> bytes:
    return b"%d" % math.ceil(min(seconds, _CENTURY) * 1000)
