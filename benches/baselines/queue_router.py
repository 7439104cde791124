"""What a host with its own transport would write in place of `Router`: a dict and a queue."""

import asyncio
from collections.abc import AsyncIterator

WINDOW = 256


class QueueStream:
    def __init__(self) -> None:
        self.pending, self.next_seq, self.queue = {}, 1, asyncio.Queue()

    async def __aiter__(self) -> AsyncIterator[object]:
        get = self.queue.get
        while (chunk := await get()) is not None:
            yield chunk


class QueueRouter:
    def __init__(self) -> None:
        self.streams: dict[str, QueueStream] = {}

    def open(self, stream_id: str) -> QueueStream:
        return self.streams.setdefault(stream_id, QueueStream())

    def route_chunk(self, stream_id: str, seq: int, chunk: object) -> None:
        if (stream := self.streams.get(stream_id)) is None:
            return
        if seq == stream.next_seq:
            pending, put = stream.pending, stream.queue.put_nowait
            put(chunk)
            seq += 1
            while seq in pending:
                put(pending.pop(seq))
                seq += 1
            stream.next_seq = seq
        elif seq >= stream.next_seq + WINDOW:
            raise ValueError(f"chunk {seq} is outside the reorder window")
        elif seq > stream.next_seq:
            stream.pending.setdefault(seq, chunk)

    def route_end(self, stream_id: str, last_seq: int) -> None:
        self.streams.pop(stream_id).queue.put_nowait(None)
