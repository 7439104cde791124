"""One reply that runs in this process, from its source to its end."""

import asyncio
import dataclasses
import inspect
from collections.abc import Callable

from .._core import ReplyLogs, Sink
from .._errors import StreamError, cause_of
from .._router.waits import resolve
from .._values import Failure, Reply, Usage
from .failures import Readers, from_record, log_failure, record_of, to_record
from .source import Source

# A source that takes longer to close does not hold up the readers.
_CLOSING_SECONDS = 0.5

OnEnd = Callable[[Reply, StreamError | None], object]


class Producer:
    """It stops at the first end, is settled before `on_end`, and then finishes for its readers."""

    def __init__(
        self, reply_id: str, sink: Sink, source: Source, shelf: ReplyLogs, readers: Readers
    ) -> None:
        self.key = sink.key
        self._id = reply_id
        self._sink = sink
        self._source = source
        self._shelf = shelf
        self._readers = readers
        self._stopped: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        # The error's record, or empty for a clean end.
        self._record = ""
        self._is_closing = False
        # The task that runs `on_end`, from when the end can no longer change.
        self._settler: asyncio.Task[object] | None = None

    def interrupt(self, reason: str, detail: str) -> bool:
        """End it so, unless it has stopped. Returns whether it was running."""
        return not self._stopped.done() and self._stop(self._interruption(reason, detail))

    def overrule(self, reason: str, detail: str) -> None:
        """Redis has an end that came before any here."""
        if not self.interrupt(reason, detail) and self._settler is None:
            self._record = self._interruption(reason, detail)

    def refuse_own_on_end(self, method: str) -> None:
        """For a call that waits for this reply's end, which in turn waits for `on_end`."""
        if self._settler is asyncio.current_task():
            raise RuntimeError(f"on_end cannot wait for its own reply's end, as {method}() would")

    async def copy(self) -> None:
        """The source's own task. The end comes first, so that no clean-up can change it."""
        try:
            await self._source.copy_to(self._sink)
        except BaseException as error:
            self._fail(error)
        else:
            self._stop("")
        finally:
            self._is_closing = True
            try:
                await self._source.aclose()
            except BaseException as error:
                self._fail(error)

    async def wait_for_stop(self, copying: asyncio.Task[None]) -> None:
        try:
            await asyncio.wait([self._stopped, copying], return_when=asyncio.FIRST_COMPLETED)
        finally:
            self.interrupt("disconnected", "disconnected: the reply's task was cancelled")
            if not self._is_closing:
                copying.cancel()
        if not copying.done():
            await asyncio.wait([copying], timeout=_CLOSING_SECONDS)

    async def settle(self, on_end: OnEnd | None) -> None:
        self._settler = asyncio.current_task()
        if on_end is None:
            return
        try:
            stream = self._readers.register(None, None, None)
            self._shelf.read_back(self.key, stream)
            reply, error = await stream.collect(), None
            if usage := self._source.usage:
                reply = dataclasses.replace(reply, usage=usage)
            if self._record:
                error = from_record(self._record, stream.stats.chunks)
                error.partial = reply
            if inspect.isawaitable(saving := on_end(reply, error)):
                await saving
        except BaseException as failure:  # A save that was cancelled is lost like any other.
            log_failure("on_end", failure, self._readers.errors)
            if isinstance(failure, SystemExit | KeyboardInterrupt):
                raise

    def ending(self) -> tuple[str, bool, Usage | None]:
        """Its error's record, whether that is a cancel, and its usage."""
        is_cancelled = bool(self._record) and from_record(self._record).reason == "cancelled"
        return self._record, is_cancelled, self._source.usage

    def finish(self, keep: float) -> None:
        self._shelf.finish(self.key, *self.ending(), keep)

    def _fail(self, error: BaseException) -> None:
        errors = self._readers.errors
        if not self._stopped.done():
            self._stop(record_of(error, self._id, errors))
        elif (cause := cause_of(error)) and cause.is_unexpected:
            log_failure("source", error, errors)
        if isinstance(error, SystemExit | KeyboardInterrupt):
            raise error

    def _stop(self, record: str) -> bool:
        if self._stopped.done():
            return False
        self._record = record
        self._shelf.stop(self.key)
        resolve(self._stopped, None)
        return True

    def _interruption(self, reason: str, detail: str) -> str:
        errors = self._readers.errors
        error = errors.stream_error(Failure(reason, detail), self._id)
        return to_record(error, errors.redactor)
