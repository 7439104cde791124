"""The streams of one connection. The core keeps their state, and this builds their errors."""

import contextvars
import logging
from collections.abc import Callable

from .._core import NativeTable, Scheduler, StreamSnapshot
from .._errors import ErrorFactory, SeqlaneError, StreamError
from .._log import log
from .._stream import Stream
from .._values import Failure, Limits, StreamStats, Summary
from .._values.checks import check_callback, check_type
from .call import Call, Unsent
from .callbacks import call_back


class StreamTable(NativeTable):
    """A table of streams that share `limits`, and whose errors are built by `errors`."""

    stream_class = Stream

    def __new__(cls, limits: Limits, *_rest: object) -> "StreamTable":
        return super().__new__(cls, check_type("limits", limits, Limits))

    def __init__(
        self,
        limits: Limits,
        errors: ErrorFactory,
        on_done: Callable[[Summary], object] | None = None,
        on_cancel: Callable[[str], object] | None = None,
    ) -> None:
        check_callback("on_done", on_done)
        check_callback("on_cancel", on_cancel)
        self.limits = limits
        self.errors = errors
        self.on_done = on_done
        self.on_cancel = on_cancel

    def listener(self, call: Call | None) -> "StreamListener | None":
        """A new stream's listener, if anybody wants to hear of it."""
        is_wanted = self.on_done or self.on_cancel or (call and call.on_start)
        return StreamListener(self, call) if is_wanted or log.isEnabledFor(logging.DEBUG) else None

    def disconnect(self, detail: str) -> None:
        self.feed(None)
        self.lose(self.errors.redactor.line(detail))

    def error_for(self, snapshot: StreamSnapshot) -> SeqlaneError:
        """A new exception for a stream that has finished, and is not complete."""
        failure = snapshot.failure
        assert failure is not None
        if snapshot.open_state == "refused":
            return self.errors.refused_open(failure, snapshot.id)
        return self.errors.stream_error(failure, snapshot.id, snapshot.delivered)

    def open_error_for(self, snapshot: StreamSnapshot) -> Exception:
        """The exception that an open raises if its stream finished before it was accepted."""
        error = self.error_for(snapshot)
        if snapshot.open_state == "unsent" and isinstance(error, StreamError):
            return Unsent(error, Scheduler.running().now() - snapshot.timed_from)
        return error

    def refusal(self, reason: str, detail: str, stream_id: str | None) -> StreamError:
        """The exception for a stream that the table cannot take."""
        return self.errors.stream_error(Failure(reason, detail), stream_id)


class StreamListener:
    """Runs the callbacks for one stream's start and finish, on its loop, and logs its outcome."""

    __slots__ = ("_context", "_is_movable", "_labels", "_on_start", "_table", "open_error")

    def __init__(self, table: StreamTable, call: Call | None) -> None:
        # The error for which the opener is about to finish the stream, if there is one.
        self.open_error: Exception | None = None
        self._table = table
        self._context = contextvars.copy_context()
        self._on_start = call.on_start if call else None
        self._is_movable = call is not None and call.movable
        self._labels = (
            (call.ref, call.model, dict(call.metadata), call.attempt) if call else ("", "", {}, 1)
        )

    @property
    def headers(self) -> dict[str, str]:
        """The headers of the stream's HTTP response, if it has one."""
        return {}

    def granted(self, limit: int) -> None:
        """More credit is due. Only a sender in this process has to act on that."""

    def started(self) -> None:
        on_start, self._on_start = self._on_start, None
        if on_start is not None:
            on_start(None)

    def finished(self, snapshot: StreamSnapshot) -> None:
        table, is_logged = self._table, log.isEnabledFor(logging.DEBUG)
        if snapshot.open_state == "unsent" and self._is_movable:
            return
        error = None
        if snapshot.outcome != "complete" and (table.on_done or self._on_start or is_logged):
            error = self.open_error or table.error_for(snapshot)
        if self._on_start is not None:
            self._on_start(error)
        if is_logged:
            # The log gets the class and the reason, as the message may quote the sidecar.
            why = error and f"{type(error).__name__} ({getattr(error, 'reason', None)})"
            log.debug("stream %r from %s: %s", snapshot.id, table.errors.source, why or "complete")
        if table.on_cancel and snapshot.needs_cancel and table.loss is None:
            call_back(self._context, table.on_cancel, snapshot.wire_id)
        if table.on_done:
            call_back(self._context, table.on_done, self._summary(snapshot, error))

    def _summary(self, snapshot: StreamSnapshot, error: Exception | None) -> Summary:
        ref, model, metadata, attempt = self._labels
        return Summary(
            stream_id=snapshot.id,
            error=error,
            usage=snapshot.usage,
            stats=StreamStats(**snapshot.stats),
            plugin_id=self._table.errors.plugin_id,
            ref=ref,
            metadata=metadata,
            attempt=attempt,
            model=model,
            headers=self.headers,
        )
