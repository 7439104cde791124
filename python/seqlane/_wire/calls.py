"""The host's calls in flight: their queues, answers, retries when busy, and deadlines.

It has no I/O and no clock. The owner sends what `next_frame` gives, passes answers in, and calls
`tick` by `next_deadline`.
"""

import heapq
import itertools
from collections import OrderedDict
from collections.abc import Callable

from .._core import load_fields, loads
from . import protocol
from .call import SENT, SETTLED, Call, Failure, State
from .lanes import Lane, OpenLane

# The Go SDK runs 32 requests at once: up to 24 opens, and these.
_CANCEL_SLOTS = 6
_OTHER_SLOTS = 2
_FIRST_BACKOFF = 0.005
_LONGEST_BACKOFF = 0.5
_MAX_OVERDUE = 4096
# These calls outlive their answers, so they keep only the one field that is read.
_FLAGS = {protocol.OPEN: "accepted", protocol.CANCEL: "cancelled"}
_SHORT_RESULT_BYTES = 64

WITHDRAWN = Failure("had not answered when the call was given up")


class Calls:
    def __init__(self, max_frame_bytes: int) -> None:
        self.busy_answers = 0
        self._max_frame_bytes = max_frame_bytes
        self._limit_name = "Limits.max_frame_bytes"
        self._last_id = 0
        self._opens: Lane = OpenLane()
        self._cancels = Lane(_CANCEL_SLOTS)
        self._others = Lane(_OTHER_SLOTS)
        self._unsettled: dict[Call, Lane] = {}
        self._sent: dict[bytes | None, Call] = {}
        # Sent calls that hold no slot any more, and whose answer may never come.
        self._overdue: OrderedDict[Call, None] = OrderedDict()
        self._retries: list[Call] = []
        self._timers: list[tuple[float, int, Callable[[Call], None], Call]] = []
        self._timer_order = itertools.count()
        self._loss: Failure | None = None

    def agree(self, max_frame_bytes: int) -> None:
        """For a peer with extensions, which takes any number of calls and has told its limit."""
        self._opens, self._cancels, self._others = Lane(), Lane(), Lane()
        if max_frame_bytes < self._max_frame_bytes:
            self._max_frame_bytes = max_frame_bytes
            self._limit_name = "the sidecar's Limits.max_frame_bytes"

    def start(self, call: Call) -> bool:
        """Queue a call. Returns false if it is behind another, and so cannot be sent yet."""
        if call.method == protocol.OPEN:
            lane = self._opens
        else:
            lane = self._cancels if call.method == protocol.CANCEL else self._others
        self._unsettled[call] = lane
        lane.queue[call] = None
        if self._loss is not None:
            self._settle(call, self._loss)
        return len(lane.queue) == 1

    def expire_after(self, call: Call, timeout: float, now: float) -> None:
        def expire(call: Call) -> None:
            call.expired = True
            fault = "was too busy for" if call.busy_answers else "did not answer"
            self._settle(call, Failure(f"{fault} {call.method} within {timeout} s"))

        self._add_timer(now + timeout, expire, call)

    def next_frame(self, now: float) -> tuple[Call, bytes] | None:
        """The next request that may be sent. It counts as sent from here on.

        One that cannot be sent has failed, and its frame is empty.
        """
        if (call := self._next_call(now)) is None:
            return None
        assert call.encode is not None
        call_id = self._last_id = self._last_id + 1
        try:
            frame = call.encode(call_id)
        except (TypeError, ValueError) as error:  # A mapping in the request was changed.
            return self._not_sent(call, str(error), "invalid_params")
        if len(frame) > self._max_frame_bytes:
            excess = f"{len(frame)} bytes exceed {self._limit_name}={self._max_frame_bytes}"
            return self._not_sent(call, excess, "frame_too_large")
        call.state, call.id, call.sent_at = SENT, call_id, now
        self._sent[b"%d" % call_id] = call
        if call.answer_timeout is not None and not call.busy_answers:
            self.expire_after(call, call.answer_timeout, now)
        return call, frame

    def answer(
        self, call_id: bytes | None, result: bytes | None, error: bytes | None, now: float
    ) -> None:
        """Take an answer, whose parts are JSON text. One to no known call is not even read."""
        if (call := self._sent.get(call_id)) is None:
            return
        if error and isinstance(refusal := load_fields(error, protocol.ERROR_FIELDS), dict):
            return self._refused(call, refusal, now)
        self._unsettled[call].answered(call)
        if result and result.startswith(b"{"):
            is_short = len(result) <= _SHORT_RESULT_BYTES
            call.result = loads(result) if is_short else _long_result(call.method, result)
            return self._settle(call, None)
        fault = f"answered {call.method} with neither a result nor an error"
        self._settle(call, Failure(fault, "protocol_error"))

    def withdraw(self, call: Call, failure: Failure = WITHDRAWN) -> None:
        """A call that is not sent never will be. One that is keeps its slot until `release`."""
        call.wanted, call.encode = False, None
        if call.state is not SENT:
            self._settle(call, failure)

    def withdraw_all(self) -> None:
        """For closing: drop what is queued and free every slot, so the next call goes at once."""
        for call in list(self._unsettled):
            self.withdraw(call, Failure("was closed"))
            self.release(call)

    def release(self, call: Call) -> None:
        """Free the slot of a withdrawn call. An answer that still comes will settle it."""
        if call.state is SENT:
            self._unsettled[call].remove(call)
            call.wanted, self._overdue[call] = False, None
            if len(self._overdue) > _MAX_OVERDUE:
                self._settle(next(iter(self._overdue)), WITHDRAWN)

    def close(self, loss: Failure) -> None:
        """Fail every call, now and later."""
        self._loss = self._loss or loss
        for call in list(self._unsettled):
            self._settle(call, self._loss)
        self._timers.clear()

    @property
    def has_queue(self) -> bool:
        """Whether `next_frame` may have something to give."""
        return bool(self._opens.queue or self._cancels.queue or self._others.queue or self._retries)

    def next_deadline(self, can_send: bool) -> float | None:
        timers = self._timers
        while timers and timers[0][-1].state is SETTLED:
            heapq.heappop(timers)
        deadline = self._opens.next_deadline() if can_send else None
        if timers and (deadline is None or timers[0][0] < deadline):
            return timers[0][0]
        return deadline

    def tick(self, now: float) -> None:
        self._opens.tick(now)
        while self._timers and self._timers[0][0] <= now:
            _, _, action, call = heapq.heappop(self._timers)
            if call.state is not SETTLED:
                action(call)

    def _next_call(self, now: float) -> Call | None:
        while self._retries:
            if (retry := self._retries.pop(0)).state is State.BACKING_OFF:
                return retry
        for lane in (self._others, self._cancels, self._opens):
            if lane.queue and (call := lane.take(now)):
                return call
        return None

    def _not_sent(self, call: Call, fault: str, reason: str) -> tuple[Call, bytes]:
        self._settle(call, Failure(f"was not sent {call.method}: {fault}", reason))
        return call, b""

    def _refused(self, call: Call, error: protocol.Json, now: float) -> None:
        if error.get("code") != protocol.BUSY_CODE:
            reason = protocol.reason_of(error)
            return self._settle(call, Failure(protocol.describe(call.method, error), reason))
        # The call keeps its slot meanwhile, which slows the whole lane down.
        del self._sent[b"%d" % call.id]
        call.state, call.id = State.BACKING_OFF, 0
        self.busy_answers += 1
        if not call.wanted:
            return self._settle(call, WITHDRAWN)
        backoff = min(_FIRST_BACKOFF * 2 ** min(call.busy_answers, 10), _LONGEST_BACKOFF)
        call.busy_answers += 1
        self._add_timer(now + backoff, self._retries.append, call)

    def _add_timer(self, time: float, action: Callable[[Call], None], call: Call) -> None:
        heapq.heappush(self._timers, (time, next(self._timer_order), action, call))

    def _settle(self, call: Call, failure: Failure | None) -> None:
        if (lane := self._unsettled.pop(call, None)) is None:
            return
        lane.remove(call)
        if call.state is SENT:
            del self._sent[b"%d" % call.id]
            if not call.wanted:
                self._overdue.pop(call, None)
        on_settled = call.on_settled
        call.state, call.failure, call.encode, call.on_settled = SETTLED, failure, None, None
        if on_settled is not None:
            on_settled(call)


def _long_result(method: str, result: bytes) -> protocol.Json:
    if (flag := _FLAGS.get(method)) is None:
        fields: protocol.Json = loads(result)
        return fields
    value = load_fields(result, (flag,)).get(flag)
    return {flag: value} if isinstance(value, bool) else {}
