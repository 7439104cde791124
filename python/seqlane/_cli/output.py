"""Writes the reply to stdout, and everything else to stderr."""

import asyncio
import contextlib
import os
import select
import sys

_STDOUT = 1


async def write(data: bytes) -> None:
    """Write to stdout without blocking the loop, which has to keep reading the sidecar.

    Making stdout non-blocking would affect whoever shares it, as stderr does after `2>&1`. So this
    writes only as much at a time as a ready pipe is sure to take.
    """
    rest = memoryview(data)
    while rest:
        if not select.select([], [_STDOUT], [], 0)[1]:
            await _stdout_ready()
        rest = rest[os.write(_STDOUT, rest[: select.PIPE_BUF]) :]


def say(line: str) -> None:
    """Print a line on stderr, and ignore it if stderr is closed."""
    with contextlib.suppress(OSError):
        print(line, file=sys.stderr, flush=True)


async def _stdout_ready() -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_writer(_STDOUT, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_writer(_STDOUT)
