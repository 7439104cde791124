"""The host that a Python user would write today: readline, json.loads, a dict and a queue."""

import asyncio
import json
from collections.abc import AsyncIterator

WINDOW = QUEUE = 256
FRAME_LIMIT = 8 << 20


async def pump(stdout: asyncio.StreamReader, queue: asyncio.Queue) -> None:
    pending, next_seq, last_seq = {}, 1, None
    try:
        while last_seq is None or next_seq <= last_seq:
            line = await stdout.readline()
            if not line:
                raise ConnectionError("sidecar closed its output mid-stream")
            frame = json.loads(line)
            params = frame["params"]
            if frame["method"] == "extension/provider/stream/chunk":
                seq = params["seq"]
                if seq >= next_seq + WINDOW:
                    raise ValueError(f"chunk {seq} is outside the reorder window")
                if seq >= next_seq:
                    pending[seq] = params["chunk"]
                while next_seq in pending:
                    await queue.put(pending.pop(next_seq))
                    next_seq += 1
            elif frame["method"] == "extension/provider/stream/end":
                last_seq = params["lastSeq"]
    except Exception as error:
        await queue.put(error)
    else:
        await queue.put(None)


async def stream(stdout: asyncio.StreamReader) -> AsyncIterator[dict]:
    """Yield the chunks, as dicts, in seq order."""
    queue = asyncio.Queue(QUEUE)
    task = asyncio.create_task(pump(stdout, queue))
    try:
        while (item := await queue.get()) is not None:
            if isinstance(item, Exception):
                raise item
            yield item
    finally:
        task.cancel()
