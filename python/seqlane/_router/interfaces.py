"""What native code uses of seqlane's Python objects. rust/bindings/src/callbacks.rs is its twin.

The stubs of `_core` ask for these types, so mypy checks each class that is handed over.
"""

from typing import Any, Protocol

from .._core import Scheduler, StreamSnapshot
from .._values import Failure


class TableHooks(Protocol):
    """The Python half of a table of streams, which makes its objects."""

    @property
    def stream_class(self) -> type: ...
    def error_for(self, snapshot: StreamSnapshot) -> Exception: ...
    def open_error_for(self, snapshot: StreamSnapshot) -> Exception: ...
    def refusal(self, reason: str, detail: str, stream_id: str | None) -> Exception: ...


class CallFields(Protocol):
    """One attempt at opening a stream."""

    request: Any
    ref: str
    model: str
    effort: str
    stream_id: str | None
    first_chunk_timeout: float | None
    spent: float


class StreamEvents(Protocol):
    """Whoever wants to hear of one stream's life. It is called on the stream's loop."""

    def started(self) -> None: ...
    def granted(self, limit: int) -> None: ...
    def finished(self, snapshot: StreamSnapshot) -> None: ...


class ConnectionEvents(Protocol):
    """The Python half of a connection to a sidecar."""

    def call_answered(self, key: int, result: bytes) -> None: ...
    def call_failed(self, key: int, failure: Failure) -> None: ...
    def stage_changed(self) -> None: ...
    def streams_finished(self) -> None: ...
    def noise_received(self, line: bytes) -> None: ...
    def typo_found(self, hint: str) -> None: ...


class PushEvents(Protocol):
    """The Python half of the queue to which a provider pushes."""

    def _follow(self, flags: int) -> None: ...
    def _began_to_queue(self) -> None: ...
    def _overflowed(self, why: str) -> None: ...
    def _fail(self, error: BaseException) -> None: ...


class Timed(Protocol):
    """Something that has asked a loop's scheduler for a tick."""

    def tick(self, scheduler: Scheduler, now: float) -> None: ...
