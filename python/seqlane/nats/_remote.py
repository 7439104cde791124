"""The host's side of NATS: a pool that has one connection to each of a plugin's workers."""

import asyncio
import dataclasses
import logging
import os
from collections.abc import Callable, Iterable
from contextvars import Context
from typing import NamedTuple, Self

from nats.aio.client import Client

from .._core import PROTOCOL_VERSIONS, Link
from .._errors import ErrorFactory, SidecarError
from .._host.connection import Connection
from .._log import log
from .._redaction import secrets_in
from .._router.table import StreamTable
from .._routing.base_pool import BasePool
from .._values import Limits, Summary
from .._values.checks import check_callback, check_items, check_str, check_type
from .._values.limits import DEFAULT_LIMITS
from .._values.refs import check_plugin_id
from ._client import check_client, check_connected, wait_briefly, why_closed
from ._discovery import SEARCH_SECONDS, discover
from ._link import NatsTransport
from ._subjects import WorkerAddress, ping_subject, plugin_token

_READ_AHEAD_BYTES = 1 << 20
_HEALTH_TIMEOUT = 30.0
# How long it may take to find a worker that is up, and to shake hands with it.
_JOIN_SECONDS = 1.0
# A faulty worker is tried again at every search, so each cause is a warning only this often.
_WARNING_SECONDS = 60.0


class _WorkerConnection(NamedTuple):
    """One worker that was found, and the task that owns its connection."""

    link: NatsTransport
    connection: Connection
    task: asyncio.Task[None]


class Remote(BasePool):
    """A pool of the workers that `serve` this plugin id. An open goes to the least busy one.

    `limits` apply to each worker's connection, and `read_ahead_bytes` is 1 MiB unless set. A worker
    that is silent for `health_timeout` seconds loses its streams; `None` turns that off.
    """

    def __init__(
        self,
        nc: Client,
        plugin_id: str,
        *,
        limits: Limits = DEFAULT_LIMITS,
        secrets: Iterable[str] = (),
        on_done: Callable[[Summary], object] | None = None,
        health_timeout: float | None = _HEALTH_TIMEOUT,
        on_frame: Callable[[str], object] | None = None,
    ) -> None:
        super().__init__(health_timeout)
        self._nc = check_client(nc)
        check_plugin_id(plugin_id)
        check_callback("on_done", on_done)
        check_callback("on_frame", on_frame)
        self._on_frame = on_frame
        if check_type("limits", limits, Limits).read_ahead_bytes is None:
            limits = dataclasses.replace(limits, read_ahead_bytes=_READ_AHEAD_BYTES)
        self._plugin_id = plugin_id
        self._token = plugin_token(plugin_id)
        # A silent worker reads nothing, but `write_timeout` must not beat `health_timeout` to it.
        patience = (health_timeout or _HEALTH_TIMEOUT) + limits.write_timeout
        self._limits = dataclasses.replace(limits, write_timeout=patience)
        self._secrets = [*check_items("secrets", secrets, check_str), *secrets_in(os.environ)]
        self._on_done = on_done
        self.members.errors = ErrorFactory(plugin_id, self._secrets)
        # Without turns, every lightly loaded host would send all its opens to the same worker.
        self.members.take_turns = True
        self._discovery: asyncio.Task[None] | None = None
        self._workers: dict[WorkerAddress, _WorkerConnection] = {}
        self._dropped_messages = 0
        self._is_starting = True
        self._opens_wait_until = 0.0
        self._warned_at: dict[str, float] = {}

    @property
    def plugin_id(self) -> str:
        return self._plugin_id

    @property
    def workers(self) -> int:
        """How many workers take opens now."""
        return sum(member.available for member in self.members.up())

    @property
    def dropped_messages(self) -> int:
        """How many messages on this host's subjects were invalid or repeats."""
        return self._dropped_messages

    async def start(self) -> Self:
        """Wait up to `Limits.start_timeout` for a first worker."""
        check_connected(self._nc)
        self._bind_to_loop()
        self.members.last_cause = f"no worker has answered on {ping_subject(self._token)}"
        search = discover(self._nc, self._token, self.members, self._found, self._count_dropped)
        self._discovery = asyncio.create_task(search, context=Context())
        try:
            await self._wait_for_workers()
        except BaseException:
            self.members.refuse_opens("the remote did not start")
            await self._end_links()
            raise
        self._is_starting = False
        return self

    async def aclose(self) -> None:
        """Interrupt this host's streams and leave the workers. They and `nc` keep running."""
        if not self._is_loop_running():
            return self.members.refuse_opens("the remote was closed")
        self._check_loop()
        self.members.refuse_opens("the remote was closed")
        try:
            await asyncio.gather(*(member.aclose() for member in self.members.connections))
        finally:
            await self._end_links()

    def __repr__(self) -> str:
        return f"<Remote {self._plugin_id} workers={self.workers}>"

    def _next_start(self) -> float | None:
        """The seconds until another worker may be found. At 0, opens wait for it."""
        if self._nc.is_closed:
            return None
        is_just_lost = asyncio.get_running_loop().time() < self._opens_wait_until
        return (
            0.0 if self._is_starting or (is_just_lost and self._nc.is_connected) else SEARCH_SECONDS
        )

    async def _wait_for_workers(self) -> None:
        members, timeout = self.members, self._limits.start_timeout
        until = members.changed.until
        if not await until(lambda: members.available or members.is_closed, timeout):
            cause = members.last_cause
            if not self._nc.is_connected:
                cause = why_closed(self._nc) if self._nc.is_closed else "NATS is out of reach"
            members.refuse_opens(f"none within Limits.start_timeout={timeout} s: {cause}")
        # Other workers that answered are nearly ready too, and should share the first opens.
        await until(lambda: members.is_closed or self.workers == len(self._workers), _JOIN_SECONDS)
        if members.is_closed:
            message = f"plugin {self._plugin_id} has no worker: {members.last_cause}"
            raise members.errors.sidecar_error(message)

    def _found(self, address: WorkerAddress) -> None:
        if address in self._workers:
            return self._workers[address].link.peer_is_listed()
        if self.members.is_closed:
            return
        link_id = os.urandom(Link.ID_BYTES)
        subjects = address.host_subjects(link_id)
        link = NatsTransport(self._nc, link_id, subjects, self._health_timeout, self._count_dropped)
        table = StreamTable(
            self._limits, ErrorFactory(self._plugin_id, self._secrets), self._on_done
        )
        connection = Connection(table, link, None, self._on_frame)
        task = asyncio.create_task(self._use(link, connection))
        task.add_done_callback(lambda _: self._workers.pop(address).link.abort())
        self._workers[address] = _WorkerConnection(link, connection, task)

    async def _use(self, link: NatsTransport, connection: Connection) -> None:
        """Shake hands with a worker, keep it in the pool, and clean up when it is gone."""
        try:
            await connection.shake_hands(max(PROTOCOL_VERSIONS), "")
        except SidecarError as error:
            fault = link.cause or f"failed its handshake ({error.reason or 'no answer'})"
            self._warn(f"a worker {fault}")
        if connection.available and not (self.members.is_closed or link.cause):
            self.members.add(connection)
            link.on_change = lambda: self._link_changed(link, connection)
            connection.on_change = self._stage_changed
        else:
            connection.expect_loss()
            link.abort()
        await connection.wait_gone()
        await link.wait_closed()

    def _stage_changed(self, connection: Connection) -> None:
        if connection.stage == "leaving":
            self._opens_wait_until = connection.loop.time() + _JOIN_SECONDS
            self._note(logging.INFO, "a worker is shutting down")
        self.members.update(connection)

    def _link_changed(self, link: NatsTransport, connection: Connection) -> None:
        self._opens_wait_until = connection.loop.time() + _JOIN_SECONDS
        if connection.stage == "leaving":
            pass  # The worker has said that it is going, so its going is no news.
        elif link.cause:
            self._warn(f"a worker {link.cause}")
        elif link.obstacle:
            self._note(logging.INFO, f"a worker {link.obstacle}")
        self.members.update()

    def _warn(self, cause: str) -> None:
        now = asyncio.get_running_loop().time()
        recent = {each: at for each, at in self._warned_at.items() if now - at < _WARNING_SECONDS}
        self._note(logging.DEBUG if cause in recent else logging.WARNING, cause)
        self._warned_at = {cause: now} | recent

    def _note(self, level: int, cause: str) -> None:
        """Log what happened to a worker, and keep it for the error of an open that finds none."""
        if not self.members.is_closed:
            log.log(level, "remote %r: %s", self._plugin_id, cause)
            self.members.last_cause = cause

    async def _end_links(self) -> None:
        if self._discovery is None:
            return
        self._discovery.cancel()
        for worker in self._workers.values():
            worker.connection.expect_loss()
            worker.link.abort()
        if self._workers:
            await asyncio.wait([worker.task for worker in self._workers.values()])
        await wait_briefly(self._discovery)

    def _count_dropped(self) -> None:
        self._dropped_messages += 1
