"""The sidecar's half of one connection, over any transport."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Any

from .._core import MAX_INT, RequestReader, refusal
from .._errors import SidecarError
from .._transport import Transport
from .._values import OpenParams
from .._wire import protocol
from .._wire.extensions import CREDIT, LEAVING
from .._wire.protocol import Json
from ._failure import errors_of
from ._handshake import Handshake
from ._outflow import Outflow
from ._replies import Replies
from ._service import Service

# How long cancelled generators get to run their `finally` blocks.
_CLEANUP_SECONDS = 1.0
# How long the last frames get to be written. A host sends SIGTERM 750 ms after it closes stdin.
_FLUSH_SECONDS = 0.5
_STOPPING = "the sidecar is shutting down"
# Every open gets this answer, so it is rendered once, with a place for the id.
_ACCEPTED = protocol.answer(b"%b", {"accepted": True})

_Request = tuple[bytes | None, str | None, Any]


class Session:
    """Answers one host. Make it, await `run`, and then always await `aclose`.

    Requests wait until `run` begins, and a `shutdown` is answered only by `aclose`, so that a
    lifespan fits around `run`. `on_lost` is called when the transport reports its loss, and
    `pipe` is the descriptor that it writes to, if it has one.
    """

    def __init__(
        self,
        service: Service,
        transport: Transport,
        on_lost: Callable[[], object] = lambda: None,
        pipe: int | None = None,
    ) -> None:
        self._service = service
        self._transport = transport
        self._on_lost = on_lost
        self._reader = RequestReader(service.limits.max_frame_bytes)
        self._outflow = Outflow(transport, pipe)
        self._handshake = Handshake(service)
        self._early_requests: list[_Request] | None = []
        self._shutdown_ids: list[bytes] = []
        self._takes_opens = True
        self._draining: asyncio.Task[None] | None = None
        self._over = asyncio.Event()
        transport.start(self)

    async def run(self) -> None:
        """Serve until the host leaves or a drain is done, and then close the generators."""
        # These are made only now, to see the environment and context that a lifespan has set up.
        self._errors = errors_of(self._service.plugin_id)
        self._replies = Replies(self._outflow, self._errors, self._service.limits)
        early, self._early_requests = self._early_requests or [], None
        try:
            self._handle(early)
            await self._over.wait()
        finally:
            self.stop()
            self._replies.cancel_all(_STOPPING)
            await _within(_CLEANUP_SECONDS, self._replies.wait_closed())

    def drain(self) -> None:
        """Take no more opens, and let `run` return within `Limits.shutdown_timeout`."""
        if self._early_requests is not None:
            self.stop()
        elif self._takes_opens:
            self._takes_opens = False
            if self._handshake.is_offered:
                self._outflow.answer(protocol.notification(LEAVING, {}))
                self._outflow.flush()
            self._draining = asyncio.create_task(self._finish_streams())

    def stop(self) -> None:
        """Let `run` cancel the streams and return."""
        self._takes_opens = False
        self._over.set()
        if self._draining is not None:
            self._draining.cancel()

    async def aclose(self) -> None:
        """Answer the host's `shutdown`, write what is left, and close the transport."""
        for call_id in self._shutdown_ids:
            self._answer(call_id, {"accepted": True})
        self._shutdown_ids.clear()
        try:
            await _within(_FLUSH_SECONDS, self._outflow.wait_empty())
        finally:
            self._outflow.close()

    def received(self, data: bytes) -> None:
        try:
            requests = self._reader.feed(data)
        except ValueError as damage:
            return self._transport.abort(f"sent {damage}")
        self._handle(requests)

    def drained(self) -> None:
        self._outflow.drained()

    def lost(self, cause: str) -> None:
        self._handle(self._reader.finish())
        self.stop()
        self._on_lost()

    async def _finish_streams(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._service.limits.shutdown_timeout):
                await self._replies.wait_closed()
                await self._outflow.wait_empty()
        self._over.set()

    def _handle(self, requests: list[_Request]) -> None:
        if self._early_requests is not None:
            self._early_requests += requests
            return
        for call_id, method, params in requests:
            if call_id is None:
                self._notified(method, params)
                continue
            try:
                self._called(call_id, method, params)
            except SidecarError as error:
                reason, message = error.reason or "internal", self._errors.redactor.line(str(error))
                self._outflow.answer(refusal(call_id, reason, message))
        # Write after the new generators' first steps, so that a short reply shares that write.
        if requests:
            self._outflow.write_after_turn()

    def _notified(self, method: str | None, params: object) -> None:
        if method == CREDIT:
            self._grant(params)
        elif method == protocol.INITIALIZED and self._handshake.finish(params):
            self._outflow.adapt_to(self._handshake.host)

    def _called(self, call_id: bytes, method: str | None, params: Any) -> None:
        if method == protocol.OPEN and type(params) is tuple and self._handshake.complete:
            return self._open(call_id, *params)
        if isinstance(params, OverflowError):
            raise SidecarError(str(params), reason="frame_too_large")
        if method is None:
            raise SidecarError("not JSON-RPC 2.0", reason="protocol_error")
        if not self._handshake.complete and method not in (protocol.INITIALIZE, protocol.SHUTDOWN):
            raise SidecarError("the handshake is not complete", reason="protocol_error")
        match method, params:
            case protocol.OPEN, invalid:
                raise SidecarError(str(invalid), reason="invalid_params")
            case protocol.CANCEL, dict():
                self._cancel(call_id, params.get("streamId"))
            case protocol.CATALOG, dict():
                self._answer(call_id, self._handshake.catalog())
            case protocol.INITIALIZE, dict():
                self._answer(call_id, self._handshake.answer(params))
                # The host may send a binary frame right behind its `initialized`, in the same read.
                if self._handshake.is_offered:
                    self._reader.accept_binary_frames()
            case protocol.SHUTDOWN, dict():
                self._shutdown_ids.append(call_id)
                self.stop()
            case protocol.CANCEL | protocol.CATALOG | protocol.INITIALIZE | protocol.SHUTDOWN, _:
                raise SidecarError("params must be an object", reason="invalid_params")
            case _:
                raise SidecarError("this sidecar does not offer that", reason="unknown_method")

    def _open(
        self, call_id: bytes, call: OpenParams, credit: int | None, number: int | None
    ) -> None:
        """Accept an open before its provider's first step, so that a cancel always finds it."""
        provider = self._service.providers.get(call.provider_ref)
        if not self._takes_opens:
            raise SidecarError(_STOPPING, reason="provider_interrupted")
        if call.stream_id in self._replies.by_id:
            raise SidecarError("that stream is already open", reason="protocol_error")
        if provider is None:
            raise SidecarError(f"unknown provider {call.provider_ref!r}", reason="provider_failed")
        if len(self._replies.by_id) >= (limit := self._service.limits.max_streams):
            message = f"the sidecar is at its Limits.max_streams={limit}"
            raise SidecarError(message, reason="provider_interrupted")
        self._outflow.answer(_ACCEPTED % call_id)
        self._replies.start(provider, call, credit, number)

    def _cancel(self, call_id: bytes, stream_id: object) -> None:
        sender = self._replies.live(stream_id)
        self._answer(call_id, {"cancelled": sender is not None})
        if sender is not None:
            self._replies.cancel(sender)

    def _grant(self, params: object) -> None:
        match params:
            case {"streamId": stream_id, "limit": int(limit)} if limit > 0 and limit is not True:
                if (sender := self._replies.live(stream_id)) is not None:
                    self._replies.grant(sender, min(limit, MAX_INT))

    def _answer(self, call_id: bytes, result: Json) -> None:
        self._outflow.answer(protocol.answer(call_id, result))


async def _within(seconds: float, awaitable: Awaitable[None]) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await awaitable
