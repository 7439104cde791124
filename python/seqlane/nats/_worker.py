"""Runs a `Server` as a worker on NATS, with one session for each host that connects."""

import asyncio
import logging
from typing import NamedTuple

from nats.aio.client import Client
from nats.micro.request import Request

from .._core import Link
from .._log import log
from .._values.checks import check_seconds, check_type
from ..serve._server import Server
from ..serve._service import Service
from ..serve._session import Session
from ._client import check_client, check_connected, wait_briefly, why_closed
from ._discovery import Listing
from ._link import NatsTransport
from ._subjects import is_token
from ._unstick import unstick_reconnect

_POLL_SECONDS = 0.5


async def serve(
    server: Server, nc: Client, *, health_timeout: float | None = 30.0, name: str = "default"
) -> None:
    """Offer `server` to every `Remote` of its plugin id, until cancelled or `nc` is closed.

    Once cancelled it takes no new opens, and gives its streams `Limits.shutdown_timeout` to finish.
    A host that is silent for `health_timeout` seconds loses its streams; `None` turns that off.
    `name` goes into this worker's subjects, for permissions to refer to. Workers may share one.
    """
    service = check_type("server", server, Server).service
    check_connected(check_client(nc))
    if not is_token(check_type("name", name, str)):
        raise ValueError("name must be 1 to 256 ASCII letters, digits, '-' and '_'")
    worker = _Worker(service, nc, check_seconds("health_timeout", health_timeout), name)
    async with service.lifespan():
        worker.start()
        try:
            while not nc.is_closed:
                unstick_reconnect(nc)
                await asyncio.sleep(_POLL_SECONDS)
            log.warning("worker %r stops: %s", service.plugin_id, why_closed(nc))
        finally:
            await worker.stop()


class _HostSession(NamedTuple):
    """One connected host, and the task that serves it."""

    link: NatsTransport
    session: Session
    task: asyncio.Task[None]


class _Worker:
    """Accepts the hosts' requests for links, and owns their sessions."""

    def __init__(
        self, service: Service, nc: Client, health_timeout: float | None, name: str
    ) -> None:
        self._service = service
        self._nc = nc
        self._health_timeout = health_timeout
        self._listing = Listing(nc, service, name, self._stats)
        self._hosts: dict[bytes, _HostSession] = {}
        self._dropped_messages = 0
        self._has_refused_a_host = False
        self._stopping = asyncio.Event()

    def start(self) -> None:
        self._listed = asyncio.create_task(self._listing.keep_until(self._stopping, self._accept))

    async def stop(self) -> None:
        """Drain every session. If this is cancelled, their streams are cut at once."""
        self._stopping.set()
        for host in self._hosts.values():
            host.session.drain()
        try:
            await self._wait_for_sessions()
        except asyncio.CancelledError:
            for host in self._hosts.values():
                host.link.linger = 0
                host.task.cancel()
            await self._wait_for_sessions()
            raise
        finally:
            await wait_briefly(self._listed)

    async def _wait_for_sessions(self) -> None:
        if self._hosts:
            await asyncio.wait([host.task for host in self._hosts.values()])

    async def _accept(self, request: Request) -> None:
        """Handle a request for a link. It must not raise: `nats.micro` would publish the error."""
        try:
            if link_id := Link.requested_link(request.data):
                self._add_host(link_id)
            else:
                self._count_dropped()
        except Exception as error:
            fault = type(error).__name__
            log.error("worker %r could not accept a host: %s", self._service.plugin_id, fault)

    def _add_host(self, link_id: bytes) -> None:
        if link_id in self._hosts or self._stopping.is_set():
            return
        subjects = self._listing.address.worker_subjects(link_id)
        link = NatsTransport(self._nc, link_id, subjects, self._health_timeout, self._count_dropped)
        link.linger = self._service.limits.shutdown_timeout
        session = Session(self._service, link)
        task = asyncio.create_task(self._serve_host(link, session))
        task.add_done_callback(lambda _: self._hosts.pop(link_id).link.abort())
        self._hosts[link_id] = _HostSession(link, session, task)

    async def _serve_host(self, link: NatsTransport, session: Session) -> None:
        try:
            await session.run()
        finally:
            await session.aclose()
            await link.wait_closed()
            # A host that is refused asks again every few seconds, so only the first is a warning.
            is_news = link.peer_is_too_old and not self._has_refused_a_host
            self._has_refused_a_host |= is_news
            level = logging.WARNING if is_news else logging.INFO
            log.log(level, "worker %r: a host %s", self._service.plugin_id, link.cause)

    def _count_dropped(self) -> None:
        self._dropped_messages += 1

    def _stats(self) -> dict[str, int]:
        return {"hosts": len(self._hosts), "dropped_messages": self._dropped_messages}
