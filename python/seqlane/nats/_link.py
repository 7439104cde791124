"""The transport between one host and one worker."""

import asyncio
import contextlib
import weakref
from collections.abc import Callable
from contextvars import Context

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.errors import Error as NatsError

from .._core import Link
from .._transport import Receiver
from ._client import does_broker_answer, is_no_responders, wait_briefly, why_closed
from ._subjects import LinkSubjects

# How many links each client has. They share one budget for their windows.
_links_on: weakref.WeakKeyDictionary[Client, int] = weakref.WeakKeyDictionary()


class NatsTransport:
    """A `Transport` that carries the packets of the core's `Link` as NATS messages.

    Each packet names our inbox as its reply subject, so that the server tells us at once if the
    peer's subscription is gone.
    """

    def __init__(
        self,
        nc: Client,
        link_id: bytes,
        subjects: LinkSubjects,
        health_timeout: float | None,
        on_dropped: Callable[[], None],
    ) -> None:
        # Why the link has ended, if it has.
        self.cause = ""
        # Why the peer is out of reach for now, if it is.
        self.obstacle = ""
        # Called when `cause` or `obstacle` changes.
        self.on_change: Callable[[], None] | None = None
        # How long `close` goes on sending what the peer has not acknowledged.
        self.linger = 0.0
        self._nc = nc
        self._subjects = subjects
        self._on_dropped = on_dropped
        is_host = subjects.first != subjects.peer
        # A number for the client's current connection, or `None` while it has none.
        self._connection = nc.stats["reconnects"] if nc.is_connected else None
        self._link = Link(link_id, is_host, health_timeout, self._connection)
        self._loop = asyncio.get_running_loop()
        self._has_work: asyncio.Future[None] = self._loop.create_future()
        self._ended = asyncio.Event()

    @property
    def unsent(self) -> int:
        return self._link.unsent

    @property
    def consumed(self) -> int:
        return self._link.consumed

    @property
    def in_reach(self) -> bool:
        return not self.obstacle

    @property
    def peer_is_too_old(self) -> bool:
        return self._link.peer_is_too_old

    def start(self, receiver: Receiver) -> None:
        self._receiver = receiver
        _links_on[self._nc] = _links_on.get(self._nc, 0) + 1
        self._task = self._loop.create_task(self._run(), context=Context())
        self._task.add_done_callback(lambda _: self.abort())
        self._timer = self._loop.call_soon(self._tick, context=Context())

    def send(self, data: bytes) -> None:
        self._link.write(data)
        self._wake_publisher()

    def catch_up(self) -> None:
        """Do nothing, as only nats-py's own task can read the socket."""

    def keep_buffer_large(self, keep: bool) -> None:
        """Do nothing. The peer waits for our acknowledgements, so it needs no more room."""

    def close(self) -> None:
        self._link.close(self.linger)
        self._react()

    def abort(self, fault: str | None = None) -> None:
        self._link.abort()
        self._react(fault)

    def peer_is_listed(self) -> None:
        self._link.peer_is_listed()

    async def wait_closed(self) -> None:
        """Wait until the subscription and the task are gone. Call `close` or `abort` first."""
        try:
            await self._ended.wait()
        finally:
            self.abort()
            await wait_briefly(self._task)

    async def _run(self) -> None:
        with contextlib.suppress(NatsError, OSError):
            subscription = await self._nc.subscribe(self._subjects.inbox, cb=self._receive)
            try:
                await self._publish()
            finally:
                await subscription.unsubscribe()
        self._give_up_client()

    async def _publish(self) -> None:
        nc, link, (inbox, peer, first) = self._nc, self._link, self._subjects
        while True:
            self._see_broker()
            if packet := link.poll_transmit(_links_on[nc], nc.max_payload):
                await nc.publish(peer if link.peer_has_answered else first, packet, reply=inbox)
            if link.has_packet:
                continue
            if link.has_ended:
                return
            if link.take_broker_check():
                link.broker_checked(await does_broker_answer(nc))
            else:
                self._has_work = self._loop.create_future()
                await self._has_work

    def _wake_publisher(self) -> None:
        if not self._has_work.done():
            self._has_work.set_result(None)

    async def _receive(self, message: Msg) -> None:
        link, was_full = self._link, self._link.unsent
        if self._nc.stats["reconnects"] != self._connection:
            self._see_broker()
        if data := link.receive(message.data):
            if not self.cause:
                self._receiver.received(data)
        elif is_no_responders(message):
            link.no_responders()
        elif data is None:
            self._on_dropped()
        if self.obstacle or not link.is_quiet:
            self._react()
        if was_full and not link.unsent and not self.cause:
            self._receiver.drained()

    def _tick(self) -> None:
        self._timer = self._loop.call_later(self._link.tick_interval, self._tick)
        self._see_broker()
        self._link.tick()
        self._wake_publisher()
        self._react()

    def _see_broker(self) -> None:
        """Tell the link of an outage or a reconnect. The client's callbacks belong to the user."""
        nc = self._nc
        connection = nc.stats["reconnects"] if nc.is_connected else None
        if connection is None and nc.is_closed:
            self._give_up_client()
        elif connection != self._connection:
            self._connection = connection
            self._link.see_broker(connection)
            self._react()

    def _give_up_client(self) -> None:
        self.abort(f"is out of reach: {why_closed(self._nc)}")

    def _react(self, fault: str | None = None) -> None:
        """After a call on the link, wake the publisher and report an obstacle or the end."""
        link = self._link
        if link.has_packet:
            self._wake_publisher()
        if link.has_ended and not self._ended.is_set():
            _links_on[self._nc] -= 1
            self._timer.cancel()
            self._ended.set()
            self._wake_publisher()
        if self.cause or not link.cause:
            was, self.obstacle = self.obstacle, link.obstacle
            if self.obstacle != was and self.on_change is not None:
                self.on_change()
            return
        self.cause = fault or link.cause
        self._loop.call_soon(self._receiver.lost, self.cause, context=Context())
        # The receiver and `on_change` refer back to us, and cycles would wait for the collector.
        del self._receiver
        on_change, self.on_change = self.on_change, None
        if on_change is not None:
            on_change()
