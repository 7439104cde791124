"""Keeps asking NATS which workers a plugin has."""

import asyncio
import contextlib
import os
from collections.abc import Callable
from contextvars import Context

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.errors import Error as NatsError

from .._core import LinkState
from .._targets.members import Members
from ._client import is_no_responders, wait_briefly
from ._service import address_in
from ._subjects import Address, found_subject, ping_subject

SEARCH_SECONDS = 2.0
# While there is no worker at all.
_URGENT_SEARCH_SECONDS = 0.25


class Discovery:
    """`on_found` is called for every answer, so again and again for a worker that stays up."""

    def __init__(
        self,
        nc: Client,
        plugin: str,
        members: Members,
        on_found: Callable[[Address], None],
        on_dropped: Callable[[], None],
    ) -> None:
        self._nc = nc
        self._plugin = plugin
        self._members = members
        self._on_found = on_found
        self._on_dropped = on_dropped
        self._task = asyncio.create_task(self._run(), context=Context())

    def stop(self) -> None:
        self._task.cancel()

    async def wait_stopped(self) -> None:
        await wait_briefly(self._task)

    async def _run(self) -> None:
        inbox = found_subject(self._plugin, os.urandom(LinkState.ID_BYTES))
        with contextlib.suppress(NatsError):  # The client is closed, and nothing will be found.
            subscription = await self._nc.subscribe(inbox, cb=self._answered)
            try:
                while not self._members.is_closed:
                    await self._ask(inbox)
                    await self._pause()
            finally:
                await subscription.unsubscribe()

    async def _ask(self, inbox: str) -> None:
        if self._nc.is_connected:
            with contextlib.suppress(NatsError, OSError):
                await self._nc.publish(ping_subject(self._plugin), reply=inbox)

    async def _pause(self) -> None:
        for _ in range(round(SEARCH_SECONDS / _URGENT_SEARCH_SECONDS)):
            await asyncio.sleep(_URGENT_SEARCH_SECONDS)
            if not self._members.available:
                # Wakes the waiting opens, which fail if no worker is due.
                return self._members.changed.fire()

    async def _answered(self, message: Msg) -> None:
        if address := address_in(message.data, self._plugin):
            self._on_found(address)
        elif not is_no_responders(message):
            self._on_dropped()
