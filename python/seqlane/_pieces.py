"""Feeds a stream from the pieces of server-sent events that code in this process writes."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterable, AsyncIterator
from typing import Any

from ._core import Feed, StreamSnapshot
from ._errors import ErrorFactory, json_object
from ._errors.endpoint import body_failure
from ._router.table import StreamListener
from ._router.waits import Deadline
from ._store.failures import ReaderTable, errors_hiding, log_failure, record_of, to_record
from ._store.source import SCOPE, in_slices
from ._stream import Stream
from ._values import Failure, Limits
from ._values.limits import event_bounds

# The core's name for why a feed takes no further piece now, and what it found that in.
_Halt = tuple[str, bytes]
_END: Any = object()
# A loop holds its tasks weakly, and one of these may outlive its stream.
_tasks: set[asyncio.Task[None]] = set()


def stream_of(pieces: AsyncIterable[str | bytes], dialect: str, limits: Limits) -> Stream:
    table = _table_for(limits)
    reader = _PiecesReader(table)
    stream = table.register(None, None, reader)
    feed = Feed.of_events(stream, dialect, *event_bounds(limits))
    reader.start(pieces, feed, stream.id)
    return stream


@functools.lru_cache(maxsize=64)
def _table_for(limits: Limits) -> ReaderTable:
    """Streams with equal limits share a table, so that one budget bounds them all."""
    return ReaderTable(limits, ErrorFactory(""))


class _PiecesReader(StreamListener):
    """Reads the pieces and closes them, in one task. It has no reference to the stream."""

    _feed: Feed
    _id: str
    _task: asyncio.Task[None]

    def __init__(self, table: ReaderTable) -> None:
        super().__init__(table, None)
        self._loop = asyncio.get_running_loop()
        self._has_credit = asyncio.Event()
        self._is_reading = self._is_whole = self._is_finished = False

    def start(self, pieces: AsyncIterable[str | bytes], feed: Feed, id: str) -> None:
        self._feed, self._id = feed, id
        self._task = self._loop.create_task(self._run(pieces))
        for tasks in (_tasks, scope.tasks) if (scope := SCOPE.get()) else (_tasks,):
            tasks.add(self._task)
            self._task.add_done_callback(tasks.discard)

    def granted(self, limit: int) -> None:
        self._has_credit.set()

    def finished(self, snapshot: StreamSnapshot) -> None:
        self._is_finished = True
        if self._is_reading:
            # If the task itself has ended the stream, a cancel now would hit its clean-up.
            self._loop.call_soon(lambda: self._is_reading and self._task.cancel())
        super().finished(snapshot)

    async def _run(self, pieces: AsyncIterable[str | bytes]) -> None:
        to_close, deadline = contextlib.AsyncExitStack(), None
        _close_with(to_close, pieces)
        try:
            try:
                if (iterator := aiter(pieces)) is not pieces:
                    _close_with(to_close, iterator)
                if not self._is_finished:
                    await in_slices(self._read(iterator), self._feed.resume)
            except (GeneratorExit, KeyboardInterrupt, SystemExit):  # The loop is going.
                raise
            except BaseException as error:
                if not self._is_finished:
                    self._fail(record_of(error, self._id, _errors()))
            deadline = Deadline(self._table.limits.shutdown_timeout, self._give_up)
            async with to_close:
                while self._is_whole and await anext(iterator, _END) is not _END:
                    await asyncio.sleep(0)
        except Exception as error:
            log_failure("source", self._id, error, _errors())
        finally:
            if deadline is not None:
                deadline.cancel()
                self._complete_if_whole()

    async def _read(self, pieces: AsyncIterator[str | bytes]) -> None:
        """Feed the stream until the reply's end or the stream's, whichever is first."""
        feed, self._is_reading = self._feed, True
        try:
            async for piece in pieces:
                if (halt := feed.push(piece)) and (halt := await self._wait_out(halt)):
                    break
            else:
                feed.close(is_reset=False)
                halt = await self._wait_out(feed.push(b""))
        finally:
            self._is_reading = False
        assert halt is not None
        why, sent = halt
        self._is_whole = why == "whole"
        if why not in ("whole", "finished") and not self._is_finished:
            errors = _errors()
            error = errors.stream_error(_failure(why, sent, feed), self._id)
            self._fail(to_record(error, self._id, errors.redactor))

    async def _wait_out(self, halt: _Halt | None) -> _Halt | None:
        """Wait for credit or for the loop's turn, as `halt` asks. Return any halt that is final."""
        while halt and halt[0] == "paused":
            self._has_credit.clear()
            await self._has_credit.wait()
            halt = self._feed.push(b"")
        if halt and halt[0] == "turn":
            await asyncio.sleep(0)
            return None
        return halt

    def _give_up(self) -> None:
        """The stream ends first, as the pieces may ignore their cancel."""
        self._complete_if_whole()
        self._task.cancel()

    def _complete_if_whole(self) -> None:
        if self._is_whole:
            self._feed.complete()

    def _fail(self, record: str) -> None:
        """The table makes an error of `record` as it does for a kept reply."""
        self._feed.fail(Failure("provider_failed", record))


def _errors() -> ErrorFactory:
    """The factory that masks a failure. Under a store's source, it knows the store's secrets."""
    return scope.errors if (scope := SCOPE.get()) else errors_hiding(())


def _close_with(stack: contextlib.AsyncExitStack, pieces: object) -> None:
    if (close := getattr(pieces, "aclose", None)) is not None:
        stack.push_async_callback(close)


def _failure(why: str, sent: bytes, feed: Feed) -> Failure:
    """The failure that the core has named `why`, and has found in `sent`."""
    if why == "cancelled":
        return Failure("cancelled", "cancelled by the agent")
    if why == "agent_error":
        event = json_object(sent.decode()) or {}
        words, code = event.get("errorText") or event.get("message"), event.get("code")
        # Frameworks put `str(exception)` there, which is not for the user.
        message = str(words or sent.decode())
        return Failure("provider_failed", message, code=str(code or ""), is_public=False)
    return body_failure(why, sent, feed.has_events, who="the source")
