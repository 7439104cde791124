"""Opening a stream on whichever client serves a ref now."""

import asyncio
from collections.abc import Callable, Coroutine, Generator
from typing import Any

from .._streams.delivery import Delivery
from .._streams.stream import Stream
from .._streams.timers import Deadline
from .._values.checks import check_type
from .._values.errors import (
    ProviderFailedError,
    SeqlaneError,
    SidecarError,
    StreamError,
    StreamInterruptedError,
    stream_error,
)
from .._values.messages import Descriptor, OpenParams, Request
from .client import Client

# Before an open is given up, its client gets this long to hand over an answer that it already
# has, or to fail with a more exact error.
_GRACE = 0.1


class Provider:
    """One model of one plugin, from `Resolver.resolve`."""

    def __init__(
        self,
        plugin_id: str,
        descriptor: Descriptor,
        effort: str,
        find_client: Callable[[str], Client | None],
    ) -> None:
        self._plugin_id = plugin_id
        self._descriptor = descriptor
        self._effort = effort
        self._find_client = find_client

    @property
    def ref(self) -> str:
        return self._descriptor.ref

    @property
    def descriptor(self) -> Descriptor:
        return self._descriptor

    @property
    def requires_tool_call_reasoning(self) -> bool:
        return self._descriptor.tool_call_reasoning

    @property
    def requires_reasoning_round_trip(self) -> bool:
        return self._descriptor.reasoning_round_trip

    @property
    def warn_on_missing_tool_call_reasoning(self) -> bool:
        return self._descriptor.warn_on_missing_tool_call_reasoning

    @property
    def warning_identity(self) -> str:
        """A key for giving that warning once for each plugin, ref and effort."""
        return f"{self._plugin_id}|{self.ref}|{self._effort}"

    def stream(self, request: Request, *, stream_id: str | None = None) -> "Opening":
        """Open a stream: use the result in `async with`, or await it.

        Cancelling the open cancels the stream.
        """
        check_type("request", request, Request)
        return Opening(self._open(request, stream_id))

    def __repr__(self) -> str:
        return f"<Provider {self.ref}>"

    async def _open(self, request: Request, stream_id: str | None) -> Stream:
        client = self._find_client(self._plugin_id)
        # A disconnected router refuses by itself, and can say what happened.
        if client is None or (not client.alive and client.router.connected):
            detail = "disconnected: the plugin is not running in this process"
            raise stream_error(
                StreamInterruptedError, "disconnected", detail, self._plugin_id, stream_id
            )
        delivery = client.router._register(stream_id)
        try:
            params = OpenParams(
                stream_id=delivery.id,
                provider_ref=self.ref,
                model=self._descriptor.model,
                effort=self._effort,
                request=request,
            )
            error = await _Attempt(client, delivery).run(params)
        except BaseException:
            delivery.cancel()
            raise
        # Raised out here so that no unredacted error is left behind as its context.
        if error is not None:
            delivery.cancel(error)
            raise error
        delivery.reader.start_idle()
        return Stream(delivery)


class _Attempt:
    """One open, bounded in time whatever its client does."""

    def __init__(self, client: Client, delivery: Delivery) -> None:
        self._client = client
        self._delivery = delivery
        self._router = delivery.router
        self._timeout = asyncio.timeout(None)

    async def run(self, params: OpenParams) -> Exception | None:
        """Return the error for the caller, or `None` if the open was accepted."""
        deadline = Deadline(self._router.limits.open_timeout, self._give_up)
        self._delivery.on_finish = self._give_up_if_disconnected
        try:
            async with self._timeout:
                accepted = await self._client.open(params)
        except Exception as error:
            return self._translate(error)
        finally:
            deadline.cancel()
            self._delivery.on_finish = None
        if accepted:
            return None
        return self._error(ProviderFailedError, "declined", "the provider declined the request")

    def _give_up_if_disconnected(self) -> None:
        if not self._router.connected:
            self._give_up()

    def _give_up(self) -> None:
        if self._timeout.when() is None:
            self._timeout.reschedule(self._delivery.loop.time() + _GRACE)

    def _translate(self, error: Exception) -> Exception:
        reason = error.reason if isinstance(error, SidecarError | StreamError) else None
        if reason is None and (loss := self._router._core.loss()):
            return self._error(StreamInterruptedError, "disconnected", loss)
        if self._timeout.expired():
            detail = f"no answer within Limits.open_timeout={self._router.limits.open_timeout} s"
            return self._error(StreamInterruptedError, "open_timeout", detail)
        if not isinstance(error, SeqlaneError):
            return error
        # A host's own client may have quoted a secret, in the message or in a cause.
        message = self._router._redactor.line(str(error))
        if reason == "provider_interrupted":
            return self._error(StreamInterruptedError, "provider", message)
        if reason == "provider_failed":
            return self._error(ProviderFailedError, "provider", message)
        error.args = (message,)
        error.__cause__ = error.__context__ = None
        return error

    def _error(self, kind: type[StreamError], reason: str, detail: str) -> StreamError:
        return stream_error(kind, reason, detail, self._client.plugin_id, self._delivery.id)


class Opening(Coroutine[Any, Any, Stream]):
    """An open that has not run yet: a context manager and, for `create_task`, a coroutine."""

    __slots__ = ("_open", "_stream")

    def __init__(self, open: Coroutine[Any, Any, Stream]) -> None:
        self._open = open

    def send(self, value: Any) -> Any:
        return self._open.send(value)

    def throw(self, *exception: Any) -> Any:
        return self._open.throw(*exception)

    def close(self) -> None:
        self._open.close()

    def __await__(self) -> Generator[Any, Any, Stream]:
        return self._open.__await__()

    async def __aenter__(self) -> Stream:
        self._stream = await self._open
        return self._stream

    async def __aexit__(self, *exc_info: object) -> None:
        self._stream.cancel()
