"""A host for many slow streams: typed `decode_lines`, and one future for each chunk.

It has no timeouts, budgets, statistics, reordering or RPC, and a cancelled read may lose a chunk.
"""

import asyncio
import collections
import os
from typing import Literal, Self

import msgspec

from ..sidecars.frames import CHUNK, END


class Chunk(msgspec.Struct, gc=False):
    type: Literal["text", "reasoning"]
    text: str = ""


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
    __slots__ = ("loop", "ready", "seq", "waiter")

    def __init__(self) -> None:
        self.loop, self.seq = asyncio.get_running_loop(), 0
        self.ready: collections.deque[asyncio.Future[Chunk]] = collections.deque()
        self.waiter: asyncio.Future[Chunk] | None = None

    def __aiter__(self) -> Self:
        return self

    def __anext__(self) -> asyncio.Future[Chunk]:
        if self.ready:
            return self.ready.popleft()
        self.waiter = waiter = asyncio.Future(loop=self.loop)
        return waiter

    def queue(self) -> asyncio.Future[Chunk]:
        self.ready.append(future := self.loop.create_future())
        return future


class Host:
    def __init__(self, fd: int) -> None:
        self.fd, self.rest = fd, b""
        self.streams: dict[str, Stream] = {}
        self.decode_lines = msgspec.json.Decoder(Frame).decode_lines
        asyncio.get_running_loop().add_reader(fd, self.read)

    def register(self, stream_id: str) -> Stream:
        return self.streams.setdefault(stream_id, Stream())

    def read(self) -> None:
        lines, _, self.rest = (self.rest + os.read(self.fd, 120 << 10)).rpartition(b"\n")
        streams = self.streams
        for frame in self.decode_lines(lines):
            params = frame.params
            stream = streams[params.stream_id]
            waiter, stream.waiter = stream.waiter or stream.queue(), None
            if params.seq == stream.seq + 1:
                stream.seq += 1
                waiter.set_result(params.chunk)
            elif params.chunk is None and params.last_seq == stream.seq:
                waiter.set_exception(StopAsyncIteration())
            else:
                waiter.set_exception(ValueError("out of order"))
