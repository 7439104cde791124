"""The `Client` that a user can write for their own transport, and how a stream opens on one."""

import asyncio
import functools
from collections.abc import Callable, Sequence
from typing import Protocol, runtime_checkable

from .._core import StreamSnapshot
from .._errors import SeqlaneError, StreamInterruptedError
from .._router.call import Call, Unsent
from .._router.router import Router
from .._router.table import StreamListener
from .._router.waits import Deadline
from .._stream import Stream
from .._values import Descriptor, Failure, OpenParams
from .target import check_supported, not_running

# Once its stream has failed, a client gets this many seconds to hand over an answer that it already
# has, or to fail with a more exact error.
_GRACE = 0.1
_DECLINED = Failure("declined", "the provider declined the request")


@runtime_checkable
class Client(Protocol):
    """A connection to one plugin. `Sidecar` is one, and a host can write its own.

    A failed RPC raises `SidecarError`. The client sends cancels from its router's `on_cancel`. A
    client that passes on `Request.options` says so with a true attribute `accepts_options`.
    """

    @property
    def plugin_id(self) -> str: ...

    @property
    def providers(self) -> Sequence[Descriptor]:
        """The providers known without asking, each with a ref under `plugin/<plugin_id>/`."""

    @property
    def router(self) -> Router:
        """The router that this connection feeds."""

    @property
    def alive(self) -> bool: ...

    async def catalog(self) -> Sequence[Descriptor]:
        """Ask the plugin for its providers."""

    async def open(self, params: OpenParams) -> bool:
        """Ask for a reply on a stream that is already registered; return whether it accepted."""


class _OpenListener(StreamListener):
    """A listener that also tells a waiting open when its stream finishes."""

    on_finish: Callable[[], None] | None = None

    def finished(self, snapshot: StreamSnapshot) -> None:
        if self.on_finish is not None:
            self.on_finish()
        super().finished(snapshot)


class ClientTarget:
    """A `Target` that registers a stream on a client's router, and has the client open it."""

    is_closed = False

    def __init__(self, client: Client) -> None:
        self._client = client
        self._table = client.router.table
        # A client's router need not have been given the plugin's id.
        self._errors = self._table.errors.for_plugin(client.plugin_id)

    async def open(self, call: Call) -> Stream:
        table = self._table
        if loss := table.loss:
            raise Unsent(table.refusal("disconnected", loss, call.stream_id))
        if not self._client.alive:
            raise not_running(self._errors, call)
        takes_options = getattr(self._client, "accepts_options", False)
        check_supported(call, takes_options, self._client.providers, table.errors)

        listener = _OpenListener(table, call)
        stream = table.register(call.stream_id, call, listener)
        try:
            await self._ask(call, stream, listener)
            if listener.open_error is None:
                return stream
            if not isinstance(listener.open_error, StreamInterruptedError):
                table.fail(stream)
            # Raised out here so that no unredacted error is left behind as its context.
            raise listener.open_error
        except BaseException:
            stream.cancel()
            # The error's traceback holds this frame, so keeping the error would make a reference
            # cycle that holds the request.
            listener.open_error = None
            raise

    async def _ask(self, call: Call, stream: Stream, listener: _OpenListener) -> None:
        """Have the client open the stream, and then accept it or set `listener.open_error`.

        This takes a bounded time whatever the client does.
        """
        table = self._table
        params = OpenParams(
            stream_id=table.snapshot(stream).wire_id,
            provider_ref=call.ref,
            model=call.model,
            effort=call.effort,
            request=call.request,
        )
        timeout = asyncio.timeout(None)
        deadlines: list[Deadline] = []
        expire = functools.partial(timeout.reschedule, 0)
        listener.on_finish = functools.partial(_start_grace, deadlines, expire)
        try:
            async with timeout:
                accepted = await self._client.open(params)
        except Exception as error:
            snapshot = table.snapshot(stream)
            if not (timeout.expired() and snapshot.open_state == "accepted"):
                listener.open_error = self._translate(error, snapshot)
        else:
            snapshot = table.snapshot(stream)
            if not accepted:
                listener.open_error = self._errors.stream_error(_DECLINED, stream.id)
            elif snapshot.failure and snapshot.failure.reason == "open_timeout":
                listener.open_error = table.error_for(snapshot)
            else:
                table.accept(stream)
        finally:
            listener.on_finish = None
            for deadline in deadlines:
                deadline.cancel()
            # The timeout holds the task, whose exception will hold this frame.
            del timeout, expire

    def _translate(self, error: Exception, snapshot: StreamSnapshot) -> Exception:
        """The error that the open raises when the client has raised `error`."""
        is_ours = isinstance(error, SeqlaneError)
        if not (is_ours and getattr(error, "reason", None)):
            # The client's error is then only a symptom of what the stream knows already.
            if loss := self._table.loss:
                return self._errors.stream_error(Failure("disconnected", loss), snapshot.id)
            if snapshot.outcome and snapshot.open_state != "accepted":
                return self._table.error_for(snapshot)
        if isinstance(error, SeqlaneError):
            return self._errors.raised_by_client(error, snapshot.id)
        return error


def _start_grace(deadlines: list[Deadline], expire: Callable[[], None]) -> None:
    deadlines.append(Deadline(_GRACE, expire))
