"""A host for one stream of any chunk types: typed `decode_lines`, and one wake-up a read.

It checks the type of every field. It has no timeouts, budgets, statistics, reordering or RPC, and
neither keeps unknown chunk types nor repairs bad Unicode.
"""

import asyncio
import collections
import os
from collections.abc import AsyncIterator
from typing import Literal

import msgspec

from ..sidecars.frames import CHUNK, END
from .usage import Usage

READ_BYTES = 256 << 10


class ToolCall(msgspec.Struct, gc=False):
    id: str
    name: str
    arguments: str = ""
    thought_signature: str = ""


class Chunk(msgspec.Struct, rename="camel", gc=False):
    type: Literal["text", "reasoning", "tool_call_args_delta", "tool_call", "usage"]
    text: str = ""
    signature: str = ""
    tool_call: ToolCall | None = None
    arg_chars: int = 0
    usage: Usage | None = None


class Params(msgspec.Struct, gc=False, rename="camel"):
    stream_id: str
    seq: int = 0
    chunk: Chunk | None = None
    last_seq: int = 0


class Frame(msgspec.Struct, gc=False):
    jsonrpc: Literal["2.0"]
    method: Literal[CHUNK, END]
    params: Params


class Stream:
    def __init__(self, fd: int) -> None:
        self.fd, self.buffer, self.filled = fd, bytearray(4 * READ_BYTES), 0
        self.id, self.seq, self.done = "", 0, False
        self.decode_lines = msgspec.json.Decoder(Frame).decode_lines
        self.ready: collections.deque[list[Chunk]] = collections.deque()
        self.event = asyncio.Event()
        asyncio.get_running_loop().add_reader(fd, self.read)

    def read(self) -> None:
        view, start = memoryview(self.buffer), self.filled
        end = self.filled = start + os.readv(self.fd, [view[start : start + READ_BYTES]])
        if (cut := self.buffer.rfind(b"\n", start, end)) < 0:
            return
        batch, stream_id, seq = [], self.id, self.seq
        for frame in self.decode_lines(view[:cut]):
            params = frame.params
            if params.stream_id == stream_id and params.seq == seq + 1:
                seq += 1
                batch.append(params.chunk)
            else:
                self.done = True
        self.seq, self.filled = seq, end - cut - 1
        view[: self.filled] = view[cut + 1 : end]
        self.ready.append(batch)
        self.event.set()

    async def __aiter__(self) -> AsyncIterator[Chunk]:
        while self.ready or not self.done:
            await self.event.wait()
            self.event.clear()
            while self.ready:
                for chunk in self.ready.popleft():
                    yield chunk

    async def collect(self) -> Chunk:
        parts: list[str] = []
        while self.ready or not self.done:
            await self.event.wait()
            self.event.clear()
            while self.ready:
                parts += [chunk.text for chunk in self.ready.popleft() if chunk.type == "text"]
        return Chunk("text", "".join(parts))
