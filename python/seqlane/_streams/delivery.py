"""The part of a stream that its table holds.

The table never holds the `Stream` itself, so that dropping the stream can cancel it.
"""

import weakref
from collections.abc import Callable, Mapping
from contextvars import Context
from dataclasses import dataclass
from typing import Any

from .._core import Mode, Read, Reader
from .._redaction import Errors
from .._values import StreamStats, Summary
from .._values.errors import StreamError, StreamInterruptedError
from .alarm import Alarm


@dataclass(slots=True, eq=False)
class Delivery:
    id: str
    reader: Reader
    alarm: Alarm
    errors: Errors
    dispatch: Callable[[Any], None]
    finished: bool = False
    # The opener's, for the callbacks.
    context: Context | None = None
    # What its `Summary` says of the call.
    labels: Mapping[str, Any] | None = None
    on_finish: Callable[[], None] | None = None
    on_start: Callable[[Exception | None], None] | None = None
    open_error: Exception | None = None
    # For how many seconds its open waited, if it was then disconnected before it could be begun.
    unsent_after: float | None = None
    # That open goes on as the same attempt elsewhere.
    moved: bool = False
    # Weak, or the traceback would tie the reader's frames into a cycle with its stream.
    _raised: weakref.ref[StreamError] | None = None

    def accepted(self) -> Read:
        """Wait, and return whether the open was accepted. If not, `take_open_error` says why."""
        return Read(None, self, self.reader, Mode.ACCEPTED)

    def cancel(self, open_error: Exception | None = None) -> None:
        """Finish the stream from the host's side, because of `open_error` if there is one."""
        failed = False
        if open_error is not None:
            self.open_error = open_error
            failed = not isinstance(open_error, StreamInterruptedError)
        if notices := self.reader.abort(failed):
            self.dispatch(notices)

    def take_open_error(self) -> BaseException:
        """Forgets it, as its traceback will hold this delivery, and the request with it."""
        error, self.open_error = self.open_error, None
        return error or self.outcome()

    def outcome(self) -> BaseException:
        """What a read raises once every released chunk has been read."""
        error = (self._raised and self._raised()) or self.error()
        if error is None:
            return StopAsyncIteration()
        self._raised = weakref.ref(error)
        return error.with_traceback(None)

    def error(self) -> StreamError | None:
        """A new exception for the stream's outcome, unless it is unfinished or complete."""
        if (fields := self.reader.error_fields()) is None:
            return None
        return self.errors.outcome(fields, self.id, self.reader.delivered())

    def reason(self) -> str | None:
        """The `reason` of its error, without building one."""
        fields = self.reader.error_fields()
        return fields and (fields[0] or "provider")

    def describe(self) -> str:
        """The outcome for a log. It quotes no message of the sidecar's."""
        error = self.open_error or self.error()
        return f"{type(error).__name__} ({getattr(error, 'reason', None)})" if error else "complete"

    def stats(self) -> StreamStats:
        return StreamStats(**self.reader.stats())

    def summary(self) -> Summary:
        return Summary(
            stream_id=self.id,
            error=self.open_error or self.error(),
            usage=self.reader.usage(),
            stats=self.stats(),
            plugin_id=self.errors.plugin_id,
            **(self.labels or {}),
        )
