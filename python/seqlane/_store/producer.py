"""One reply that this process is producing."""

import asyncio
import contextlib
import contextvars
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from .._core import Sink
from .._errors import StreamError, cause_of, describe
from .._log import log
from .._router.waits import Deadline, resolve
from .._values import Failure, Reply
from .failures import from_record, log_failure, record_of, to_record
from .source import SCOPE, SourceScope, copy_source

if TYPE_CHECKING:
    from .local import LocalStore

# A source that takes longer to close does not hold up the readers.
_CLOSING_SECONDS = 0.5

OnEnd = Callable[[Reply, StreamError | None], object]


class StartCall(NamedTuple):
    """The checked arguments of a store's `start`."""

    name: str
    id: str
    # The conversation's name, and the reply's id as it is stored there.
    conversation: tuple[str, bytes] | None
    source: Callable[[], object]
    on_end: OnEnd | None


class Producer:
    """Runs a source to its end, and then `on_end`.

    The first of completion, failure and cancellation stops the reply. Only a failure of `on_end`
    can change its outcome after that, and readers see the outcome last.
    """

    # The record of its error, or "" for a clean end. It is `None` until the reply stops.
    _record: str | None = None
    _task: asyncio.Task[None] | None = None
    _is_ending = False
    # No other host can end it any more.
    _is_sealed = False
    _on_end_task: asyncio.Task[None] | None = None
    _ended: asyncio.Event | None = None

    def __init__(self, store: "LocalStore", call: StartCall, sink: Sink) -> None:
        self.key, self.id = sink.key, call.id
        self._store, self._call, self._sink = store, call, sink
        self._scope = SourceScope(store.readers.errors, set())
        self._context = contextvars.copy_context()
        self._context.run(SCOPE.set, self._scope)
        # Gets "" when `on_end` has returned, or else what went wrong with it.
        self._saved: asyncio.Future[str] | None = None
        self._on_end_limit = "idle_timeout"
        self._deadlines: list[Deadline] = []

    @property
    def is_caller(self) -> bool:
        """Whether the current task is this reply's source or `on_end`, or was started by them."""
        return SCOPE.get() is self._scope

    def launch(self) -> None:
        self._task = self._store.loop.create_task(self._produce(), context=self._context)

    def retire(self) -> None:
        """Leave the store, after the reply's end or in place of its launch."""
        self._store.forget(self)
        if self._ended is not None:
            self._ended.set()

    def interrupt(self, reason: str, detail: str) -> bool:
        """Stop the reply with this failure if it is running, and return whether it was."""
        if not self._stop(self._record_for(Failure(reason, detail))):
            return False
        if self._task is not None:
            self._task.cancel()
            self._end_in_another_task()
        return True

    def overrule(self, reason: str, detail: str) -> None:
        """End the reply with a failure that reached Redis before its own end did."""
        if not self.interrupt(reason, detail) and not self._is_sealed:
            self._record = self._record_for(Failure(reason, detail))

    def limit_on_end(self, limit: str) -> None:
        """Give `on_end` no longer than this member of `Limits`, from now or from when it begins."""
        self._on_end_limit, saved = limit, self._saved
        if saved is not None and (seconds := getattr(self._store.limits, limit)) is not None:
            fault = f"took longer than Limits.{limit}={seconds} s"
            self._deadlines.append(Deadline(seconds, lambda: resolve(saved, fault)))

    async def wait_for_end(self) -> None:
        """Wait until readers have been told. Its own source and `on_end` would wait for ever."""
        if not self.is_caller:
            self._ended = self._ended or asyncio.Event()
            await self._ended.wait()

    def refuse_own_on_end(self, method: str) -> None:
        """Raise if `on_end` is calling a method that waits for this reply's end."""
        if self._on_end_task is not None and self._on_end_task is asyncio.current_task():
            raise RuntimeError(f"on_end cannot wait for its own reply's end, as {method}() would")

    async def _produce(self) -> None:
        """The source's task. The reply stops first, so that no clean-up can change its end."""
        to_close: list[Any] = []
        try:
            if self._record is None:
                await copy_source(self._call.source, self._sink, to_close)
        except GeneratorExit:  # The loop has gone.
            raise
        except BaseException as error:
            self._fail(error)
        self._stop("")
        if to_close:
            self._end_in_another_task()
            try:
                async with contextlib.AsyncExitStack() as stack:
                    for each in to_close:
                        stack.push_async_callback(each.aclose)
            except BaseException as error:
                self._fail(error)
        elif not self._is_ending:
            self._is_ending = True
            await self._end(None)

    def _end_in_another_task(self) -> None:
        """The source's task may hang in its clean-up, or ignore its cancel."""
        if not self._is_ending:
            self._is_ending = True
            self._store.spawn(self._end(self._task), self._context)

    async def _end(self, source_task: asyncio.Task[None] | None) -> None:
        store = self._store
        try:
            if closing := [it for it in (source_task, *self._scope.tasks) if it and not it.done()]:
                for task in closing:
                    store.keep_until_done(task)
                await asyncio.wait(closing, timeout=_CLOSING_SECONDS)
            if (barrier := store.barrier(self.key)) is not None:
                await barrier
            self._is_sealed = True
            if (on_end := self._call.on_end) is not None and (
                fault := await self._run_on_end(on_end)
            ):
                failure = Failure("provider_failed", f"on_end {fault}", code="on_end_failed")
                self._record = self._record or self._record_for(failure)
            if self._settle() and (barrier := store.barrier(self.key)) is not None:
                await barrier
        except asyncio.CancelledError:
            cancelled = Failure("disconnected", "disconnected: the reply's task was cancelled")
            self._record = self._record or self._record_for(cancelled)
            self._settle()
            raise
        finally:
            store.logs.finish(self.key)
            self.retire()

    def _settle(self) -> bool:
        record = self._record or ""
        is_cancelled = bool(record) and from_record(record).reason == "cancelled"
        return self._store.logs.settle(self.key, record, is_cancelled)

    async def _run_on_end(self, on_end: OnEnd) -> str:
        """Return what went wrong with it, if anything. It has a task of its own, as it may hang."""
        saved: asyncio.Future[str] = self._store.loop.create_future()
        self._saved = saved
        self.limit_on_end(self._on_end_limit)
        task = self._store.spawn(self._call_on_end(on_end, saved), self._context)
        try:
            fault = await saved
        finally:
            for deadline in self._deadlines:
                deadline.cancel()
        if task.cancel():
            log.error("the on_end of reply %r %s, and was cancelled", self.id, fault)
        return fault

    async def _call_on_end(self, on_end: OnEnd, saved: asyncio.Future[str]) -> None:
        self._on_end_task, readers = asyncio.current_task(), self._store.readers
        try:
            stream = readers.register(None, None, None)
            self._store.logs.read_back(self.key, stream, self._record or "")
            try:
                reply, error = await stream.collect(), None
            except StreamError as failed:
                reply, error = failed.partial or Reply(), failed
            if inspect.isawaitable(saving := on_end(reply, error)):
                await saving
        except BaseException as raised:  # A save that was cancelled is lost like any other.
            if not saved.done():
                log_failure("on_end", self.id, raised, readers.errors)
            resolve(saved, f"raised {describe(raised)}")
            if isinstance(raised, SystemExit | KeyboardInterrupt):
                raise
        resolve(saved, "")

    def _fail(self, error: BaseException) -> None:
        errors = self._scope.errors
        if self._record is None:
            self._stop(record_of(error, self.id, errors))
        elif (cause := cause_of(error)) and cause.is_unexpected:
            log_failure("source", self.id, error, errors)
        if isinstance(error, SystemExit | KeyboardInterrupt):
            self._end_in_another_task()
            raise error

    def _stop(self, record: str) -> bool:
        if self._record is not None:
            return False
        self._record = record
        self._store.logs.stop(self.key)
        return True

    def _record_for(self, failure: Failure) -> str:
        errors = self._scope.errors
        return to_record(errors.stream_error(failure, self.id), self.id, errors.redactor)
