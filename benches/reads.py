"""The ways to read a stream. The first three return the number of characters that they saw."""

import zlib
from typing import Any


async def chunks(stream: Any) -> int:
    chars = 0
    async for chunk in stream:
        chars += len(chunk.text)
    return chars


async def batches(stream: Any) -> int:
    chars = 0
    async for batch in stream.batches():
        for chunk in batch:
            chars += len(chunk.text)
    return chars


async def text(stream: Any) -> int:
    chars = 0
    async for piece in stream.text():
        chars += len(piece)
    return chars


async def keep(stream: Any) -> list[str]:
    """Returns the text of every chunk, and so holds the whole reply in memory."""
    return [chunk.text async for chunk in stream]


async def checksum(stream: Any, read: object) -> int:
    """The CRC-32 of what `read`, which is `text` or `chunks`, would see."""
    pieces = stream.text() if read is text else (chunk.text async for chunk in stream)
    crc = 0
    async for piece in pieces:
        crc = zlib.crc32(piece.encode(), crc)
    return crc
