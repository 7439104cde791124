"""The ids under which a user's `Client` may still send frames."""

import asyncio
from collections import OrderedDict

from .._core import SENDER_DONE
from .._streams.delivery import Delivery
from .._streams.table import StreamTable
from .._wire.cancels import MAX_UNENDED
from .stream_ids import IdWaiters


class ClientIds:
    """The listener of a table that no connection of our own feeds.

    An id is held from its open, so it does not matter in which order other threads report its
    cancel and its end.
    """

    # Any loop may open a stream.
    loop = None

    def __init__(self) -> None:
        self._unended: OrderedDict[str, None] = OrderedDict()
        self._waiters = IdWaiters()

    def hold(self, stream_id: str) -> None:
        self._unended[stream_id] = None
        if len(self._unended) > MAX_UNENDED:
            self._unended.popitem(last=False)

    def free(self, stream_id: str) -> None:
        self._unended.pop(stream_id, None)
        self._waiters.wake(stream_id)

    async def wait_until_free(self, table: StreamTable, stream_id: str) -> None:
        # If it was dropped, its finish comes in the next turn. If not, the table refuses the id.
        if table.find(stream_id) is not None:
            await asyncio.sleep(0)
        await self._waiters.wait(
            table, stream_id, lambda _: stream_id in self._unended and not table.find(stream_id)
        )

    def stream_finished(self, delivery: Delivery, sender: int) -> None:
        if sender == SENDER_DONE:
            self.free(delivery.id)

    def credit_earned(self, stream_id: str, limit: int) -> None:
        """A client's streams are not under flow control."""

    def stray_end(self, stream_id: str) -> None:
        self.free(stream_id)
