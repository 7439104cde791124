"""Long replies that a real generator makes while the host reads them."""

import time
import zlib
from typing import Any

from . import reads
from .harness import command
from .memory import MB
from .sidecars.model import Order
from .workloads import stream_ids

SERVED = command("sidecars.served")


async def speed(host: Any, sidecar: list[str], order: Order) -> float:
    """MB/s from the open to the last chunk, by `async for`."""
    async with host(sidecar) as open_streams:
        began = time.perf_counter()
        characters = await reads.chunks(*await open_streams(stream_ids(1), order.prompt()))
        seconds = time.perf_counter() - began
    assert characters == order.length()
    return len(order.text().encode()) / MB / seconds


async def verify(host: Any, sidecar: list[str], order: Order) -> None:
    async with host(sidecar) as open_streams:
        [stream] = await open_streams(stream_ids(1), order.prompt())
        assert await reads.checksum(stream, reads.text) == zlib.crc32(order.text().encode())
