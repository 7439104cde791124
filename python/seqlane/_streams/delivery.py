"""The part of a stream that its router holds.

The router never holds the `Stream` itself, so that dropping the stream can cancel it.
"""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

from .._core import Reader
from .._values.errors import ProviderFailedError, StreamError, StreamInterruptedError, stream_error
from .._values.stats import StreamStats, Summary

if TYPE_CHECKING:
    from .router import Router


class Delivery:
    __slots__ = ("finished", "id", "loop", "on_finish", "open_error", "reader", "router", "waiter")

    reader: Reader

    def __init__(self, router: "Router", stream_id: str) -> None:
        self.router = router
        self.id = stream_id
        self.loop = asyncio.get_running_loop()
        self.waiter: asyncio.Future[None] | None = None
        self.finished = False
        self.on_finish: Callable[[], None] | None = None
        self.open_error: Exception | None = None

    def cancel(self, open_error: Exception | None = None) -> None:
        """Finish the stream from the host's side, because of `open_error` if there is one."""
        self.open_error = open_error or self.open_error
        failed = open_error is not None and not isinstance(open_error, StreamInterruptedError)
        self.router._dispatch(self.reader.abort(failed))

    def error(self) -> StreamError | None:
        """A new exception for the stream's outcome, unless it is unfinished or complete."""
        if (problem := self.reader.problem()) is None:
            return None
        reason, detail = problem
        # A disconnect's detail was redacted once, for all the streams that it ended.
        if reason != "disconnected":
            detail = self.router._redactor.line(detail)
        return stream_error(
            StreamInterruptedError if reason else ProviderFailedError,
            reason or "provider",
            detail if reason else f"the provider failed: {detail}",
            self.router.plugin_id,
            self.id,
            self.reader.delivered(),
        )

    def verdict(self) -> str:
        """The outcome in words that hold nothing of the sidecar's."""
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
        )
