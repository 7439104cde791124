"""Serves `nats_client.py`. Start as many as you like: the queue group gives each open to one."""

import asyncio
import json
import re
from typing import Any

import nats
from nats.aio.msg import Msg


class Worker:
    def __init__(self) -> None:
        self.nats = nats.NATS()
        self.replies: dict[str, asyncio.Task[None]] = {}

    async def serve(self, url: str) -> None:
        await self.nats.connect(url)
        await self.nats.subscribe("remote.open", queue="workers", cb=self.open)
        await self.nats.subscribe("remote.cancel", cb=self.cancel)
        await self.nats.flush()
        print("ready", flush=True)
        await asyncio.Event().wait()

    async def open(self, message: Msg) -> None:
        call = json.loads(message.data)
        task = self.replies[call["stream_id"]] = asyncio.create_task(self.reply(call))
        task.add_done_callback(lambda _: self.replies.pop(call["stream_id"]))
        await message.respond(b"accepted")

    async def cancel(self, message: Msg) -> None:
        if task := self.replies.get(message.data.decode()):
            task.cancel()

    async def reply(self, call: dict[str, Any]) -> None:
        """Echoes the prompt word by word. A real worker would call its model here."""
        words = re.findall(r"\S+|\s+", call["request"]["messages"][-1]["content"])
        for seq, word in enumerate(words, 1):
            await self.send(call, "chunk", seq=seq, chunk={"type": "text", "text": word})
        await self.send(call, "end", lastSeq=len(words))

    async def send(self, call: dict[str, Any], kind: str, **params: Any) -> None:
        method, params = (
            f"extension/provider/stream/{kind}",
            {"streamId": call["stream_id"]} | params,
        )
        frame = {"jsonrpc": "2.0", "method": method, "params": params}
        await self.nats.publish(call["inbox"], json.dumps(frame).encode())


if __name__ == "__main__":
    asyncio.run(Worker().serve("nats://127.0.0.1:4222"))
