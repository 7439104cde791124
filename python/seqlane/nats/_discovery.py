"""Keeps asking NATS which workers a plugin has."""

import asyncio
import contextlib
import os
from collections.abc import Callable

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.errors import Error as NatsError

from .._core import LinkState
from .._routing.members import Members
from ._client import is_no_responders, unstick_reconnect
from ._service import address_in
from ._subjects import Address, found_subject, ping_subject

SEARCH_SECONDS = 2.0
# While there is no worker at all.
_URGENT_SEARCH_SECONDS = 0.25


async def discover(
    nc: Client,
    plugin: str,
    members: Members,
    on_found: Callable[[Address], None],
    on_dropped: Callable[[], None],
) -> None:
    """`on_found` is called for every answer, so again and again for a worker that stays up."""

    async def answered(message: Msg) -> None:
        if address := address_in(message.data, plugin):
            on_found(address)
        elif not is_no_responders(message):
            on_dropped()

    inbox = found_subject(plugin, os.urandom(LinkState.ID_BYTES))
    with contextlib.suppress(NatsError):  # The client is closed, and nothing will be found.
        subscription = await nc.subscribe(inbox, cb=answered)
        try:
            while not members.is_closed:
                unstick_reconnect(nc)
                if nc.is_connected:
                    with contextlib.suppress(NatsError, OSError):
                        await nc.publish(ping_subject(plugin), reply=inbox)
                await _pause(members)
        finally:
            await subscription.unsubscribe()


async def _pause(members: Members) -> None:
    for _ in range(round(SEARCH_SECONDS / _URGENT_SEARCH_SECONDS)):
        await asyncio.sleep(_URGENT_SEARCH_SECONDS)
        if not members.available:
            # Wakes the waiting opens, which fail if no worker is due.
            return members.changed.fire()
