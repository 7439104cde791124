"""The host's side of the protocol, over any transport.

The Rust core makes the frames, and tracks the calls in flight and the connection's stage. This
module turns what the core reports into errors and log records. It runs on callbacks and has no
task, so if `shake_hands` or `aclose` is cancelled, the caller must end the transport.
"""

import asyncio
import functools
import itertools
import logging
import os
from collections.abc import Awaitable, Callable
from contextvars import copy_context
from typing import TypeVarTuple

from .._core import Affinity, NativeConnection, StreamSnapshot, dumps, loads
from .._errors import StreamError
from .._log import log
from .._router.call import Call, Unsent
from .._router.callbacks import call_back
from .._router.table import StreamTable
from .._router.waits import Signal, resolve
from .._stream import Stream
from .._transport import Transport
from .._values import Descriptor, Failure, OpenParams
from . import handshake
from .handshake import Json
from .output import Output
from .target import check_supported

CATALOG_TIMEOUT = 10.0

_Arguments = TypeVarTuple("_Arguments")

_STAGES_UP = ("ready", "draining", "leaving")
_WHY_NO_OPEN = {"leaving": "is shutting down", "closing": "was closed", "failed": "has failed"}


class Connection(NativeConnection):
    """A connection to one sidecar or worker. It is a `Target`, and its transport's `Receiver`."""

    def __init__(
        self,
        table: StreamTable,
        transport: Transport,
        output: Output | None = None,
        on_frame: Callable[[str], object] | None = None,
        /,
    ) -> None:
        self.errors = table.errors
        self.affinity = Affinity()
        self.loop = self.affinity.loop
        self.providers: tuple[Descriptor, ...] = ()
        self.takes_options = False
        # Why the connection ended; empty until then. Safe to log, as it does not quote the peer.
        self.cause = ""
        # Whether its owner ended it.
        self.is_closed = False
        # Both of these fire at each new stage. The signal also fires when a drain is done.
        self.changed = Signal()
        self.on_change: Callable[[Connection], None] | None = None
        self._output = output or Output(table.errors.redactor)
        self._request_keys = itertools.count(1)
        self._requests: dict[int, asyncio.Future[Json | Failure]] = {}
        self._on_frame = on_frame and functools.partial(call_back, copy_context(), on_frame)
        # Whether `drain` was called, which may happen before the handshake is over.
        self._was_drained = False
        self._attach()
        transport.start(self)

    @property
    def alive(self) -> bool:
        return self.stage in _STAGES_UP and not self.loop.is_closed()

    async def shake_hands(self, version: int, workspace: str, declared: Json | None = None) -> None:
        """Agree on the version, providers and extensions. If it raises, the caller must close."""
        hello = (version, "session-" + os.urandom(8).hex(), workspace, dumps(declared or {}))
        result = await self._call(self._greet, self.table.limits.start_timeout, *hello)
        providers = handshake.declared_providers(result, self.errors.plugin_id)
        if isinstance(providers, Failure):
            failure = handshake.with_hint(providers, version)
            raise self.errors.failed_call(failure, self._output.quote())
        self.providers = providers
        self._output.forget_noise()
        self._finish_handshake()
        self.takes_options = self._peer_takes_options
        if self._was_drained:
            self.refuse_opens()

    async def catalog(self) -> list[Descriptor]:
        result = await self._call(self._request_catalog, CATALOG_TIMEOUT)
        providers = handshake.listed_providers(result)
        if isinstance(providers, Failure):
            raise self.errors.failed_call(providers)
        return list(providers)

    def open(self, call: Call) -> Awaitable[Stream]:
        self._admit(call)
        return self._open(call, self.table.listener(call))

    async def open_registered(self, params: OpenParams) -> bool:
        """Open a stream that the caller has registered, as `Client.open` does."""
        errors, stream_id = self.errors, params.stream_id
        if params.seq_base != 1:
            raise ValueError("seq_base must be 1, as a router counts every stream from there")
        if self.cause:
            raise errors.failed_call(Failure("", self.cause))
        call = Call(params.request, {}, None, stream_id, params.provider_ref)
        call.model, call.effort = params.model, params.effort
        try:
            self._admit(call)
        except Unsent as unsent:
            raise unsent.error or unsent from None

        answer: asyncio.Future[StreamSnapshot] = self.loop.create_future()
        # Without a registered stream, nothing could cancel the reply. It may have timed out.
        if not self._open_registered(stream_id, call, functools.partial(resolve, answer)):
            message = f"the router has no stream {stream_id!r} that waits for its open"
            raise errors.sidecar_error(message)
        snapshot = await answer
        if snapshot.open_state in ("accepted", "declined"):
            return snapshot.open_state == "accepted"
        if snapshot.open_state == "refused" and snapshot.failure:
            raise errors.failed_call(snapshot.failure)
        if self.cause:
            raise errors.failed_call(Failure("", self.cause))
        raise self.table.error_for(snapshot)

    async def drain(self, timeout: float | None) -> bool:
        """Refuse new opens and wait for the unfinished streams; return whether all finished."""
        self._was_drained = True
        self.refuse_opens()
        self.table.lift_read_ahead()
        return await self.changed.until(lambda: not self.table.active, timeout)

    async def aclose(self) -> None:
        """Interrupt the streams, ask the peer to stop, and wait for the transport to end."""
        self.is_closed = True
        if self.expect_loss():
            self._flush()
            self.transport.catch_up()
            self._close(self._about("was closed"))
            await self._call(self._request_shutdown, self.table.limits.shutdown_timeout)
            self.transport.close()
        await self.wait_gone()

    async def wait_gone(self) -> None:
        await self.changed.until(lambda: self.cause)

    def abandon(self) -> None:
        """End a connection whose loop will not run again, and whose transport is gone."""
        self.is_closed = True
        if not self.cause:
            self.cause = "belonged to an event loop that is closed"
            self._lose(self.cause, self._about(self.cause))

    def lost(self, cause: str) -> None:
        """Handle the transport's end, for whatever `cause`: log it, and fail what is unfinished."""
        self._output.flush()
        self._finish_trace()
        # A failed start is raised to its caller, and a pool logs its own losses.
        is_reported = self.stage in ("starting", "closing") or self.on_change is not None
        level = logging.INFO if is_reported else logging.WARNING
        log.log(level, "sidecar %r %s", self.errors.plugin_id, cause)
        self.cause = cause
        self._lose(cause, self._about(cause))

    async def _call(
        self, request: Callable[[int, *_Arguments], None], *arguments: *_Arguments
    ) -> Json | Failure:
        """Make a request, and give its result. If this is cancelled, the request is withdrawn."""
        if self.cause:
            return Failure("", self.cause)
        key = next(self._request_keys)
        self._requests[key] = self.loop.create_future()
        try:
            request(key, *arguments)
            return await self._requests[key]
        finally:
            del self._requests[key]
            self._withdraw(key)

    def _admit(self, call: Call) -> None:
        """Raise unless `call` may be sent. Every open passes here."""
        if not (self.available and self.affinity.is_current):
            raise Unsent(self._why_no_open(call.stream_id), call.spent)
        check_supported(call, self.takes_options, self.providers, self.errors)

    def _about(self, fault: str) -> str:
        return self.errors.redactor.line(self.errors.about(fault))

    def _why_no_open(self, stream_id: str | None) -> StreamError:
        if loss := self.table.loss:
            return self.table.refusal("disconnected", loss, stream_id)
        if not self.affinity.is_current:
            return self.errors.disconnected(self.affinity.refusal("sidecar"), stream_id)
        why = _WHY_NO_OPEN.get(self.stage, f"is {self.stage}")
        return self.errors.disconnected(f"the sidecar {why}", stream_id)

    # The rest is `ConnectionEvents`, which the core calls.

    def call_answered(self, key: int, result: bytes) -> None:
        resolve(self._requests[key], loads(result))

    def call_failed(self, key: int, failure: Failure) -> None:
        if not self.loop.is_closed():
            resolve(self._requests[key], failure)

    def stage_changed(self) -> None:
        self.changed.fire()
        if self.on_change is not None:
            self.on_change(self)

    def streams_finished(self) -> None:
        self.changed.fire()

    def noise_received(self, line: bytes) -> None:
        self._output.add_noise(line)

    def typo_found(self, hint: str) -> None:
        log.warning("sidecar %r sent a suspect frame: %s", self.errors.plugin_id, hint)

    def traced(self, direction: str, line: str) -> None:
        if self._on_frame:
            self._on_frame(f"{direction} {self.errors.redactor.line(line)}")
