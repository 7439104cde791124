"""The host's side of the protocol, over any transport.

It runs on callbacks and has no task. If `shake_hands` or `aclose` is cancelled, its owner ends the
transport.
"""

import asyncio
import contextlib
import logging
import os
import weakref
from collections.abc import Callable
from typing import cast

from .._core import MAX_INT
from .._log import log
from .._streams.stream import Stream
from .._streams.table import StreamTable
from .._transport import Transport
from .._values import Descriptor, OpenParams
from .._values.checks import check_str
from .._values.errors import StreamError, StreamInterruptedError
from .._wire import handshake, protocol
from .._wire.call import Failure
from .._wire.extensions import LEAVING, announce, read_extensions
from .channel import Channel
from .health import Health
from .life import Life
from .opens import Opens
from .output import Output
from .refusals import failed_call
from .target import Call, Unsent, why_not_this_loop

CATALOG_TIMEOUT = 10.0


class Connection:
    """A `Target`, and its transport's `Receiver`."""

    def __init__(
        self, table: StreamTable, transport: Transport, output: Output | None = None
    ) -> None:
        self.table = table
        self.errors, self.limits = table.errors, table.limits
        self.life = Life.STARTING
        self.providers: tuple[Descriptor, ...] = ()
        self.gone = asyncio.Event()
        # Why the connection ended; empty until then. Safe to log, as it does not quote the peer.
        self.cause = ""
        # Called after each change of `life`.
        self.on_change: Callable[[Connection], None] | None = None
        self._transport = transport
        self._output = output or Output(table.errors.redactor)
        self._has_warned = False
        # A drain may come during the handshake.
        self._was_drained = False
        self._no_streams = asyncio.Event()
        self._alarm = alarm = table.alarm()
        self.loop, self._pid = alarm.loop, os.getpid()
        # Weak, so that a lost connection and its buffers do not wait for the garbage collector.
        this = weakref.proxy(self)
        self._channel = Channel(transport, alarm, table.limits, lambda fault: this.fail(fault))
        self._opens = Opens(table, transport, self._channel, alarm, self._no_streams.set)
        table.listener = self._opens
        self._health = Health(self._channel, lambda: this.load > 0, lambda fault: this.fail(fault))
        alarm.timed.update({self._channel: None, self._health: None})
        alarm.catch_up = transport.catch_up
        transport.start(self)

    @property
    def alive(self) -> bool:
        is_up = self.life in (Life.READY, Life.DRAINING)
        return is_up and self.table.connected and not self.loop.is_closed()

    @property
    def available(self) -> bool:
        return self.life is Life.READY

    @property
    def is_leaving(self) -> bool:
        """Whether the peer has said that it is shutting down."""
        return self._opens.peer_is_leaving

    @property
    def load(self) -> int:
        return self._opens.load

    @property
    def takes_options(self) -> bool:
        return self._opens.takes_options

    def fail_if_silent_for(self, seconds: float) -> None:
        self._health.fail_after(seconds)
        self._alarm.tick_within(seconds)

    async def shake_hands(
        self, version: int, workspace: str, declared: protocol.Json | None = None
    ) -> None:
        """Raises `SidecarError`, and leaves it to the caller to end the connection."""
        limits, errors = self.table.limits, self.table.errors
        params = handshake.initialize_params(version, workspace, declared)
        call = await self._channel.call(protocol.INITIALIZE, params, limits.start_timeout)
        result = call.result or {}
        providers = call.failure or handshake.declared_providers(result, version, errors.plugin_id)
        if isinstance(providers, Failure):
            hint = handshake.version_hint(providers.reason, version)
            hint = " (Limits.start_timeout)" if call.expired else hint
            failure = Failure(providers.fault + hint, providers.reason)
            raise failed_call(errors, failure, self._output.quote())
        self.providers, agreed = providers, {}
        if extensions := read_extensions(result.get("seqlane")):
            agreed = {"seqlane": announce(limits.max_frame_bytes)}
            self._channel.calls.agree(extensions.max_frame_bytes)
            self._opens.agree(extensions)
            self._health.pings = False
        self._channel.notify(protocol.INITIALIZED, agreed)
        self._output.forget_noise()
        self._enter(Life.READY)
        if self._was_drained:
            self.refuse_opens()

    async def catalog(self) -> list[Descriptor]:
        self._check_not_gone()
        call = await self._channel.call(protocol.CATALOG, {}, CATALOG_TIMEOUT)
        providers = call.failure or handshake.listed_providers(call.result or {})
        if isinstance(providers, Failure):
            raise failed_call(self.table.errors, providers)
        return list(providers)

    async def open(self, call: Call) -> Stream:
        try:
            if call.stream_id is not None and self.life is Life.READY:
                self._check_loop(check_str("stream_id", call.stream_id))
                await self._opens.wait_until_free(self.table, call.stream_id)
            if self.life is not Life.READY or not self._is_on_own_loop():
                self._check_open(call.stream_id)
            delivery = self._opens.start(call)
        except StreamError as error:
            self._notice_disconnect()
            if error.reason == "disconnected":
                raise Unsent(error) from None
            raise
        try:
            # An end in the same read as a refusal makes the stream look accepted.
            if await delivery.accepted() and delivery.open_error is None:
                return Stream(delivery)
        except BaseException:
            delivery.cancel()
            raise
        if delivery.unsent_after is not None:
            raise Unsent(cast(StreamError, delivery.take_open_error()), delivery.unsent_after)
        raise delivery.take_open_error()

    async def ask(self, params: OpenParams) -> bool:
        """Open a stream that the caller has registered, as `Client.open` does."""
        if self.table.connected:
            self._check_open(params.stream_id)
        else:
            self._check_not_gone()
        return await self._opens.ask(params)

    async def drain(self, timeout: float | None) -> bool:
        """Refuse new opens and wait for the unfinished streams; return whether all finished."""
        if self.life is Life.GONE:
            return True
        self._was_drained = True
        self.refuse_opens()
        self.table.dispatch(self.table.core.lift_read_ahead())
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while self.table.core.active():
                    self._no_streams.clear()
                    await self._no_streams.wait()
        return not self.table.core.active()

    async def aclose(self) -> None:
        """Interrupt the streams, ask the peer to stop, and wait for the transport to end."""
        if self._enter(Life.CLOSING):
            self._transport.catch_up()
            self.table.disconnect(self.table.errors.about("was closed"))
            self._channel.calls.withdraw_all()
            timeout = self.table.limits.shutdown_timeout
            params = {"timeoutMillis": int(min(timeout * 1000, MAX_INT))}
            await self._channel.call(protocol.SHUTDOWN, params, timeout)
            self._transport.close()
        await self.gone.wait()

    def refuse_opens(self) -> None:
        self._enter(Life.DRAINING)

    def let_peer_leave(self) -> None:
        """The peer has said that it will finish its streams and turn new opens away."""
        self._opens.peer_is_leaving = True
        self.refuse_opens()
        self.table.dispatch(self.table.core.lift_read_ahead())

    def expect_loss(self) -> None:
        """The owner is about to end the transport itself, so the loss logs no warning."""
        self._enter(Life.CLOSING)

    def abandon(self) -> None:
        """End a connection whose loop will not run again, and whose transport is gone."""
        if self.life is not Life.GONE:
            self.cause = "belonged to an event loop that is closed"
            self._enter(Life.GONE)
            self.table.disconnect(self.table.errors.about(self.cause))
            self.gone.set()

    def fail(self, fault: str) -> None:
        """Give up on a peer that can no longer be talked to."""
        self._enter(Life.FAILED)
        self._transport.abort(fault)

    def received(self, data: bytes | None) -> None:
        if (received := self.table.core.receive(data, self._alarm.scheduler)) is None:
            self._health.silence.heard = True
            return
        messages, noise, notices = received
        if messages or notices or not noise:
            self._health.silence.heard = True
        if noise and self.life is Life.STARTING:
            self._output.add_noise(noise)
            messages += [each for line in noise for each in handshake.messages_behind_text(line)]
        # Answers first: a stream that finishes in this read may have been accepted in it too.
        if messages:
            if any(message[1] == LEAVING for message in messages):
                self.let_peer_leave()
            self._channel.receive(messages)
        self.table.dispatch(notices)
        if not self._has_warned and (hint := self.table.core.first_hint()):
            self._has_warned = True
            log.warning("sidecar %r sent a suspect frame: %s", self.table.errors.plugin_id, hint)
        self._notice_disconnect()

    def drained(self) -> None:
        self._channel.flush()

    def lost(self, cause: str) -> None:
        self.received(None)
        self._output.flush()
        plugin_id = self.table.errors.plugin_id
        # A failed start is raised to its caller, and a pool logs its own losses.
        is_reported = self.life in (Life.STARTING, Life.CLOSING) or self.on_change is not None
        log.log(logging.INFO if is_reported else logging.WARNING, "sidecar %r %s", plugin_id, cause)
        self.cause = cause
        self._enter(Life.GONE)
        self.table.disconnect(self.table.errors.about(cause))
        self._channel.calls.close(Failure(cause))
        self._alarm.timed.pop(self._channel, None)
        self._alarm.timed.pop(self._health, None)
        self._alarm.catch_up = self.table.listener = None
        self.gone.set()

    def _enter(self, stage: Life) -> bool:
        if not self.life.leads_to(stage):
            return False
        self.life = stage
        if self.on_change is not None:
            self.on_change(self)
        return True

    def _is_on_own_loop(self) -> bool:
        """A forked process may run its copy of the loop."""
        return self.loop is asyncio.get_running_loop() and self._pid == os.getpid()

    def _notice_disconnect(self) -> None:
        """The table disconnects by itself on an oversized frame, and its user may tell it to."""
        if (loss := self.table.core.loss()) and self.life.leads_to(Life.FAILED):
            self._channel.calls.close(Failure(loss))
            self.fail("was disconnected")

    def _check_not_gone(self) -> None:
        if self.life is Life.GONE:
            raise failed_call(self.table.errors, Failure(self.cause))

    def _check_open(self, stream_id: str | None) -> None:
        self._check_loop(stream_id)
        if self.life is Life.READY:
            return
        if loss := self.table.core.loss():
            raise self.table.errors.stream(StreamInterruptedError, "disconnected", loss, stream_id)
        raise self.table.errors.disconnected(f"the sidecar {self.life.value}", stream_id)

    def _check_loop(self, stream_id: str | None) -> None:
        if not self._is_on_own_loop() and self.table.connected:
            raise self.table.errors.disconnected(why_not_this_loop(self.loop), stream_id)
