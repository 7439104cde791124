"""The transport between one host and one worker: a `Flow` on a pair of subjects."""

import asyncio
import contextlib
import math
import weakref
from collections.abc import Callable
from contextvars import Context

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.errors import Error as NatsError

from .._transport import Receiver
from ._client import is_no_responders, wait_briefly
from ._flow import MAX_WINDOW, Flag, Flow, Packet
from ._subjects import Route

_TICK_SECONDS = 0.5
# The windows of one client's links share this. A server drops a client that has 64 MiB pending,
# and its framing of small packets can double their size.
_CLIENT_WINDOW = 16 << 20
_BROKER_LOST = "is out of reach: the connection to NATS was lost"

_links_on: weakref.WeakKeyDictionary[Client, int] = weakref.WeakKeyDictionary()


class Link:
    """A `Transport`. Each packet names our inbox as its reply subject, so that the server tells us
    at once if the peer's subscription is gone."""

    def __init__(
        self,
        nc: Client,
        link_id: bytes,
        route: Route,
        health_timeout: float | None,
        on_dropped: Callable[[], None],
    ) -> None:
        # Why the link ended, once it has.
        self.cause = ""
        # Whether the peer has said that it is leaving, or the link has ended.
        self.is_leaving = False
        # Called when that becomes true.
        self.on_leaving: Callable[[], None] | None = None
        self._nc = nc
        self._flow = Flow(link_id)
        self._route = route
        self._target = route.first
        self._on_dropped = on_dropped
        self._health_timeout = health_timeout or math.inf
        self._tick_seconds = min(self._health_timeout / 4, _TICK_SECONDS)
        # Counted in ticks, as those stop while our own loop is blocked.
        self._silent_ticks = 0
        self._loop = asyncio.get_running_loop()
        self._has_packet = asyncio.Event()

    @property
    def unsent(self) -> int:
        return self._flow.unsent

    in_reach = True

    @property
    def consumed(self) -> int:
        return self._flow.written

    def start(self, receiver: Receiver) -> None:
        self._receiver = receiver
        _links_on[self._nc] = _links_on.get(self._nc, 0) + 1
        self._task = self._loop.create_task(self._run(), context=Context())
        self._task.add_done_callback(lambda _: self.abort())
        self._timer = self._loop.call_later(self._tick_seconds, self._tick, context=Context())
        self._signal(Flag.PING)

    def send(self, data: bytes) -> None:
        if not self.cause:
            self._flow.write(data)
            self._has_packet.set()

    def catch_up(self) -> None:
        """Nothing can be done here: only nats-py's own task reads the socket."""

    def keep_buffer_large(self, keep: bool) -> None:
        """The peer waits for our acknowledgements, so it needs no more room."""

    def close(self) -> None:
        if not self.cause:
            self._flow.close()
            self._end("was closed")

    def abort(self, fault: str | None = None) -> None:
        if not self.cause:
            self._flow.abort()
            self._end(fault or "was closed")

    def announce_leaving(self) -> None:
        self._signal(Flag.LEAVING)

    async def wait_closed(self) -> None:
        """After `close` or `abort`: wait until the subscription and the task are gone."""
        await wait_briefly(self._task)

    async def _run(self) -> None:
        with contextlib.suppress(NatsError, OSError):
            subscription = await self._nc.subscribe(self._route.inbox, cb=self._receive)
            try:
                await self._publish()
            finally:
                await subscription.unsubscribe()
        self.abort(_BROKER_LOST)

    async def _publish(self) -> None:
        nc, flow = self._nc, self._flow
        while nc.is_connected:
            # A peer that has never answered has no link to be told about.
            if self.cause and (not flow.has_packet or self._target != self._route.peer):
                return
            if flow.has_packet:
                window = min(_CLIENT_WINDOW // max(_links_on[nc], 1), MAX_WINDOW)
                packet = flow.next_packet(window, nc.max_payload)
                await nc.publish(self._target, packet, reply=self._route.inbox)
            else:
                self._has_packet.clear()
                await self._has_packet.wait()

    async def _receive(self, message: Msg) -> None:
        if self.cause:
            return
        if is_no_responders(message):
            self.abort("is gone: NATS has no responders on its subject")
        elif (packet := Packet.decode(message.data)) and self._flow.could_be_next(packet):
            self._silent_ticks, self._target = 0, self._route.peer
            self._take(packet)
        else:
            self._on_dropped()

    def _take(self, packet: Packet) -> None:
        flow, was_full = self._flow, self._flow.unsent
        if packet.flags & Flag.LEAVING:
            self._report_leaving()
        if not flow.take(packet):
            return self.abort("was cut off: NATS lost a message")
        if packet.data and not self.cause:
            self._receiver.received(packet.data)
        if self.cause:
            return
        if packet.flags & Flag.CLOSE:
            flow.abort(packet.received)
            return self._end("closed the connection")
        if flow.has_packet:
            self._has_packet.set()
        if was_full and not flow.unsent:
            self._receiver.drained()

    def _tick(self) -> None:
        self._timer = self._loop.call_later(self._tick_seconds, self._tick)
        if not self._nc.is_connected:
            self.abort(_BROKER_LOST)
        elif self._silent_ticks * self._tick_seconds >= self._health_timeout:
            self.abort(f"was silent for health_timeout={self._health_timeout} s")
        elif self._silent_ticks:
            self._signal(Flag.PING)
        self._silent_ticks += 1

    def _signal(self, flag: Flag) -> None:
        if not self.cause:
            self._flow.signal(flag)
            self._has_packet.set()

    def _end(self, cause: str) -> None:
        self.cause = cause
        _links_on[self._nc] -= 1
        self._timer.cancel()
        self._has_packet.set()
        self._loop.call_soon(self._receiver.lost, cause, context=Context())
        # It holds this link, and would otherwise wait for the garbage collector.
        del self._receiver
        self._report_leaving()

    def _report_leaving(self) -> None:
        self.is_leaving = True
        on_leaving, self.on_leaving = self.on_leaving, None
        if on_leaving is not None:
            on_leaving()
