"""A worker as a NATS service: what it tells of itself, and how a host reads that."""

import asyncio
import contextlib
import re
from collections.abc import Callable
from typing import Any, cast

from nats.aio.client import Client
from nats.aio.subscription import Subscription
from nats.errors import Error as NatsError
from nats.micro.request import Handler
from nats.micro.service import Service as NatsService
from nats.micro.service import ServiceConfig

from .._core import loads
from ..serve._service import Service
from ._subjects import Address, is_token, plugin_token, service_name

_WIRE_VERSION = "1"
_NUMBER = "(?:0|[1-9][0-9]*)"
_PLAIN_VERSION = re.compile(rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}")


class Listing:
    """Lets hosts find a worker at `address`."""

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
        self.address = Address(plugin, name, self._service.id)

    async def keep_until(self, stopping: asyncio.Event, on_request: Handler) -> None:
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
    """The client as `nats.micro` sees it, so that a service starts and stops with no round trip.

    Its own `stop` gives up halfway if the broker does not answer, and the service stays listed.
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
        """The client sends the subscriptions by itself, and again after a reconnect."""


def address_in(answer: bytes, plugin: str) -> Address | None:
    """The worker that sent this answer to a ping, if it is one."""
    try:
        ping = loads(answer)
    except ValueError:
        return None
    match ping:
        case {"id": str(instance), "metadata": {"seqlane": version, "worker": str(name)}}:
            if version == _WIRE_VERSION and is_token(name) and is_token(instance):
                return Address(plugin, name, instance)
    return None
