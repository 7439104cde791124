"""How hosts find workers: each worker is a NATS service, which hosts ping again and again."""

import asyncio
import contextlib
import os
import re
from collections.abc import Callable
from typing import Any, cast

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.errors import Error as NatsError
from nats.micro.request import Handler
from nats.micro.service import Service as NatsService
from nats.micro.service import ServiceConfig

from .._core import Link, loads
from .._routing.members import Members
from ..serve._service import Service
from ._client import is_no_responders
from ._subjects import (
    WorkerAddress,
    found_subject,
    is_token,
    ping_subject,
    plugin_token,
    service_name,
)
from ._unstick import unstick_reconnect

# How often a host pings for workers: normally, and while it has none at all.
SEARCH_SECONDS = 2.0
_URGENT_SEARCH_SECONDS = 0.25

_WIRE_VERSION = "1"
_NUMBER = "(?:0|[1-9][0-9]*)"
_PLAIN_VERSION = re.compile(rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}")


class Listing:
    """A worker's registration as a NATS service, by which hosts learn its `address`."""

    def __init__(
        self, nc: Client, service: Service, name: str, stats: Callable[[], dict[str, int]]
    ) -> None:
        plugin = plugin_token(service.plugin_id)
        self._client = _ServiceClient(nc)
        # NATS wants a semantic version and a plain name, so the real ones are in the metadata.
        real = {"plugin": service.plugin_id, "version": service.version}
        config = ServiceConfig(
            name=service_name(plugin),
            version=service.version if _PLAIN_VERSION.fullmatch(service.version) else "0.0.0",
            description="A seqlane worker",
            metadata={"seqlane": _WIRE_VERSION, "worker": name, **real},
            stats_handler=lambda _: stats(),
        )
        self._service = NatsService(cast(Client, self._client), config)
        self.address = WorkerAddress(plugin, name, self._service.id)

    async def keep_until(self, stopping: asyncio.Event, on_request: Handler) -> None:
        """Stay registered until `stopping` is set. `on_request` gets the requests for a link."""
        with contextlib.suppress(NatsError, OSError):  # The client is closed.
            try:
                # The endpoint comes first, so that it is there for any host that finds the service.
                await self._service.add_endpoint(
                    name="link", subject=self.address.endpoint, handler=on_request
                )
                await self._service.start()
                await stopping.wait()
            finally:
                for subscription in self._client.subscriptions:
                    await subscription.unsubscribe()


class _ServiceClient:
    """A client wrapper for `nats.micro`, so that a service starts and stops with no round trip.

    A service's own `stop` gives up halfway if the broker does not answer, and leaves it listed.
    """

    def __init__(self, nc: Client) -> None:
        self.subscriptions: list[Subscription] = []
        self._nc = nc

    def __getattr__(self, name: str) -> Any:
        return getattr(self._nc, name)

    async def subscribe(self, *args: Any, **kwargs: Any) -> Subscription:
        self.subscriptions.append(await self._nc.subscribe(*args, **kwargs))
        return self.subscriptions[-1]

    async def flush(self) -> None:
        """Do nothing. The client sends its subscriptions by itself, and after each reconnect."""


def _address_in(answer: bytes, plugin: str) -> WorkerAddress | None:
    """Read a worker's address from its answer to a ping. An invalid answer gives `None`."""
    try:
        ping = loads(answer)
    except ValueError:
        return None
    match ping:
        case {"id": str(instance), "metadata": {"seqlane": version, "worker": str(name)}}:
            if version == _WIRE_VERSION and is_token(name) and is_token(instance):
                return WorkerAddress(plugin, name, instance)
    return None


async def discover(
    nc: Client,
    plugin: str,
    members: Members,
    on_found: Callable[[WorkerAddress], None],
    on_dropped: Callable[[], None],
) -> None:
    """Ping for a plugin's workers until `members` is closed.

    `on_found` is called for every answer, and so repeatedly for a worker that stays up.
    """

    async def answered(message: Msg) -> None:
        if address := _address_in(message.data, plugin):
            on_found(address)
        elif not is_no_responders(message):
            on_dropped()

    inbox = found_subject(plugin, os.urandom(Link.ID_BYTES))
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
    """Wait until the next ping is due."""
    for _ in range(round(SEARCH_SECONDS / _URGENT_SEARCH_SECONDS)):
        await asyncio.sleep(_URGENT_SEARCH_SECONDS)
        if not members.available:
            # This wakes the waiting opens, which fail if no worker is due.
            return members.changed.fire()
