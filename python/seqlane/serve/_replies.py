"""The replies of one connection, each from its open to its end."""

import asyncio
from contextvars import copy_context

from .._core import Sender
from .._redaction import Redactor
from .._values import OpenParams
from ._failure import Ending, ending_for
from ._reply import Reply
from ._service import Handler
from ._writer import Writer

_COMPLETE = Ending()
_CUT = Ending(interrupted=True)


class Replies:
    """A stream id is in use until its end has been sent. Its generator may be closed later."""

    def __init__(self, writer: Writer, redactor: Redactor) -> None:
        self.sends_error_details = False
        self._writer = writer
        self._redactor = redactor
        self._loop = asyncio.get_running_loop()
        self._context = copy_context()
        self._by_id: dict[str, Reply] = {}
        self._running: set[Reply] = set()

    def __len__(self) -> int:
        return len(self._by_id)

    def __contains__(self, stream_id: str) -> bool:
        return stream_id in self._by_id

    def live(self, stream_id: object) -> Reply | None:
        """The reply with this id, if it has not ended."""
        reply = self._by_id.get(stream_id) if isinstance(stream_id, str) else None
        return None if reply is None or reply.sender.ended else reply

    def start(self, handler: Handler, call: OpenParams, credit: int | None) -> None:
        reply = self._by_id[call.stream_id] = Reply(self._writer, call, credit)
        self._running.add(reply)
        running = self._run(reply, handler, call)
        reply.task = self._loop.create_task(running, context=self._context.copy())

    def cancel(self, reply: Reply, why: str = "") -> None:
        """End the stream now, so that the host does not wait on a generator's clean-up."""
        self._end(reply, Ending(interrupted=True, error=why))
        reply.task.cancel()
        # A task that is cancelled before its first step runs no code at all.
        reply.task.add_done_callback(lambda _: self._running.discard(reply))

    def cancel_all(self, why: str) -> None:
        for reply in [reply for reply in self._running if not reply.sender.ended]:
            self.cancel(reply, why)

    async def wait_closed(self) -> None:
        """Wait for the generators that are running now."""
        if self._running:
            await asyncio.wait([reply.task for reply in self._running])

    async def _run(self, reply: Reply, handler: Handler, call: OpenParams) -> None:
        # The end is sent from here, as a done callback would cost each call a turn of the loop.
        ending = _CUT
        try:
            await reply.run(handler, call)
            ending = _COMPLETE
        except BaseException as error:
            ending = ending_for(error, self._redactor)
            if isinstance(error, SystemExit | KeyboardInterrupt):
                reply.task.add_done_callback(asyncio.Task.exception)  # Or asyncio would log it.
                raise
        finally:
            self._running.discard(reply)
            if not reply.sender.ended:
                self._end(reply, ending)

    def _end(self, reply: Reply, ending: Ending) -> None:
        sender = reply.sender
        if self.sends_error_details:
            flags = sender.end(*ending)
        else:
            flags = sender.end(ending.interrupted, ending.error)
        if flags & Sender.WAIT_PACE:
            released = self._writer.released(sender.awaited_ticket())
            released.add_done_callback(lambda _: self._by_id.pop(reply.stream_id))
        else:
            del self._by_id[reply.stream_id]
        self._writer.follow(flags)
