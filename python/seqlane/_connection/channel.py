"""Runs the calls in flight over a transport, on a table's alarm."""

import asyncio
import math
from collections.abc import Callable

from .._core import loads
from .._streams.alarm import Alarm
from .._transport import Transport
from .._values import Limits
from .._wire import protocol
from .._wire.call import SETTLED, Call
from .._wire.calls import Calls
from .._wire.handshake import Message
from .._wire.liveness import WriteStall

# What is encoded in one go, so that a queue of large requests does not hold up the loop.
_BURST_BYTES = 1 << 20
# Only a peer that sends requests and reads no answers gets this far.
_MAX_UNREAD_ANSWER_BYTES = 16 << 20


class Channel:
    """`fail(fault)` is called if the peer stops reading."""

    def __init__(
        self, transport: Transport, alarm: Alarm, limits: Limits, fail: Callable[[str], None]
    ) -> None:
        self.calls = Calls(limits.max_frame_bytes)
        self._transport = transport
        self._alarm = alarm
        self._write_timeout = limits.write_timeout
        self._fail = fail
        self._stall = WriteStall()
        self._unread_answer_bytes = 0
        self._flushing = self._burst_cut = False

    async def call(self, method: str, params: protocol.Json, timeout: float) -> Call:
        """The settled call. If this is cancelled, the call frees its slot, or is never sent."""
        settled = asyncio.Event()
        call = Call.of(method, params, lambda _: settled.set())
        self._alarm.start()
        self.calls.start(call)
        self.calls.expire_after(call, timeout, self._alarm.now())
        self.flush()
        self._alarm.ring_by(self._alarm.now() + timeout)
        try:
            await settled.wait()
        finally:
            if call.state is not SETTLED:
                self.calls.withdraw(call)
                self.calls.release(call)
                if not self._alarm.loop.is_closed():
                    self.flush()
        return call

    def notify(self, method: str, params: protocol.Json) -> None:
        self._transport.send(protocol.notification(method, params))

    def flush(self) -> None:
        """Send the calls that may go. Each is encoded only when the transport has room for it."""
        # A call that cannot be encoded fails its stream, which comes back here.
        if self._flushing or self._burst_cut:
            return
        self._flushing = True
        try:
            self._send_burst()
        finally:
            self._flushing = False

    def was_sent(self, call: Call) -> bool:
        """Whether the peer may have any byte of this call."""
        return call.id != 0 and self._transport.written > call.written_before

    def receive(self, messages: list[Message]) -> None:
        now, busy_before = self._alarm.now(), self.calls.busy_answers
        for call_id, method, result, error in messages:
            if method is None:
                self.calls.answer(call_id, result, error, now)
            elif call_id is not None:
                self._refuse(call_id, method)
        if self.calls.has_queue:
            self.flush()
        if self.calls.busy_answers != busy_before:
            self._alarm.ring_by(self.next_deadline() or math.inf)

    def next_deadline(self) -> float | None:
        if self._burst_cut:
            return 0.0
        if not self._transport.unsent:
            return self.calls.next_deadline(can_send=True)
        deadline = self.calls.next_deadline(can_send=False)
        return math.inf if deadline is None else deadline

    def tick(self, now: float) -> None:
        self._burst_cut = False
        self.calls.tick(now)
        self.flush()
        stall = self._stall.measure(now, self._transport.unsent, self._transport.written)
        if stall >= self._write_timeout:
            self._fail(
                f"did not read its input within Limits.write_timeout={self._write_timeout} s"
            )

    def _send_burst(self) -> None:
        calls, transport, now = self.calls, self._transport, self._alarm.now()
        sent_bytes = 0
        while not transport.unsent and (ready := calls.next_frame(now)):
            call, frame = ready
            call.written_before = transport.written
            if frame:
                transport.send(frame)
                if not calls.has_queue:
                    return
            # A frame that was too large to send was slow to encode as well.
            if not frame or (sent_bytes := sent_bytes + len(frame)) > _BURST_BYTES:
                self._burst_cut = True
                break
        if (deadline := self.next_deadline()) is not None:
            self._alarm.ring_by(deadline)

    def _refuse(self, call_id: bytes, method: str) -> None:
        """The sidecar waits for ever, so every request is answered, though none is offered."""
        reason = "content_ref_expired" if method == "host/content/read" else "unknown_method"
        frame = protocol.refusal(loads(call_id), reason, "this host does not offer that")
        if not self._transport.unsent:
            self._unread_answer_bytes = 0
        self._unread_answer_bytes += len(frame)
        if self._unread_answer_bytes > _MAX_UNREAD_ANSWER_BYTES:
            return self._fail(f"left {_MAX_UNREAD_ANSWER_BYTES} bytes of answers unread")
        self._transport.send(frame)
        self._alarm.start()
