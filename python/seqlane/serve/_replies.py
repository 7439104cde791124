"""The replies of one connection. Each has a task that runs its provider, and sends its end."""

import asyncio
from contextvars import copy_context
from types import AsyncGeneratorType

from .._core import Affinity, Chunk, Pump, Sender
from .._errors import ErrorFactory, StreamError, exception_for
from .._values import ChunkError, Failure, Limits, OpenParams
from ._failure import exit_fork, failure_to_send
from ._outflow import Outflow
from ._push import ReplyWriter
from ._service import Offer

_NEEDS_AWAIT = Sender.WAIT_TURN | Sender.WAIT_CREDIT | Sender.WAIT_PACE | Sender.NOT_SENT
_NOT_A_GENERATOR = "a provider must be an async generator: use `async def` and `yield`"


class Replies:
    """The streams that a sidecar is sending to one host.

    A stream's id is in use until its end has been sent. Its provider may finish later than that.
    """

    def __init__(self, outflow: Outflow, errors: ErrorFactory, limits: Limits) -> None:
        self.by_id: dict[str, Sender] = {}
        self.follow = outflow.follow
        self._outflow = outflow
        self._errors = errors
        self._limits = limits
        self._affinity = Affinity()
        self._loop = self._affinity.loop
        self._context = copy_context()
        self._tasks: dict[Sender, asyncio.Task[None]] = {}
        self._waiting_for_credit: dict[Sender, asyncio.Future[None]] = {}

    def live(self, stream_id: object) -> Sender | None:
        """The sender of the stream with this id, if that has not ended."""
        sender = self.by_id.get(stream_id) if isinstance(stream_id, str) else None
        return None if sender is None or sender.ended else sender

    def start(self, offer: Offer, call: OpenParams, credit: int | None, number: int | None) -> None:
        sender = Sender(self._outflow.outbox, call.stream_id, call.seq_base, credit, number)
        self.by_id[call.stream_id] = sender
        task = self._loop.create_task(self._run(sender, offer, call), context=self._context.copy())
        if not task.done():  # An eager task may have finished already.
            self._tasks[sender] = task

    def grant(self, sender: Sender, limit: int) -> None:
        waiter = self._waiting_for_credit.get(sender)
        if sender.grant(limit) and waiter is not None and not waiter.done():
            waiter.set_result(None)

    def cancel(self, sender: Sender, why: str = "") -> None:
        self._end_early(sender, Failure("provider_interrupted", why))

    def fail(self, sender: Sender, error: BaseException) -> None:
        """End a stream as if its provider had raised `error`, and cancel the provider."""
        self._end_early(sender, failure_to_send(error, self._errors))

    def cancel_all(self, why: str) -> None:
        for sender in [each for each in self._tasks if not each.ended]:
            self.cancel(sender, why)

    async def wait_closed(self) -> None:
        """Wait for the providers that are running now."""
        if self._tasks:
            await asyncio.wait(self._tasks.values())

    async def obey(self, sender: Sender, flags: int) -> None:
        """Do what a sender's flags say: write, wait, or raise for what could not be sent."""
        outflow = self._outflow
        if flags & Sender.WAIT_TURN:
            outflow.follow(flags)
            sender.resume(await outflow.turn())
        elif flags & Sender.WAIT_CREDIT:
            outflow.follow(flags)
            self._waiting_for_credit[sender] = self._loop.create_future()
            try:
                await self._waiting_for_credit[sender]
            finally:
                del self._waiting_for_credit[sender]
        elif flags & Sender.WAIT_PACE:
            released = outflow.released(sender.awaited_ticket())
            outflow.follow(flags)
            await released
        elif not flags & Sender.NOT_SENT:
            outflow.follow(flags)
        elif sender.ended:  # The generator caught its cancellation and went on.
            raise asyncio.CancelledError
        elif self._affinity.is_inherited:
            error = RuntimeError("a forked process cannot yield to the host")
            exit_fork(error, self._errors.redactor)
        else:
            raise _why_not_sent(sender.refused)

    async def _run(self, sender: Sender, offer: Offer, call: OpenParams) -> None:
        """A reply's task. It sends the end itself, as a done callback would cost a loop's turn."""
        failure = None
        try:
            if offer.is_pushed:
                return await ReplyWriter(sender, self._limits, self).run(offer.handler, call)
            generator = offer.handler(call)
            if not isinstance(generator, AsyncGeneratorType):
                raise TypeError(_NOT_A_GENERATOR)
            pump = Pump(generator, sender)
            try:
                while flags := await pump:
                    if flags & _NEEDS_AWAIT:
                        await self.obey(sender, flags)
                    else:
                        self.follow(flags)
            except BaseException:
                await generator.aclose()
                raise
        except BaseException as error:
            if self._affinity.is_inherited:
                exit_fork(error, self._errors.redactor)
            failure = failure_to_send(error, self._errors)
            if isinstance(error, SystemExit | KeyboardInterrupt):
                if task := asyncio.current_task():
                    # Without this, asyncio would log that the exception was never retrieved.
                    task.add_done_callback(asyncio.Task.exception)
                raise
        finally:
            if self._affinity.is_inherited:
                exit_fork(None, self._errors.redactor)
            self._tasks.pop(sender, None)
            if not sender.ended:
                self._end(sender, failure)

    def _end_early(self, sender: Sender, failure: Failure) -> None:
        """End the stream now, so that the host does not wait for its provider to clean up."""
        self._end(sender, failure)
        if sender in self._tasks:
            self._cancel_task(sender)
        else:  # An eager task is not listed during its first step.
            self._loop.call_soon(self._cancel_task, sender)

    def _cancel_task(self, sender: Sender) -> None:
        if task := self._tasks.get(sender):
            task.cancel()
            # A task that is cancelled before its first step runs no code at all.
            task.add_done_callback(lambda _: self._tasks.pop(sender, None))

    def _end(self, sender: Sender, failure: Failure | None) -> None:
        flags = sender.end(failure)
        if flags & Sender.WAIT_PACE:
            released = self._outflow.released(sender.awaited_ticket())
            released.add_done_callback(lambda _: self.by_id.pop(sender.stream_id))
        else:
            del self.by_id[sender.stream_id]
        if flags:
            self.follow(flags)


def _why_not_sent(item: object) -> StreamError | ValueError | TypeError:
    match item:
        case Chunk(error=ChunkError() as error):
            return exception_for(error)
        case Chunk("event"):
            return ValueError("this host does not take event chunks")
        case Chunk():
            return ValueError("a chunk of unknown type cannot be sent")
    return TypeError(f"a provider yields str or Chunk, not {type(item).__name__}")
