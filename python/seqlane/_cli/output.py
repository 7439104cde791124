"""Writes the reply to stdout, and everything else to stderr."""

import asyncio
import contextlib
import os
import select
import sys

_STDOUT = 1


async def write(data: bytes) -> None:
    """A slow reader of stdout must not keep the loop from draining the sidecar.

    Making stdout non-blocking would do the same to whoever shares it, as stderr does after `2>&1`.
    So this writes only as much as a ready pipe is sure to take.
    """
    rest = memoryview(data)
    while rest:
        if not select.select([], [_STDOUT], [], 0)[1]:
            await _stdout_ready()
        rest = rest[os.write(_STDOUT, rest[: select.PIPE_BUF]) :]


def say(line: str) -> None:
    """A closed stderr costs only the diagnostics."""
    with contextlib.suppress(OSError):
        print(line, file=sys.stderr, flush=True)


async def _stdout_ready() -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_writer(_STDOUT, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_writer(_STDOUT)
