"""Streams that the host has given up and the sidecar may still be running.

Each is owed a cancel. Its id is not used again until its end has come, or its last chunks would
land in the new stream.
"""

from collections.abc import Callable

from . import protocol
from .call import SENT, SETTLED, Call
from .calls import WITHDRAWN, Calls
from .unended import UnendedIds

_CANCEL_TIMEOUT = 10.0


class Cancels:
    """`on_change(stream_id)` is called when that id may have become free."""

    def __init__(self, calls: Calls, on_change: Callable[[str], None]) -> None:
        self._calls = calls
        self._on_change = on_change
        self._unended = UnendedIds()
        self._unanswered: dict[str, Call] = {}

    @property
    def unanswered(self) -> int:
        return len(self._unanswered)

    def holds(self, stream_id: str) -> bool:
        """Whether a frame of an old stream with this id, or its cancel, may still be under way."""
        return stream_id in self._unended or stream_id in self._unanswered

    def cancel(self, stream_id: str, open_call: Call) -> None:
        """Cancel the stream of an open that the sidecar has, answered or not."""
        is_unanswered = open_call.state is SENT
        if is_unanswered or open_call.accepted:
            self.hold(stream_id)
        if not is_unanswered:
            self._send(stream_id, lambda: None)
            return

        def review() -> None:
            if cancel.state is SETTLED:
                self._calls.release(open_call)
            if open_call.state is not SETTLED or stream_id not in self._unended:
                return
            if _was_turned_down(open_call):
                self.ended(stream_id)
            # Older SDKs know nothing of a stream until its open is answered, and then run it.
            elif open_call.accepted and (cancel.result or {}).get("cancelled") is False:
                self._send(stream_id, lambda: None)

        def open_settled(call: Call) -> None:
            review()
            if tell_caller is not None:
                tell_caller(call)

        cancel = self._send(stream_id, review)
        tell_caller, open_call.on_settled = open_call.on_settled, open_settled

    def hold(self, stream_id: str) -> None:
        """Keep an id from being used again until an end comes for it."""
        self._unended.add(stream_id)

    def ended(self, stream_id: str) -> None:
        if stream_id in self._unended:
            self._unended.discard(stream_id)
            self._on_change(stream_id)

    def _send(self, stream_id: str, then: Callable[[], None]) -> Call:
        def settled(call: Call) -> None:
            # Nobody reads a refusal, which can be as long as a frame, and a timer keeps the call.
            call.failure = None
            if self._unanswered.get(stream_id) is call:
                del self._unanswered[stream_id]
            then()
            self._on_change(stream_id)

        call = Call.of(protocol.CANCEL, {"streamId": stream_id}, settled)
        # Time in the queue does not count: a cancel that expired there would leave a model running.
        call.answer_timeout = _CANCEL_TIMEOUT
        self._unanswered[stream_id] = call
        self._calls.start(call)
        return call


def _was_turned_down(open_call: Call) -> bool:
    """Whether the sidecar refused the open, and so runs no stream."""
    was_busy = open_call.id == 0
    was_answered = open_call.failure is not WITHDRAWN
    return was_busy or (was_answered and not open_call.accepted)
