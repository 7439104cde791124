"""The host's side of JSON-RPC, paced for sidecars that refuse more than 32 requests at once."""

import asyncio
import enum
import itertools
from collections import OrderedDict
from collections.abc import Callable

from .._streams.router import Router
from .._streams.timers import Deadline
from .._values.errors import SidecarError
from .._wire import protocol
from .._wire.protocol import Json

_OPEN_SLOTS = 24
_OTHER_SLOTS = 8
_FIRST_BACKOFF = 0.005
_LONGEST_BACKOFF = 0.5
# A slot that timed out stays taken this long, so that calls queued at the same time expire unsent.
_SLOT_COOLDOWN = 0.05
_MAX_OVERDUE = 1024


class _State(enum.Enum):
    QUEUED = enum.auto()
    SENT = enum.auto()
    BACKING_OFF = enum.auto()
    SETTLED = enum.auto()


class _Lane:
    """Calls that share a number of slots, in the order in which they were made."""

    def __init__(self, slots: int) -> None:
        self.free = slots
        self.queue: OrderedDict[Call, None] = OrderedDict()


class Call:
    """One request, from the queue to its answer."""

    def __init__(self, method: str, params: bytes, lane: _Lane, timeout: float) -> None:
        self.method = method
        self.params = params
        self.lane = lane
        self.timeout = timeout
        self.state = _State.QUEUED
        self.id = 0
        self.wanted = True
        self.backoff = _FIRST_BACKOFF
        self.deadline: Deadline | None = None
        self.waiter: asyncio.Future[None] | None = None
        self.made_at = asyncio.get_running_loop().time()
        self.result: Json | None = None
        self.error: SidecarError | None = None
        self.expired = False
        # The sidecar said that it was busy, to this call or to one that kept it in the queue.
        self.met_busy = False
        # Called on a result, even one that comes after the caller has given up.
        self.on_result: Callable[[], None] | None = None

    @property
    def reached_sidecar(self) -> bool:
        """Whether the sidecar has the request, as opposed to never getting it or being busy."""
        return self.id != 0


class Rpc:
    def __init__(
        self, router: Router, write: Callable[[bytes], None], catch_up: Callable[[], None]
    ) -> None:
        self._router = router
        self._write = write
        self._catch_up = catch_up
        self._loop = asyncio.get_running_loop()
        self._ids = itertools.count(1)
        self._opens = _Lane(_OPEN_SLOTS)
        self._others = _Lane(_OTHER_SLOTS)
        self._unsettled: set[Call] = set()
        self._sent: dict[int, Call] = {}
        self._overdue: dict[int, Call] = {}
        self._busy_at = float("-inf")
        self._loss: str | None = None

    def start(self, method: str, params: Json, timeout: float, *, patient: bool = False) -> Call:
        """Queue a request. The timeout counts time in the queue, unless the call is `patient`."""
        lane = self._opens if method == protocol.OPEN else self._others
        call = Call(method, protocol.dumps(params), lane, timeout)
        self._unsettled.add(call)
        if self._loss is not None:
            self._settle(call, SidecarError(self._loss))
            return call
        if not patient:
            self._start_deadline(call)
        lane.queue[call] = None
        self._fill(lane)
        return call

    async def result(self, call: Call) -> Json:
        """Wait for the answer. If this is cancelled, a call that is not yet sent never will be."""
        try:
            if call.state is not _State.SETTLED:
                call.waiter = self._loop.create_future()
                await call.waiter
        except asyncio.CancelledError:
            self.withdraw(call)
            raise
        if call.error is not None:
            raise call.error
        return call.result or {}

    def withdraw(self, call: Call) -> None:
        call.wanted = False
        if call.state is not _State.SENT:
            self._settle(call, self._error(f"was not sent {call.method}: it was withdrawn"))

    def drop_queued(self) -> None:
        for call in [*self._opens.queue, *self._others.queue]:
            self.withdraw(call)

    def receive(self, message: Json) -> None:
        if "method" not in message:
            self._take_answer(message)
        elif "id" in message:
            # The sidecar waits for ever, so every request is answered, though none is offered.
            expired = message["method"] == "host/content/read"
            reason = "content_ref_expired" if expired else "unknown_method"
            self._write(protocol.refusal(message["id"], reason, "this host does not offer that"))

    def close(self, loss: str) -> None:
        """Fail every call, now and later, with this redacted message."""
        self._loss = self._loss or loss
        self._sent.clear()
        self._overdue.clear()
        for call in list(self._unsettled):
            self._settle(call, SidecarError(self._loss))

    def _fill(self, lane: _Lane) -> None:
        while lane.free and lane.queue and self._loss is None:
            call, _ = lane.queue.popitem(last=False)
            if frame := self._frame(call):
                lane.free -= 1
                self._send(call, frame)

    def _frame(self, call: Call) -> bytes | None:
        call.id = next(self._ids)
        frame = protocol.request(call.id, call.method, call.params)
        if len(frame) <= (limit := self._router.limits.max_frame_bytes):
            return frame
        call.id = 0
        fault = (
            f"was not sent {call.method}: {len(frame)} bytes exceed Limits.max_frame_bytes={limit}"
        )
        self._settle(call, self._error(fault, "frame_too_large"))
        return None

    def _send(self, call: Call, frame: bytes) -> None:
        call.state = _State.SENT
        self._sent[call.id] = call
        if call.deadline is None:
            self._start_deadline(call)
        self._write(frame)

    def _take_answer(self, message: Json) -> None:
        call_id = message.get("id", 0)
        call = self._sent.pop(call_id, None) or self._overdue.pop(call_id, None)
        if call is None:
            return
        match message:
            case {"error": {"code": protocol.BUSY_CODE}}:
                self._back_off(call)
            case {"error": dict(error)}:
                reason = protocol.reason_of(error)
                label, said = reason or error.get("code"), error.get("message")
                self._settle(call, self._error(f"refused {call.method} ({label}): {said}", reason))
            case {"result": dict(result)}:
                call.result = result
                self._settle(call, None)
                if call.on_result:
                    call.on_result()
            case _:
                fault = f"answered {call.method} with neither a result nor an error"
                self._settle(call, self._error(fault, "protocol_error"))

    def _back_off(self, call: Call) -> None:
        """The call keeps its slot meanwhile, which slows the whole lane down."""
        call.id, call.met_busy, self._busy_at = 0, True, self._loop.time()
        if call.state is not _State.SENT:
            return
        call.state = _State.BACKING_OFF
        if call.wanted:
            self._loop.call_later(call.backoff, self._retry, call)
            call.backoff = min(2 * call.backoff, _LONGEST_BACKOFF)
        else:
            self.withdraw(call)

    def _retry(self, call: Call) -> None:
        if call.state is _State.BACKING_OFF and (frame := self._frame(call)):
            self._send(call, frame)

    def _start_deadline(self, call: Call) -> None:
        call.deadline = Deadline(call.timeout, lambda: self._expire(call))

    def _expire(self, call: Call) -> None:
        self._catch_up()
        if call.state is _State.SETTLED:
            return
        call.expired = True
        call.met_busy |= call.state is _State.QUEUED and self._busy_at >= call.made_at
        if self._sent.pop(call.id, None):
            self._overdue[call.id] = call
            if len(self._overdue) > _MAX_OVERDUE:
                del self._overdue[next(iter(self._overdue))]
        fault = "was too busy for" if call.met_busy else "did not answer"
        self._settle(call, self._error(f"{fault} {call.method} within {call.timeout} s"))

    def _settle(self, call: Call, error: SidecarError | None) -> None:
        if call.state is _State.SETTLED:
            return
        held_slot = call.state is not _State.QUEUED
        call.state, call.error, call.params = _State.SETTLED, error, b""
        self._unsettled.remove(call)
        call.lane.queue.pop(call, None)
        if call.deadline is not None:
            call.deadline.cancel()
        if call.waiter is not None and not call.waiter.done():
            call.waiter.set_result(None)
        if held_slot and call.expired:
            self._loop.call_later(_SLOT_COOLDOWN, self._free_slot, call.lane)
        elif held_slot:
            self._free_slot(call.lane)

    def _free_slot(self, lane: _Lane) -> None:
        lane.free += 1
        self._fill(lane)

    def _error(self, fault: str, reason: str | None = None) -> SidecarError:
        message = self._router._redactor.line(f"sidecar {self._router.plugin_id} {fault}")
        return SidecarError(message, reason=reason)
