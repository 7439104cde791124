"""The replies of one connection, each from its open to its end."""

import asyncio
from contextvars import copy_context

from .._core import Sender
from .._redaction import Redactor
from .._values import OpenParams
from .._wire.extensions import Extensions
from ._failure import ending_for
from ._reply import Reply
from ._service import Handler
from ._writer import Writer


class Replies:
    """A stream id is in use until its end has been sent. Its generator may be closed later."""

    def __init__(self, writer: Writer, redactor: Redactor) -> None:
        self.by_id: dict[str, Reply] = {}
        self.host: Extensions | None = None
        self._writer = writer
        self._redactor = redactor
        self._loop = asyncio.get_running_loop()
        self._context = copy_context()
        self._running: set[Reply] = set()

    def live(self, stream_id: object) -> Reply | None:
        """The reply with this id, if it has not ended."""
        reply = self.by_id.get(stream_id) if isinstance(stream_id, str) else None
        return None if reply is None or reply.sender.ended else reply

    def start(self, handler: Handler, call: OpenParams, credit: int | None) -> None:
        reply = self.by_id[call.stream_id] = Reply(self._writer, call, credit, self.host)
        self._running.add(reply)
        running = reply.run(handler, call, self._closed)
        reply.task = self._loop.create_task(running, context=self._context.copy())

    def cancel(self, reply: Reply, why: str = "") -> None:
        """End the stream now, so that the host does not wait on a generator's clean-up."""
        self._ended(reply, reply.sender.end(interrupted=True, error=why))
        reply.task.cancel()
        # A task that is cancelled before its first step runs no code at all.
        reply.task.add_done_callback(lambda _: self._forget(reply))

    def cancel_all(self, why: str) -> None:
        for reply in [reply for reply in self._running if not reply.sender.ended]:
            self.cancel(reply, why)

    async def wait_closed(self) -> None:
        """Wait for the generators that are running now."""
        if self._running:
            await asyncio.wait([reply.task for reply in self._running])

    def _forget(self, reply: Reply) -> None:
        self._running.discard(reply)
        del reply.task  # Its traceback leads back to the reply, and to the whole request.

    def _closed(self, reply: Reply, error: BaseException | None) -> None:
        self._running.discard(reply)
        with_details = self.host is not None and self.host.errors
        ending = () if error is None else ending_for(error, self._redactor, with_details)
        if not reply.sender.ended:
            self._ended(reply, reply.sender.end(*ending))

    def _ended(self, reply: Reply, flags: int) -> None:
        if flags & Sender.WAIT_PACE:
            released = self._writer.released(reply.sender.awaited_ticket())
            released.add_done_callback(lambda _: self.by_id.pop(reply.stream_id))
        else:
            del self.by_id[reply.stream_id]
        if flags:
            self._writer.follow(flags)
