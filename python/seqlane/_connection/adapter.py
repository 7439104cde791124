"""A `Target` for a user's `Client`."""

import asyncio
import functools
from collections.abc import Callable

from .._core import Report, layout_needs
from .._streams.call import Call, Unsent
from .._streams.router import table_of
from .._streams.stream import Stream
from .._streams.table import Watcher
from .._streams.waits import Deadline
from .._values import OpenParams
from .._values.errors import SeqlaneError, StreamInterruptedError
from .client import Client
from .layouts import refuse_needs
from .target import not_running, refuse_options

# Once its stream has failed, a client gets this long to hand over an answer that it already has,
# or to fail with a more exact error.
_GRACE = 0.1


class _OpenWatcher(Watcher):
    """A watcher that also tells the open, while that waits."""

    on_finish: Callable[[], None] | None = None

    def finished(self, report: Report) -> None:
        if self.on_finish is not None:
            self.on_finish()
        super().finished(report)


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
        watcher = _OpenWatcher(table, call)
        stream = table.register(call.stream_id, call, watcher)
        try:
            await self._ask(call, stream, watcher)
            if watcher.open_error is None:
                return stream
            if not isinstance(watcher.open_error, StreamInterruptedError):
                table.fail(stream)
            # Raised out here so that no unredacted error is left behind as its context.
            raise watcher.open_error
        except BaseException:
            stream.cancel()
            # Its traceback holds this frame: a cycle, with the request.
            watcher.open_error = None
            raise

    async def _ask(self, call: Call, stream: Stream, watcher: _OpenWatcher) -> None:
        """Accept the stream or give it an open error, in bounded time whatever the client does."""
        table = self._table
        params = OpenParams(
            stream_id=table.report(stream).wire_id,
            provider_ref=call.ref,
            model=call.model,
            effort=call.effort,
            request=call.request,
        )
        timeout = asyncio.timeout(None)
        deadlines: list[Deadline] = []
        expire = functools.partial(timeout.reschedule, 0)
        watcher.on_finish = functools.partial(_start_grace, deadlines, expire)
        try:
            async with timeout:
                accepted = await self._client.open(params)
        except Exception as error:
            report = table.report(stream)
            if not (timeout.expired() and report.open_state == "accepted"):
                watcher.open_error = self._translate(error, report)
        else:
            report = table.report(stream)
            if not accepted:
                watcher.open_error = self._errors.declined(stream.id)
            elif report.interruption and report.interruption[0] == "open_timeout":
                watcher.open_error = table.error_for(report)
            else:
                table.accept(stream)
        finally:
            watcher.on_finish = None
            for deadline in deadlines:
                deadline.cancel()
            # It holds the task, whose exception will hold this frame.
            del timeout, expire

    def _translate(self, error: Exception, report: Report) -> Exception:
        is_ours = isinstance(error, SeqlaneError)
        if not (is_ours and getattr(error, "reason", None)):
            # The client's error is then only a symptom of what the stream knows already.
            if loss := self._table.loss:
                return self._errors.stream(StreamInterruptedError, "disconnected", loss, report.id)
            if report.outcome and report.open_state != "accepted":
                return self._table.error_for(report)
        if isinstance(error, SeqlaneError):
            return self._errors.raised_by_client(report.id, error)
        return error


def _start_grace(deadlines: list[Deadline], expire: Callable[[], None]) -> None:
    deadlines.append(Deadline(_GRACE, expire))
