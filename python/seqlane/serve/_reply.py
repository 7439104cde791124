"""Runs one provider's generator, and sends what it yields."""

import asyncio
from collections.abc import Callable
from types import AsyncGeneratorType

from .._core import Chunk, Sender
from .._values import ChunkError, OpenParams
from .._values.errors import ProviderFailedError, StreamInterruptedError
from .._wire.extensions import Extensions
from ._service import Handler
from ._writer import Writer

_NEEDS_AWAIT = Sender.WAIT_TURN | Sender.WAIT_CREDIT | Sender.WAIT_PACE | Sender.NOT_SENT
_NOT_A_GENERATOR = "a provider must be an async generator: use `async def` and `yield`"

_OnClosed = Callable[["Reply", BaseException | None], None]


class Reply:
    """One stream of a sidecar, and the task that runs its generator."""

    __slots__ = ("_granted", "_writer", "sender", "stream_id", "task")

    task: asyncio.Task[None]

    def __init__(
        self, writer: Writer, call: OpenParams, credit: int | None, host: Extensions | None
    ) -> None:
        self.stream_id = call.stream_id
        credit, sends_events = (
            (credit if host.credit else None, host.events) if host else (None, False)
        )
        self.sender = Sender(writer.outbox, call.stream_id, call.seq_base, credit, sends_events)
        self._writer = writer
        self._granted: asyncio.Future[None] | None = None

    async def run(self, handler: Handler, call: OpenParams, on_closed: _OnClosed) -> None:
        """Send all but the end, and close the generator.

        `on_closed` is called from here, as a done callback would cost each call a turn of the loop.
        """
        send = self.sender.send
        try:
            generator = handler(call)
            if not isinstance(generator, AsyncGeneratorType):
                raise TypeError(_NOT_A_GENERATOR)
            try:
                async for item in generator:
                    if flags := send(item):
                        if flags & _NEEDS_AWAIT:
                            await self._follow(flags, item)
                        else:
                            self._writer.follow(flags)
            except BaseException:
                await generator.aclose()
                raise
        except BaseException as error:
            on_closed(self, error)
            if isinstance(error, SystemExit | KeyboardInterrupt):
                self.task.add_done_callback(asyncio.Task.exception)  # Or asyncio would log it.
                raise
        else:
            on_closed(self, None)

    def grant(self, limit: int) -> None:
        if self.sender.grant(limit) and self._granted is not None and not self._granted.done():
            self._granted.set_result(None)

    async def _follow(self, flags: int, item: object) -> None:
        writer = self._writer
        if flags & Sender.WAIT_TURN:
            writer.follow(flags)
            self.sender.resume(await writer.turn())
        elif flags & Sender.WAIT_CREDIT:
            writer.follow(flags)
            self._granted = asyncio.get_running_loop().create_future()
            await self._granted
        elif flags & Sender.WAIT_PACE:
            released = writer.released(self.sender.awaited_ticket())
            writer.follow(flags)
            await released
        else:
            self._refuse(item)

    def _refuse(self, item: object) -> None:
        match item:
            case _ if self.sender.ended:  # The generator caught its cancellation and went on.
                raise asyncio.CancelledError
            case Chunk(error=ChunkError(code, message)):
                interrupted = code == "provider_interrupted"
                kind = StreamInterruptedError if interrupted else ProviderFailedError
                raise kind(message, code=code)
            case Chunk("event"):
                raise ValueError("this host does not take event chunks")
            case Chunk():
                raise ValueError("a chunk of unknown type cannot be sent")
            case _:
                raise TypeError(f"a provider yields str or Chunk, not {type(item).__name__}")
