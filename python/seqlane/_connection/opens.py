"""The opens of one connection's streams, and what is sent for them afterwards: credit, cancels."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from .._core import SENDER_DONE, SENDER_RUNNING, SENDER_UNKNOWN, open_frame
from .._streams.alarm import Alarm, Deadline
from .._streams.delivery import Delivery
from .._streams.table import StreamTable
from .._transport import Transport
from .._values import OpenParams, Request
from .._values.errors import StreamError, StreamInterruptedError
from .._wire import protocol
from .._wire.call import SETTLED, Call
from .._wire.cancels import Cancels
from .._wire.extensions import CREDIT, Extensions
from . import target
from .channel import Channel
from .refusals import declined, failed_call, failed_open
from .stream_ids import IdWaiters, id_not_free
from .target import label, refuse_options


@dataclass(slots=True, eq=False)
class _Open(Call):
    """`attempt` and `delivery` are kept only until the open is answered or given up."""

    attempt: target.Call | None = None
    delivery: Delivery | None = None
    # How many calls had been turned away as busy when this one was made.
    busy_before: int = 0
    made_at: float = 0.0
    # Its end was read after another thread had cancelled it, and before this one heard of that.
    has_ended: bool = False


class Opens:
    """It is the table's listener. `on_none_left` is called when the last stream has finished."""

    def __init__(
        self,
        table: StreamTable,
        transport: Transport,
        channel: Channel,
        alarm: Alarm,
        on_none_left: Callable[[], None],
    ) -> None:
        self.unfinished: dict[str, _Open] = {}
        self.loop = alarm.loop
        self.takes_options = False
        # The peer has said that it is shutting down.
        self.peer_is_leaving = False
        self._table = table
        self._transport = transport
        self._channel = channel
        self._alarm = alarm
        self._on_none_left = on_none_left
        self._id_waiters = IdWaiters()
        self._cancels = Cancels(channel.calls, self._id_waiters.wake)
        self._takes_metadata = False
        self._takes_credit = False
        # The Go SDK goes silent for good if its writes block, and it has no extensions.
        self._peer_can_wait = False

    def agree(self, extensions: Extensions) -> None:
        self.takes_options, self._takes_metadata = extensions.options, extensions.metadata
        self._takes_credit = extensions.credit
        self._peer_can_wait = True

    @property
    def load(self) -> int:
        """A cancel counts until it is answered, or a wedged sidecar would look idle."""
        return len(self.unfinished) + self._cancels.unanswered

    def start(self, attempt: target.Call) -> Delivery:
        """Register a stream and queue its open. The answer accepts the stream or finishes it."""
        table, request = self._table, attempt.request
        if not self.takes_options:
            refuse_options(request, table.errors)
        timeouts = table.limits.open_timeout, attempt.first_chunk_timeout
        delivery = table.register(attempt.stream_id, self._alarm, *timeouts, attempt.spent)
        if table.wants_summaries:
            label(delivery, attempt)
        delivery.on_start = attempt.on_start
        call = self._make(
            delivery, delivery.id, attempt.ref, attempt.model, attempt.effort, request
        )
        call.attempt, call.delivery, call.on_settled = attempt, delivery, self._answered
        if attempt.movable:
            call.made_at = self._alarm.now()
        if self._channel.calls.start(call):
            self._channel.flush()
        return delivery

    async def ask(self, params: OpenParams) -> bool:
        """Open a stream that the caller has registered, as `Client.open` does."""
        table, stream_id, settled = self._table, params.stream_id, asyncio.Event()
        if not self.takes_options:
            refuse_options(params.request, table.errors)
        # An earlier stream with this id may have been cancelled in another thread just now.
        if stream_id in self.unfinished:
            await asyncio.sleep(0)
        if self._cancels.holds(stream_id):
            raise id_not_free(table, stream_id)
        delivery = table.find(stream_id)
        # Without a registered stream, nothing could cancel the reply. It may have timed out.
        if delivery is None and table.connected:
            raise table.errors.sidecar(f"the router has no unfinished stream {stream_id!r}")
        target = params.provider_ref, params.model, params.effort, params.request, params.seq_base
        call = self._make(delivery, stream_id, *target)
        call.on_settled = lambda _: settled.set()
        timeout = Deadline(self._alarm, table.limits.open_timeout, settled.set)
        self._channel.calls.start(call)
        self._channel.flush()
        try:
            await settled.wait()
        finally:
            timeout.cancel()
            if not (in_time := call.state is SETTLED):
                self._channel.calls.withdraw(call)
                self._channel.calls.release(call)
        if not in_time:
            raise self._timed_out(stream_id, call)
        if call.failure is not None:
            raise failed_call(table.errors, call.failure)
        return call.accepted

    async def wait_until_free(self, table: StreamTable, stream_id: str) -> None:
        # An earlier stream with this id may have left repeats in the pipe.
        if self._alarm.catch_up is not None:
            self._alarm.catch_up()
        # If it was dropped, or cancelled in another thread, its finish comes in the next turn.
        if stream_id in self.unfinished:
            await asyncio.sleep(0)
        if not await self._id_waiters.wait(table, stream_id, self._cancels.holds):
            raise id_not_free(table, stream_id)
        # The table's own check would miss a stream that another thread has just cancelled.
        if stream_id in self.unfinished and table.connected:
            raise ValueError(f"stream {stream_id!r} is already open")

    def stream_finished(self, delivery: Delivery, sender: int) -> None:
        call = self.unfinished.pop(delivery.id, None)
        if call is not None and (sender != SENDER_DONE or call.state is not SETTLED):
            self._finish_early(call, delivery, SENDER_DONE if call.has_ended else sender)
        if not self.unfinished:
            self._transport.keep_buffer_large(False)
            self._on_none_left()

    def credit_earned(self, stream_id: str, limit: int) -> None:
        self._channel.notify(CREDIT, {"streamId": stream_id, "limit": limit})

    def stray_end(self, stream_id: str) -> None:
        if (call := self.unfinished.get(stream_id)) and self._table.find(stream_id) is None:
            call.has_ended = True
        self._cancels.ended(stream_id)

    def disconnected(self) -> None:
        self._id_waiters.wake_all()

    def _make(
        self,
        delivery: Delivery | None,
        stream_id: str,
        ref: str,
        model: str,
        effort: str,
        request: Request,
        seq_base: int = 1,
    ) -> _Open:
        credit, with_metadata = None, self._takes_metadata
        if self._takes_credit and delivery is not None:
            credit = delivery.reader.limit_read_ahead(self._table.limits.read_ahead_bytes)

        def encode(call_id: int) -> bytes:
            return open_frame(
                call_id, stream_id, ref, model, effort, request, seq_base, with_metadata, credit
            )

        call = _Open(protocol.OPEN, encode, None)
        call.busy_before = self._channel.calls.busy_answers
        if delivery is not None:
            if not self.unfinished and not self._peer_can_wait:
                self._transport.keep_buffer_large(True)
            self.unfinished[stream_id] = call
        return call

    def _answered(self, call: Call) -> None:
        assert isinstance(call, _Open)
        attempt, delivery = call.attempt, call.delivery
        assert attempt is not None and delivery is not None
        call.attempt = call.delivery = None
        errors = self._table.errors
        if call.accepted:
            delivery.reader.accept()
        elif call.failure is None:
            delivery.cancel(declined(errors, delivery.id))
        elif self.peer_is_leaving and call.failure.reason == "provider_interrupted":
            # It was never begun, so it can move like one that was never sent.
            error = errors.disconnected("the sidecar is shutting down", delivery.id)
            self._mark_unsent(call, attempt, delivery)
            delivery.cancel(error)
        else:
            delivery.cancel(failed_open(errors, delivery.id, call.failure))

    def _finish_early(self, call: _Open, delivery: Delivery, sender: int) -> None:
        """The stream has finished before its open's answer, or before its end."""
        if call.state is not SETTLED:
            self._give_up(call, delivery)
        if call.id and sender == SENDER_RUNNING and self._table.connected:
            self._cancels.cancel(delivery.id, call)
        elif call.id:
            self._channel.calls.release(call)
            if sender == SENDER_UNKNOWN:
                self._cancels.hold(delivery.id)
        if self._channel.calls.has_queue and self._table.connected:
            self._channel.flush()

    def _give_up(self, call: _Open, delivery: Delivery) -> None:
        """The stream has finished, and its open has had no answer."""
        reason = delivery.reason()
        if (attempt := call.attempt) is not None:
            call.attempt = call.delivery = call.on_settled = None
            # A leaving peer has answered every open that it began.
            may_be_begun = self._channel.was_sent(call) and not self.peer_is_leaving
            if reason == "disconnected" and not may_be_begun:
                self._mark_unsent(call, attempt, delivery)
        if reason == "open_timeout":
            delivery.open_error = self._timed_out(delivery.id, call)
        self._channel.calls.withdraw(call)

    def _mark_unsent(self, call: _Open, attempt: target.Call, delivery: Delivery) -> None:
        delivery.moved = attempt.movable
        delivery.unsent_after = self._alarm.now() - call.made_at if attempt.movable else 0.0

    def _timed_out(self, stream_id: str, call: _Open) -> StreamError:
        timeout = self._table.limits.open_timeout
        # An open that spent its time in the queue has waited behind those that were turned away.
        was_queued = not call.id or self._alarm.now() - call.sent_at < timeout / 2
        others_met_busy = was_queued and self._channel.calls.busy_answers > call.busy_before
        reason, fault = "open_timeout", "did not answer the open"
        if call.busy_answers or others_met_busy:
            reason, fault = "busy", "was too busy for the open"
        detail = f"the sidecar {fault} within Limits.open_timeout={timeout} s"
        return self._table.errors.stream(StreamInterruptedError, reason, detail, stream_id)
