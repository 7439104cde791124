"""The ids under which a user's `Client` may still send frames."""

import asyncio

from .._core import SENDER_DONE
from .._streams.delivery import Delivery
from .._streams.table import StreamTable
from .._wire.unended import UnendedIds
from .stream_ids import IdWaiters, id_not_free


class ClientIds:
    """The listener of a table that no connection of our own feeds.

    An id is held from its open, so it does not matter in which order other threads report its
    cancel and its end.
    """

    # Any loop may open a stream.
    loop = None

    def __init__(self) -> None:
        self._unended = UnendedIds()
        self._waiters = IdWaiters()

    def hold(self, stream_id: str) -> None:
        self._unended.add(stream_id)

    def free(self, stream_id: str) -> None:
        self._unended.discard(stream_id)
        self._waiters.wake(stream_id)

    async def wait_until_free(self, table: StreamTable, stream_id: str) -> None:
        def is_held(stream_id: str) -> bool:
            # The table itself refuses the id of an unfinished stream.
            return stream_id in self._unended and table.find(stream_id) is None

        # If the stream was dropped, its finish comes in the next turn.
        if table.find(stream_id) is not None:
            await asyncio.sleep(0)
        strays = _stray_frames(table)
        has_ended = await self._waiters.wait(table, stream_id, is_held)
        # A client need not route an end after a cancel, so silence has to count as one.
        if not has_ended and _stray_frames(table) > strays:
            raise id_not_free(table, stream_id)

    def stream_finished(self, delivery: Delivery, sender: int) -> None:
        if sender == SENDER_DONE:
            self.free(delivery.id)

    def credit_earned(self, stream_id: str, limit: int) -> None:
        """A client's streams are not under flow control."""

    def stray_end(self, stream_id: str) -> None:
        self.free(stream_id)

    def disconnected(self) -> None:
        self._waiters.wake_all()


def hold_id(table: StreamTable, stream_id: str) -> None:
    """A client is about to open this stream. One of our own connections would see that itself."""
    if isinstance(table.listener, ClientIds):
        table.listener.hold(stream_id)


def free_id(table: StreamTable, stream_id: str) -> None:
    """The client will send nothing under this id once its stream has finished."""
    if isinstance(table.listener, ClientIds):
        table.listener.free(stream_id)


def _stray_frames(table: StreamTable) -> int:
    return table.core.stats()["unknown_streams"]
