"""The replies of one connection: a task for each runs its generator, and sends what it yields."""

import asyncio
from contextvars import copy_context
from types import AsyncGeneratorType

from .._core import Affinity, Chunk, Sender
from .._errors import ErrorFactory, StreamError, exception_for
from .._values import ChunkError, Failure, OpenParams
from ._failure import exit_fork, failure_to_send
from ._service import Handler
from ._writer import Writer

_NEEDS_AWAIT = Sender.WAIT_TURN | Sender.WAIT_CREDIT | Sender.WAIT_PACE | Sender.NOT_SENT
_NOT_A_GENERATOR = "a provider must be an async generator: use `async def` and `yield`"


class Replies:
    """A stream id is in use until its end has been sent. Its generator may be closed later."""

    def __init__(self, writer: Writer, errors: ErrorFactory) -> None:
        self.by_id: dict[str, Sender] = {}
        self._writer = writer
        self._errors = errors
        self._loop = asyncio.get_running_loop()
        self._context = copy_context()
        self._affinity = Affinity()
        self._tasks: dict[Sender, asyncio.Task[None]] = {}
        self._waiting_for_credit: dict[Sender, asyncio.Future[None]] = {}

    def live(self, stream_id: object) -> Sender | None:
        """The sender of the stream with this id, if that has not ended."""
        sender = self.by_id.get(stream_id) if isinstance(stream_id, str) else None
        return None if sender is None or sender.ended else sender

    def start(self, handler: Handler, call: OpenParams, credit: int | None) -> None:
        sender = Sender(self._writer.outbox, call.stream_id, call.seq_base, credit)
        self.by_id[call.stream_id] = sender
        running = self._run(sender, handler, call)
        task = self._loop.create_task(running, context=self._context.copy())
        if not task.done():  # An eager task can be.
            self._tasks[sender] = task

    def grant(self, sender: Sender, limit: int) -> None:
        waiter = self._waiting_for_credit.get(sender)
        if sender.grant(limit) and waiter is not None and not waiter.done():
            waiter.set_result(None)

    def cancel(self, sender: Sender, why: str = "") -> None:
        """End the stream now, so that the host does not wait on a generator's clean-up."""
        self._ended(sender, sender.end(Failure("provider_interrupted", why)))
        task = self._tasks[sender]
        task.cancel()
        # A task that is cancelled before its first step runs no code at all.
        task.add_done_callback(lambda _: self._tasks.pop(sender, None))

    def cancel_all(self, why: str) -> None:
        for sender in [each for each in self._tasks if not each.ended]:
            self.cancel(sender, why)

    async def wait_closed(self) -> None:
        """Wait for the generators that are running now."""
        if self._tasks:
            await asyncio.wait(self._tasks.values())

    async def _run(self, sender: Sender, handler: Handler, call: OpenParams) -> None:
        """It sends the end itself, as a done callback would cost each call a turn of the loop."""
        failure = None
        try:
            generator = handler(call)
            if not isinstance(generator, AsyncGeneratorType):
                raise TypeError(_NOT_A_GENERATOR)
            try:
                async for item in generator:
                    if flags := sender.send(item):
                        if flags & _NEEDS_AWAIT:
                            await self._wait(sender, flags, item)
                        else:
                            self._writer.follow(flags)
            except BaseException:
                await generator.aclose()
                raise
        except BaseException as error:
            if self._affinity.is_inherited:
                exit_fork(error, self._errors.redactor)
            failure = failure_to_send(error, self._errors)
            if isinstance(error, SystemExit | KeyboardInterrupt):
                if task := asyncio.current_task():
                    task.add_done_callback(asyncio.Task.exception)  # Or asyncio logs it.
                raise
        finally:
            if self._affinity.is_inherited:
                exit_fork(None, self._errors.redactor)
            self._tasks.pop(sender, None)
            if not sender.ended:
                self._ended(sender, sender.end(failure))

    async def _wait(self, sender: Sender, flags: int, item: object) -> None:
        writer = self._writer
        if flags & Sender.WAIT_TURN:
            writer.follow(flags)
            sender.resume(await writer.turn())
        elif flags & Sender.WAIT_CREDIT:
            writer.follow(flags)
            self._waiting_for_credit[sender] = self._loop.create_future()
            try:
                await self._waiting_for_credit[sender]
            finally:
                del self._waiting_for_credit[sender]
        elif flags & Sender.WAIT_PACE:
            released = writer.released(sender.awaited_ticket())
            writer.follow(flags)
            await released
        elif sender.ended:  # The generator caught its cancellation and went on.
            raise asyncio.CancelledError
        elif self._affinity.is_inherited:
            exit_fork(
                RuntimeError("a forked process cannot yield to the host"), self._errors.redactor
            )
        else:
            raise _why_not_sent(item)

    def _ended(self, sender: Sender, flags: int) -> None:
        if flags & Sender.WAIT_PACE:
            released = self._writer.released(sender.awaited_ticket())
            released.add_done_callback(lambda _: self.by_id.pop(sender.stream_id))
        else:
            del self.by_id[sender.stream_id]
        if flags:
            self._writer.follow(flags)


def _why_not_sent(item: object) -> StreamError | ValueError | TypeError:
    match item:
        case Chunk(error=ChunkError() as error):
            return exception_for(error)
        case Chunk("event"):
            return ValueError("this host does not take event chunks")
        case Chunk():
            return ValueError("a chunk of unknown type cannot be sent")
    return TypeError(f"a provider yields str or Chunk, not {type(item).__name__}")
