"""A `Target` for a user's `Client`."""

import asyncio
import functools

from .._redaction import Errors
from .._streams.alarm import Deadline
from .._streams.delivery import Delivery
from .._streams.router import table_of
from .._streams.stream import Stream
from .._values import OpenParams
from .._values.checks import check_str
from .._values.errors import SeqlaneError, StreamInterruptedError
from .client import Client
from .client_ids import ClientIds, free_id, hold_id
from .refusals import declined, raised_by_client, reason_of
from .target import Call, Unsent, label, not_running, refuse_options, why_not_this_loop

# Once its stream has failed, a client gets this long to hand over an answer that it already has,
# or to fail with a more exact error.
_GRACE = 0.1


class ClientTarget:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._table = table_of(client.router)

    async def open(self, call: Call) -> Stream:
        table = self._table
        listener = table.listener = table.listener or ClientIds()
        own_loop = listener.loop
        if call.stream_id is not None and own_loop in (None, asyncio.get_running_loop()):
            await listener.wait_until_free(table, check_str("stream_id", call.stream_id))
        if loss := table.core.loss():
            error = table.errors.stream(
                StreamInterruptedError, "disconnected", loss, call.stream_id
            )
            raise Unsent(error)
        if not self._client.alive:
            if own_loop and own_loop.is_closed():
                raise Unsent(table.errors.disconnected(why_not_this_loop(own_loop), call.stream_id))
            raise not_running(self._errors(), call)
        if not getattr(self._client, "accepts_options", False):
            refuse_options(call.request, table.errors)
        delivery = table.register(
            call.stream_id, table.alarm(), table.limits.open_timeout, call.first_chunk_timeout
        )
        label(delivery, call)
        delivery.on_start = call.on_start
        hold_id(table, delivery.id)
        try:
            await self._ask(call, delivery)
        except BaseException:
            delivery.cancel()
            raise
        # Raised out here so that no unredacted error is left behind as its context.
        if delivery.open_error is not None:
            raise delivery.take_open_error()
        return Stream(delivery)

    async def _ask(self, call: Call, delivery: Delivery) -> None:
        """Accept the stream or give it an open error, in bounded time whatever the client does."""
        params = OpenParams(
            stream_id=delivery.id,
            provider_ref=call.ref,
            model=call.model,
            effort=call.effort,
            request=call.request,
        )
        timeout, deadline = asyncio.timeout(None), None

        def stop_waiting_soon(timeout: asyncio.Timeout) -> None:
            nonlocal deadline
            # A client may route a whole reply from inside its `open`, and then take its time.
            seconds = self._table.limits.open_timeout if delivery.reader.is_accepted() else _GRACE
            deadline = Deadline(delivery.alarm, seconds, lambda: timeout.reschedule(0))

        delivery.on_finish = functools.partial(stop_waiting_soon, timeout)
        try:
            async with timeout:
                accepted = await self._client.open(params)
        except Exception as error:
            # An error with no reason may be the client's own timeout, after the open was sent.
            if reason_of(error) is not None:
                free_id(self._table, delivery.id)
            if not (timeout.expired() and delivery.reader.is_accepted()):
                delivery.cancel(self._translate(error, delivery))
        else:
            if not accepted:
                free_id(self._table, delivery.id)
                delivery.cancel(declined(self._errors(), delivery.id))
            elif delivery.reason() == "open_timeout":
                delivery.open_error = delivery.open_error or delivery.error()
            else:
                delivery.reader.accept()
        finally:
            delivery.on_finish = None
            if deadline is not None:
                deadline.cancel()
            # These hold the task, whose exception will hold this frame: a cycle, with the request.
            del timeout, deadline

    def _errors(self) -> Errors:
        """A client's router need not have been given the plugin's id."""
        return self._table.errors.for_plugin(self._client.plugin_id)

    def _translate(self, error: Exception, delivery: Delivery) -> Exception:
        errors = self._errors()
        if reason_of(error) is None:
            # The client's error is then only a symptom of what the stream knows already.
            if loss := self._table.core.loss():
                return errors.stream(StreamInterruptedError, "disconnected", loss, delivery.id)
            if delivery.finished and not delivery.reader.is_accepted():
                return delivery.open_error or delivery.error() or error
        if isinstance(error, SeqlaneError):
            return raised_by_client(errors, delivery.id, error)
        return error
