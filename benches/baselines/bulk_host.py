"""A host for long replies, tuned as far as plain Python goes.

It reads into one buffer from `loop.add_reader`, decodes with msgspec's typed `decode_lines`, and
wakes a reader once for each read. Like seqlane, it never pauses the pipe, and takes up to 480 KiB
from it at a time. It has no timeouts, byte budgets or statistics.
"""

import asyncio
import collections
import os
from collections.abc import AsyncIterator
from typing import Literal

import msgspec

from ..sidecars.frames import CHUNK, END

WINDOW = 256
FRAME_LIMIT = 8 << 20
READ_BYTES = 480 << 10


class Chunk(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    type: Literal["text", "reasoning"]
    text: str = ""


class ChunkParams(msgspec.Struct, gc=False, forbid_unknown_fields=True, rename="camel"):
    stream_id: str
    seq: int
    chunk: Chunk


class EndParams(msgspec.Struct, gc=False, forbid_unknown_fields=True, rename="camel"):
    stream_id: str
    last_seq: int


class ChunkFrame(msgspec.Struct, gc=False, tag_field="method", tag=CHUNK):
    jsonrpc: Literal["2.0"]
    params: ChunkParams


class EndFrame(msgspec.Struct, gc=False, tag_field="method", tag=END):
    jsonrpc: Literal["2.0"]
    params: EndParams


class Reader:
    """Reads whole lines of frames from a pipe."""

    def __init__(self, fd: int) -> None:
        self.fd, self.loop = fd, asyncio.get_running_loop()
        self.buffer, self.filled = bytearray(2 * READ_BYTES), 0
        self.decode_lines = msgspec.json.Decoder(ChunkFrame | EndFrame).decode_lines
        os.set_blocking(fd, False)

    def read(self) -> list[ChunkFrame | EndFrame]:
        start, buffer = self.filled, self.buffer
        if start > FRAME_LIMIT:
            raise ValueError("frame too large")
        if len(buffer) < start + READ_BYTES:
            buffer = self.buffer = buffer + bytes(len(buffer))
        view = memoryview(buffer)
        end = self.filled = start + os.readv(self.fd, [view[start : start + READ_BYTES]])
        if end == start:
            raise ConnectionError("sidecar closed its output mid-stream")
        cut = buffer.rfind(b"\n", start, end)
        if cut < 0:
            return []
        frames = self.decode_lines(view[:cut])
        self.filled = end - cut - 1
        view[: self.filled] = view[cut + 1 : end]
        return frames


class Stream:
    """One reply, which is read a chunk at a time with `async for`, or merged with `text()`."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.pending, self.next_seq, self.last_seq = {}, 1, None
        self.ready = collections.deque()
        self.waiter = self.error = None
        self.done = False

    def publish(self, batch: list[Chunk]) -> None:
        if batch:
            self.ready.append(batch)
        self.done = self.error or (self.last_seq is not None and self.next_seq > self.last_seq)
        if (self.ready or self.done) and self.waiter and not self.waiter.done():
            self.waiter.set_result(None)

    async def batches(self) -> AsyncIterator[list[Chunk]]:
        while self.ready or not self.done:
            if self.ready:
                yield self.ready.popleft()
                continue
            self.waiter = self.loop.create_future()
            await self.waiter
        if self.error:
            raise self.error

    async def __aiter__(self) -> AsyncIterator[Chunk]:
        async for batch in self.batches():
            for chunk in batch:
                yield chunk

    async def text(self) -> AsyncIterator[str]:
        async for batch in self.batches():
            yield "".join([chunk.text for chunk in batch if chunk.type == "text"])


class OneStreamHost(Reader):
    """A host for a single stream, which can keep that stream's state in local variables."""

    def __init__(self, fd: int, stream_ids: list[str]) -> None:
        super().__init__(fd)
        [self.stream_id], self.stream = stream_ids, Stream()
        self.streams = {self.stream_id: self.stream}
        self.loop.add_reader(fd, self.on_readable)

    def on_readable(self) -> None:
        stream = self.stream
        if stream.done:
            self.loop.remove_reader(self.fd)
            return
        try:
            stream.publish(self.route(self.read()))
        except BlockingIOError:
            return
        except Exception as error:
            stream.error = error
            stream.publish([])

    def route(self, frames: list[ChunkFrame | EndFrame]) -> list[Chunk]:
        stream, stream_id = self.stream, self.stream_id
        out, pending, next_seq = [], stream.pending, stream.next_seq
        for frame in frames:
            params = frame.params
            if params.stream_id != stream_id:
                continue
            if type(frame) is not ChunkFrame:
                stream.last_seq = params.last_seq
            elif (seq := params.seq) == next_seq:
                out.append(params.chunk)
                next_seq += 1
                while pending and next_seq in pending:
                    out.append(pending.pop(next_seq))
                    next_seq += 1
            elif seq >= next_seq + WINDOW:
                raise ValueError(f"chunk {seq} is outside the reorder window")
            elif seq > next_seq:
                pending[seq] = params.chunk
        stream.next_seq = next_seq
        return out


class RoutingHost(Reader):
    """A host for many streams, which wakes each one that a read touched once."""

    def __init__(self, fd: int, stream_ids: list[str]) -> None:
        super().__init__(fd)
        self.streams = {stream_id: Stream() for stream_id in stream_ids}
        self.loop.add_reader(fd, self.on_readable)

    def on_readable(self) -> None:
        find, touched = self.streams.get, collections.defaultdict(list)
        for frame in self.read():
            params = frame.params
            if (stream := find(params.stream_id)) is None:
                continue
            out = touched[stream]
            if type(frame) is not ChunkFrame:
                stream.last_seq = params.last_seq
            elif (seq := params.seq) == stream.next_seq:
                out.append(params.chunk)
                seq += 1
                while stream.pending and seq in stream.pending:
                    out.append(stream.pending.pop(seq))
                    seq += 1
                stream.next_seq = seq
            elif seq >= stream.next_seq + WINDOW:
                raise ValueError(f"chunk {seq} is outside the reorder window")
            elif seq > stream.next_seq:
                stream.pending[seq] = params.chunk
        for stream, batch in touched.items():
            stream.publish(batch)
