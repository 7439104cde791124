"""Runs a service's providers for one connection, with a task for each reply."""

import asyncio
import dataclasses
from collections.abc import Callable
from contextvars import copy_context
from types import AsyncGeneratorType

from .._core import Affinity, Chunk, NativeSession, Pump, dumps
from .._errors import StreamInterruptedError, exception_for
from .._values import ChunkError, Descriptor, OpenParams
from ._failure import errors_of, exit_fork, failure_to_send
from ._push import ReplyWriter
from ._service import Offer, Service

_NOT_A_GENERATOR = "a provider must be an async generator: use `async def` and `yield`"


class Providers:
    """The `ProviderHooks` of a session, which knows each stream by a key.

    A stream may end before its provider has cleaned up, or after that, once its queue is sent.
    """

    def __init__(self, service: Service, session: NativeSession, stop: Callable[[], None]) -> None:
        self.shut_down = stop
        self._offers = service.providers
        self._session = session
        self._errors = errors_of(service.plugin_id)
        self._affinity = Affinity()
        self._loop = self._affinity.loop
        self._context = copy_context()
        self._tasks: dict[int, asyncio.Task[None]] = {}

    async def wait_closed(self) -> None:
        """Wait for the providers that are running now."""
        if self._tasks:
            await asyncio.wait(self._tasks.values())

    def describe(self, is_for_go_host: bool) -> bytes:
        descriptors = [offer.descriptor for offer in self._offers.values()]
        return dumps(list(map(_for_go_host, descriptors)) if is_for_go_host else descriptors)

    def start(self, key: int, offer: Offer, call: OpenParams) -> None:
        task = self._loop.create_task(self._run(key, offer, call), context=self._context.copy())
        if not task.done():  # An eager task may have finished already.
            self._tasks[key] = task

    def cancel(self, key: int) -> None:
        if key in self._tasks:
            self._cancel_task(key)
        else:  # An eager task is not listed during its first step.
            self._loop.call_soon(self._cancel_task, key)

    def fail(self, key: int, error: BaseException, *, keeps_backlog: bool = True) -> None:
        """End a stream as if its provider had raised `error`, and cancel the provider."""
        self._session.end_reply(key, failure_to_send(error, self._errors), keeps_backlog)
        self.cancel(key)

    def overflow(self, key: int, why: str) -> None:
        error = StreamInterruptedError(f"the sidecar's queue is full: {why}", reason="overflow")
        self.fail(key, error, keeps_backlog=False)

    def why_not_sent(self, item: object) -> Exception:
        if self._affinity.is_inherited:
            error = RuntimeError("a forked process cannot yield to the host")
            exit_fork(error, self._errors.redactor)
        match item:
            case Chunk(error=ChunkError() as chunk_error):
                return exception_for(chunk_error)
            case Chunk("event"):
                return ValueError("this host does not take event chunks")
            case Chunk():
                return ValueError("a chunk of unknown type cannot be sent")
        return TypeError(f"a provider yields str or Chunk, not {type(item).__name__}")

    def redact(self, message: str) -> str:
        return self._errors.redactor.line(message)

    async def _run(self, key: int, offer: Offer, call: OpenParams) -> None:
        """A reply's task. It sends the end itself, as a done callback would cost a loop's turn."""
        failure, keeps_backlog = None, True
        try:
            if offer.is_pushed:
                await offer.handler(call, ReplyWriter(self._session, key))
            elif isinstance(generator := offer.handler(call), AsyncGeneratorType):
                try:
                    await Pump(self._session, key, generator)
                except BaseException:
                    await generator.aclose()
                    raise
            else:
                raise TypeError(_NOT_A_GENERATOR)
        except BaseException as error:
            if self._affinity.is_inherited:
                exit_fork(error, self._errors.redactor)
            failure = failure_to_send(error, self._errors)
            # What was pushed before an error still goes first, unless the provider was stopped.
            keeps_backlog = offer.is_pushed and isinstance(error, Exception)
            if isinstance(error, SystemExit | KeyboardInterrupt):
                if task := asyncio.current_task():
                    # Without this, asyncio would log that the exception was never retrieved.
                    task.add_done_callback(asyncio.Task.exception)
                raise
        finally:
            if self._affinity.is_inherited:
                exit_fork(None, self._errors.redactor)
            self._tasks.pop(key, None)
            self._session.end_reply(key, failure, keeps_backlog)

    def _cancel_task(self, key: int) -> None:
        if task := self._tasks.get(key):
            task.cancel()
            # A task that is cancelled before its first step runs no code at all.
            task.add_done_callback(lambda _: self._tasks.pop(key, None))


def _for_go_host(descriptor: Descriptor) -> Descriptor:
    """A copy without the fields that some builds of the Go host lack, and so refuse."""
    return dataclasses.replace(
        descriptor, input_modalities=(), warn_on_missing_tool_call_reasoning=False
    )
