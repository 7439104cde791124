"""A store's replies and their tasks, from its first use on a loop until it closes."""

import asyncio
import os
from collections.abc import Awaitable, Coroutine, Iterator
from contextvars import Context

from .._core import ParsedCursor, ReplyLogs, Scheduler
from .._errors import ErrorFactory, StreamError, UnknownReplyError
from .._router.waits import Signal
from .._stream import Stream
from .._values import Failure, Limits
from .failures import ReaderTable
from .producer import Producer, StartCall

CLOSED = "the store is closed"


class LocalStore:
    """Keeps replies in this process. A store that shares them overrides what needs other hosts.

    A `name` stands for an owner together with the id of a reply or of a conversation.
    """

    _is_shared = False

    def __init__(self, keep: float, limits: Limits, errors: ErrorFactory) -> None:
        self.loop = asyncio.get_running_loop()
        self.limits = limits
        self.readers = ReaderTable(limits, errors)
        self._scheduler = Scheduler.running()
        self.logs = ReplyLogs(self.readers, self._scheduler, keep)
        self._errors = errors
        self._tick_seconds = min(keep, limits.idle_timeout or keep)
        self._is_watched = False
        self._producers: dict[int, Producer] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._changed = Signal()
        # Why starts are refused, if they are.
        self._refusal = ""
        self._closing: asyncio.Task[None] | None = None

    @property
    def is_closed(self) -> bool:
        return self._closing is not None

    async def start(self, call: StartCall) -> bool:
        if self._refusal:
            raise self._errors.disconnected(self._refusal, call.id)
        sink = self.logs.admit(call.name, os.urandom(8).hex(), call.conversation, self._is_shared)
        self._watch()
        if isinstance(sink, str):
            if sink == "conflict":
                raise self._conflict(call.id)
            return False
        producer = self._producers[sink.key] = Producer(self, call, sink)
        return await self._launch(producer)

    async def attach(self, name: str, after: ParsedCursor | None) -> Stream | None:
        """Return `None` if no reply has the name."""
        self._check_open()
        if (key := self.logs.find(name)) is None:
            return None
        if producer := self._producers.get(key):
            producer.refuse_own_on_end("attach")
        stream = self.readers.register(None, None, None)
        return checked(stream, self.logs.attach(key, stream, after))

    async def running(self, conversation: str) -> bytes | None:
        return self.logs.running_in(conversation)

    async def cancel(self, name: str) -> bool:
        if (key := self.logs.find(name)) is None:
            self.logs.note_early_cancel(name, True)
            self._watch()
        return key is not None and await self._cancel_here(key)

    async def delete(self, name: str) -> None:
        self.logs.note_early_cancel(name, False)
        if (key := self.logs.find(name)) is not None:
            self.logs.delete(key)
            await self._cancel_here(key)

    async def drain(self, timeout: float | None) -> bool:
        for producer in self._producers.values():
            producer.refuse_own_on_end("drain")
        self._refusal = self._refusal or "the store is draining"
        return await self._changed.until(
            lambda: not self._producers and self._is_written(), timeout
        )

    async def aclose(self) -> None:
        for producer in self._producers.values():
            producer.refuse_own_on_end("aclose")
        if self._closing is None:
            self._refusal = CLOSED
            for producer in list(self._producers.values()):
                producer.limit_on_end("shutdown_timeout")
                producer.interrupt("disconnected", f"disconnected: {CLOSED}")
            self._closing = self.loop.create_task(self._close())
        if not self._closing.done():
            await asyncio.shield(self._closing)

    def tick(self, scheduler: Scheduler, now: float) -> None:
        self._is_watched = False
        for key, why in self.logs.tick():
            self._producers[key].interrupt(*why)
        if not self.logs.is_empty:
            self._watch()

    def barrier(self, key: int) -> Awaitable[object] | None:
        """What to await until other hosts know how far a reply has got, and this one their news."""
        return None

    def forget(self, producer: Producer) -> None:
        del self._producers[producer.key]
        self._note_change()

    def spawn(self, work: Coroutine[object, None, None], context: Context) -> asyncio.Task[None]:
        self.keep_until_done(task := self.loop.create_task(work, context=context.copy()))
        return task

    def keep_until_done(self, task: asyncio.Task[None]) -> None:
        """Have `aclose` wait for a task, and cancel it if it takes too long."""
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(self._note_change)

    async def _launch(self, producer: Producer) -> bool:
        """Run an admitted reply if it gets its name, even if the caller is cancelled."""
        producer.launch()
        await asyncio.sleep(0)  # The source has been called when `start` returns.
        return True

    async def _cancel_here(self, key: int) -> bool:
        if (producer := self._producers.get(key)) is None:
            return False
        was_running = producer.interrupt("cancelled", "cancelled by the host")
        await producer.wait_for_end()
        return was_running

    def _is_written(self) -> bool:
        return True

    async def _close(self) -> None:
        await self._changed.until(lambda: not self._producers)
        patience = self.limits.shutdown_timeout
        await self._changed.until(lambda: not self._tasks and self._is_written(), patience)
        for task in self._tasks:  # These are sources that are still cleaning up.
            task.cancel()
        self.logs.close()

    def _note_change(self, _: object = None) -> None:
        if self._refusal:  # Only `drain` and `aclose` wait for changes.
            self._changed.fire()

    def _check_open(self) -> None:
        if self.is_closed:
            raise self._errors.disconnected(CLOSED, None)

    def _conflict(self, reply_id: str) -> StreamError:
        words = "another reply is running in this conversation"
        return self._errors.stream_error(
            Failure("busy", words, status=409, is_public=True), reply_id
        )

    def _watch(self) -> None:
        if not self._is_watched:
            self._is_watched, seconds = True, self._tick_seconds
            self._scheduler.watch(self, self._scheduler.now() + seconds, seconds)


def checked(stream: Stream, is_attached: bool) -> Stream:
    """Return a new reader, unless its cursor did not fit the reply."""
    if not is_attached:
        stream.cancel()
        raise unknown()
    return stream


def unknown() -> UnknownReplyError:
    """The error does not say why, so that nobody learns of another owner's replies."""
    return UnknownReplyError("the reply is unknown or has expired")


def pauses(seconds: float) -> Iterator[float]:
    """The growing pauses between looks at something that is awaited for `seconds` in all."""
    loop, pause = asyncio.get_running_loop(), 0.002
    end = loop.time() + seconds
    while (left := end - loop.time()) > 0:
        yield min(pause, left)
        pause = min(1.5 * pause, 0.25)
