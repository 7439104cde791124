"""The transport between one host and one worker. It carries the packets of a `LinkState`."""

import asyncio
import contextlib
import weakref
from collections.abc import Callable
from contextvars import Context

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.errors import Error as NatsError

from .._core import LinkState
from .._transport import Receiver
from ._client import does_broker_answer, is_no_responders, wait_briefly, why_closed
from ._subjects import Subjects

_links_on: weakref.WeakKeyDictionary[Client, int] = weakref.WeakKeyDictionary()


class Link:
    """A `Transport`. Each packet names our inbox as its reply subject, so that the server tells us
    at once if the peer's subscription is gone."""

    def __init__(
        self,
        nc: Client,
        link_id: bytes,
        subjects: Subjects,
        health_timeout: float | None,
        on_dropped: Callable[[], None],
    ) -> None:
        # Why the link has ended; and why the peer is out of reach for now.
        self.cause = self.obstacle = ""
        self.peer_is_leaving = False
        # Called when any of those changes.
        self.on_change: Callable[[], None] | None = None
        # How long `close` goes on sending what the peer has not acknowledged.
        self.linger = 0.0
        self._nc = nc
        self._subjects = subjects
        self._on_dropped = on_dropped
        is_host = subjects.first != subjects.peer
        self._state = LinkState(link_id, is_host, health_timeout, self._broker_connection())
        self._loop = asyncio.get_running_loop()
        self._has_work = asyncio.Event()
        self._ended = asyncio.Event()

    @property
    def unsent(self) -> int:
        return self._state.unsent

    @property
    def consumed(self) -> int:
        return self._state.consumed

    @property
    def in_reach(self) -> bool:
        return not self.obstacle

    def start(self, receiver: Receiver) -> None:
        self._receiver = receiver
        _links_on[self._nc] = _links_on.get(self._nc, 0) + 1
        self._task = self._loop.create_task(self._run(), context=Context())
        self._task.add_done_callback(lambda _: self.abort())
        self._timer = self._loop.call_soon(self._tick, context=Context())

    def send(self, data: bytes) -> None:
        self._state.write(data)
        self._has_work.set()

    def catch_up(self) -> None:
        """Nothing can be done here: only nats-py's own task reads the socket."""

    def keep_buffer_large(self, keep: bool) -> None:
        """The peer waits for our acknowledgements, so it needs no more room."""

    def close(self) -> None:
        self._state.close(self.linger)
        self._follow()

    def abort(self, fault: str | None = None) -> None:
        self._state.abort()
        self._follow(fault)

    def announce_leaving(self) -> None:
        self._state.announce_leaving()
        self._follow()

    def peer_is_listed(self) -> None:
        self._state.peer_is_listed()

    async def wait_closed(self) -> None:
        """After `close` or `abort`: wait until the subscription and the task are gone."""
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
        nc, state, (inbox, peer, first) = self._nc, self._state, self._subjects
        while True:
            self._see_broker()
            if packet := state.poll_transmit(_links_on[nc], nc.max_payload):
                await nc.publish(peer if state.peer_has_answered else first, packet, reply=inbox)
            elif state.has_ended:
                return
            elif state.take_broker_check():
                state.broker_checked(await does_broker_answer(nc))
            else:
                self._has_work.clear()
                await self._has_work.wait()

    async def _receive(self, message: Msg) -> None:
        state, was_full = self._state, self._state.unsent
        self._see_broker()
        if is_no_responders(message):
            state.no_responders()
        elif (data := state.receive(message.data)) is None:
            self._on_dropped()
        else:
            # A refusal in this data may be a leaving worker's.
            self._report_news()
            if data and not self.cause:
                self._receiver.received(data)
        self._follow()
        if was_full and not state.unsent and not self.cause:
            self._receiver.drained()

    def _tick(self) -> None:
        self._timer = self._loop.call_later(self._state.tick_interval, self._tick)
        self._see_broker()
        self._state.tick()
        self._has_work.set()
        self._follow()

    def _broker_connection(self) -> int | None:
        """nats-py's callbacks are the user's, so we look for ourselves."""
        return self._nc.stats["reconnects"] if self._nc.is_connected else None

    def _see_broker(self) -> None:
        if (connection := self._broker_connection()) is None and self._nc.is_closed:
            self._give_up_client()
        elif self._state.see_broker(connection):
            self._follow()

    def _give_up_client(self) -> None:
        self.abort(f"is out of reach: {why_closed(self._nc)}")

    def _follow(self, fault: str | None = None) -> None:
        """Act on what the state has come to."""
        state = self._state
        if state.has_packet:
            self._has_work.set()
        if state.has_ended and not self._ended.is_set():
            _links_on[self._nc] -= 1
            self._timer.cancel()
            self._ended.set()
            self._has_work.set()
        if self.cause or not state.cause:
            return self._report_news()
        self.cause = fault or state.cause
        self._loop.call_soon(self._receiver.lost, self.cause, context=Context())
        # Both hold this link, and would otherwise wait for the garbage collector.
        del self._receiver
        on_change, self.on_change = self.on_change, None
        if on_change is not None:
            on_change()

    def _report_news(self) -> None:
        news = self._state.obstacle, self._state.peer_is_leaving
        if news != (self.obstacle, self.peer_is_leaving):
            self.obstacle, self.peer_is_leaving = news
            if self.on_change is not None:
                self.on_change()
