"""A `Client` over NATS, for providers on other machines. `nats_worker.py` is the other side.

pip install nats-py
nats-server & python nats_worker.py & python nats_client.py
"""

import asyncio
import dataclasses
import json
from typing import Self

import nats
from nats.aio.msg import Msg

import seqlane


class NatsClient:
    plugin_id = "remote"
    providers = (seqlane.Descriptor(ref="plugin/remote/echo"),)

    def __init__(self, url: str, idle_timeout: float = 30) -> None:
        self._url = url
        self._nats = nats.NATS()
        self._inbox = self._nats.new_inbox()
        self._cancels: set[asyncio.Task[None]] = set()
        # NATS does not tell when a worker dies, so silence has to.
        limits = seqlane.Limits(idle_timeout=idle_timeout)
        self.router = seqlane.Router(self.plugin_id, limits=limits, on_cancel=self._cancel)

    async def __aenter__(self) -> Self:
        await self._nats.connect(self._url, closed_cb=self._closed)
        await self._nats.subscribe(self._inbox, cb=self._receive)
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await asyncio.gather(*self._cancels, return_exceptions=True)
        await self._nats.close()

    @property
    def alive(self) -> bool:
        return self._nats.is_connected

    async def catalog(self) -> tuple[seqlane.Descriptor, ...]:
        return self.providers

    async def open(self, params: seqlane.OpenParams) -> bool:
        call = json.dumps(dataclasses.asdict(params) | {"inbox": self._inbox})
        try:
            answer = await self._nats.request("remote.open", call.encode(), timeout=10)
        except nats.errors.Error as error:
            raise seqlane.SidecarError(str(error), reason="provider_interrupted") from None
        return answer.data == b"accepted"

    async def _receive(self, message: Msg) -> None:
        self.router.feed_frame(message.data)

    async def _closed(self) -> None:
        self.router.disconnect("the NATS connection closed")

    def _cancel(self, stream_id: str) -> None:
        task = asyncio.create_task(self._nats.publish("remote.cancel", stream_id.encode()))
        self._cancels.add(task)
        task.add_done_callback(self._cancels.discard)


async def main() -> None:
    async with NatsClient("nats://127.0.0.1:4222") as client:
        provider = seqlane.Resolver([client]).resolve("plugin/remote/echo")
        request = seqlane.Request([seqlane.Message("user", "hello from another machine")])
        async with provider.stream(request) as stream:
            print((await stream.collect()).text)


if __name__ == "__main__":
    asyncio.run(main())
