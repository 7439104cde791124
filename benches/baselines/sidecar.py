"""A sidecar in plain Python and msgspec, which runs the same generator as the `serve` sidecar.

One reused Struct is encoded into a buffer, which is written when the loop turns or at 64 KiB, with
back-pressure. Requests are decoded into typed Structs. It has no cancelling, errors, redaction,
splitting of oversized text, chunk objects or checks on the handshake.
"""

import asyncio
import os
from typing import Any, Literal

import msgspec

from ..memory import settle_allocator
from ..sidecars.frames import CHUNK, END, HELLO, OPEN
from ..sidecars.model import generate

STDIN, STDOUT = 0, 1
BUFFER_BYTES = 64 << 10

# This hello makes the host send any number of opens at once, as it does to a `serve` sidecar.
SEQLANE_HELLO = HELLO | {"seqlane": {"extensions": [], "maxFrameBytes": 8 << 20}}


class ToolCall(msgspec.Struct, gc=False):
    id: str
    name: str
    arguments: str


class Message(msgspec.Struct, gc=False):
    role: Literal["system", "user", "assistant", "tool"]
    content: str = ""
    images: tuple[str, ...] = ()
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str = ""


class Tool(msgspec.Struct, gc=False):
    name: str
    parameters: dict[str, Any]
    description: str = ""


class Request(msgspec.Struct, rename="camel", gc=False):
    messages: list[Message]
    tools: list[Tool]
    max_tokens: int


class Open(msgspec.Struct, rename="camel", gc=False):
    stream_id: str = ""
    request: Request | None = None


class Inbound(msgspec.Struct, gc=False):
    method: str
    params: Open
    id: int | None = None


class Text(msgspec.Struct, tag="text", gc=False):
    text: str


class Numbered(msgspec.Struct, rename="camel", gc=False):
    stream_id: str
    seq: int
    chunk: Text


class Outbound(msgspec.Struct, gc=False):
    jsonrpc: str
    method: str
    params: Numbered


class Sidecar:
    def __init__(self) -> None:
        self.inbox, self.outbox, self.flush_due = bytearray(), bytearray(), False
        self.room, self.closed = asyncio.Event(), asyncio.Event()
        self.decode_lines = msgspec.json.Decoder(Inbound).decode_lines
        self.encode_into = msgspec.json.Encoder().encode_into
        self.tasks: set[asyncio.Task[None]] = set()

    async def run(self) -> None:
        self.loop = asyncio.get_running_loop()
        os.set_blocking(STDOUT, False)
        self.loop.add_reader(STDIN, self.read)
        await self.closed.wait()

    def read(self) -> None:
        if not (data := os.read(STDIN, 120 << 10)):
            self.closed.set()
            return
        self.inbox += data
        if not (cut := self.inbox.rfind(b"\n", -len(data)) + 1):
            return
        frames = self.decode_lines(memoryview(self.inbox)[:cut])
        del self.inbox[:cut]
        for frame in frames:
            if frame.id is not None:
                is_hello = frame.method == "extension/initialize"
                self.send(id=frame.id, result=SEQLANE_HELLO if is_hello else {"accepted": True})
            if frame.method == OPEN:
                self.tasks.add(task := self.loop.create_task(self.reply(frame.params)))
                task.add_done_callback(self.tasks.discard)

    async def reply(self, call: Open) -> None:
        params = Numbered(call.stream_id, 0, chunk := Text(""))
        frame, outbox, encode_into = Outbound("2.0", CHUNK, params), self.outbox, self.encode_into
        async for chunk.text in generate(call):
            params.seq += 1
            encode_into(frame, outbox, -1)
            outbox += b"\n"
            if not self.flush_due:
                self.flush_soon()
            while len(outbox) >= BUFFER_BYTES:
                await self.room.wait()
        self.send(method=END, params={"streamId": call.stream_id, "lastSeq": params.seq})

    def send(self, **fields: object) -> None:
        self.outbox += msgspec.json.encode({"jsonrpc": "2.0", **fields}) + b"\n"
        if not self.flush_due:
            self.flush_soon()

    def flush_soon(self) -> None:
        self.flush_due = True
        self.loop.call_soon(self.flush)

    def flush(self, was_full: bool = False) -> None:
        if was_full:
            self.loop.remove_writer(STDOUT)
        try:  # noqa: SIM105 (`suppress` would slow the baseline.)
            del self.outbox[: os.write(STDOUT, self.outbox)]
        except BlockingIOError:
            pass
        if self.outbox:
            self.loop.add_writer(STDOUT, self.flush, True)
            return
        self.flush_due = False
        self.room.set()
        self.room.clear()


if __name__ == "__main__":
    settle_allocator()
    asyncio.run(Sidecar().run())
