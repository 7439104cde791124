"""A `Target` for a user's `Client`."""

import asyncio
import functools
from collections.abc import Callable

from .._core import StreamSnapshot, layout_needs
from .._errors import SeqlaneError, StreamInterruptedError
from .._router.call import Call, Unsent
from .._router.router import table_of
from .._router.table import StreamListener
from .._router.waits import Deadline
from .._stream import Stream
from .._values import Failure, OpenParams
from .client import Client
from .layouts import refuse_needs
from .target import not_running, refuse_options

# Once its stream has failed, a client gets this long to hand over an answer that it already has,
# or to fail with a more exact error.
_GRACE = 0.1
_DECLINED = Failure("declined", "the provider declined the request")


class _OpenListener(StreamListener):
    """A listener that also tells the open, while that waits."""

    on_finish: Callable[[], None] | None = None

    def finished(self, snapshot: StreamSnapshot) -> None:
        if self.on_finish is not None:
            self.on_finish()
        super().finished(snapshot)


class ClientTarget:
    """Registers a stream on a client's router, and has the client ask for the reply."""

    is_closed = False

    def __init__(self, client: Client) -> None:
        self._client = client
        self._table = table_of(client.router)
        # A client's router need not have been given the plugin's id.
        self._errors = self._table.errors.for_plugin(client.plugin_id)

    async def open(self, call: Call) -> Stream:
        table = self._table
        if loss := table.loss:
            raise Unsent(table.refusal("disconnected", loss, call.stream_id))
        if not self._client.alive:
            raise not_running(self._errors, call)
        if not getattr(self._client, "accepts_options", False):
            refuse_options(call.request, table.errors)
        if needs := layout_needs(call.request):
            refuse_needs(needs, call.ref, self._client.providers, table.errors)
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
            # Its traceback holds this frame: a cycle, with the request.
            listener.open_error = None
            raise

    async def _ask(self, call: Call, stream: Stream, listener: _OpenListener) -> None:
        """Accept the stream or give it an open error, in bounded time whatever the client does."""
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
            # It holds the task, whose exception will hold this frame.
            del timeout, expire

    def _translate(self, error: Exception, snapshot: StreamSnapshot) -> Exception:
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
