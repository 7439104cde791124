"""Every host behind one shape: a context that starts the sender and gives an `open` function."""

import asyncio
import contextlib
import fcntl
import json
import os
import subprocess
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from pathlib import Path
from subprocess import PIPE
from typing import Any

import seqlane

from .baselines import stdlib_host
from .workloads import Rendered, stream_ids

Open = Callable[[list[str]], Awaitable[list[Any]]]

_INITIALIZE = b'{"id":1,"method":"extension/initialize"}\n'


def _command(arguments: list[object]) -> list[str]:
    return [sys.executable, "-S", str(Path(__file__).with_name("sender.py")), *map(str, arguments)]


def _open_frames(ids: list[str]) -> bytes:
    frames = ({"method": "open", "params": {"streamId": stream_id}} for stream_id in ids)
    return "".join(json.dumps(frame) + "\n" for frame in frames).encode()


@contextlib.asynccontextmanager
async def ours(*sender: object) -> AsyncIterator[Open]:
    async with seqlane.Sidecar("bench", _command(sender)) as sidecar:
        provider = seqlane.Resolver([sidecar]).resolve("plugin/bench/fake/x")
        request = seqlane.Request([seqlane.Message("user", "go")])

        async def open_streams(ids: list[str]) -> list[seqlane.Stream]:
            return await asyncio.gather(*(provider.stream(request, stream_id=id) for id in ids))

        yield open_streams


@contextlib.contextmanager
def piped(*sender: object) -> Iterator[tuple[int, Callable[[list[str]], None]]]:
    """The sender behind a pipe as large as seqlane's: its descriptor, and a way to send opens."""
    with subprocess.Popen(_command(sender), 0, stdin=PIPE, stdout=PIPE) as child:
        with contextlib.suppress(AttributeError):
            fcntl.fcntl(child.stdout, fcntl.F_SETPIPE_SZ, 1 << 20)
        child.stdin.write(_INITIALIZE)
        child.stdout.readline()
        yield child.stdout.fileno(), lambda ids: child.stdin.write(_open_frames(ids))


@contextlib.asynccontextmanager
async def msgspec(*sender: object) -> AsyncIterator[Open]:
    from .baselines.msgspec_host import OneStreamHost, RoutingHost

    with piped(*sender) as (fd, send_opens):

        async def open_streams(ids: list[str]) -> list[Any]:
            host = (OneStreamHost if len(ids) == 1 else RoutingHost)(fd, ids)
            send_opens(ids)
            return list(host.streams.values())

        yield open_streams
        asyncio.get_running_loop().remove_reader(fd)


@contextlib.asynccontextmanager
async def stdlib(*sender: object) -> AsyncIterator[Open]:
    child = await asyncio.create_subprocess_exec(
        *_command(sender), stdin=PIPE, stdout=PIPE, limit=stdlib_host.FRAME_LIMIT
    )
    child.stdin.write(_INITIALIZE)
    await child.stdout.readline()

    async def open_streams(ids: list[str]) -> list[Any]:
        child.stdin.write(_open_frames(ids))
        return [stdlib_host.stream(child.stdout)]

    yield open_streams
    child.stdin.close()
    await child.wait()


def drain(fd: int, wire_bytes: int) -> None:
    """Read the pipe and do nothing else: no loop, no decoding."""
    buffer = [bytearray(256 << 10)]
    while wire_bytes:
        wire_bytes -= os.readv(fd, buffer)


async def unread(open_streams: Open, reply: Rendered) -> seqlane.Stream:
    """One of our streams, with its whole reply waiting."""
    [stream] = await open_streams(stream_ids(1))
    while stream.stats.bytes < reply.text_bytes:
        await asyncio.sleep(0.01)
    return stream
