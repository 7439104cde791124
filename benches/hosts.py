"""seqlane's host and the baselines' hosts.

Each is a context manager that starts a sidecar, and gives a function that opens streams on it.
"""

import asyncio
import contextlib
import fcntl
import json
import subprocess
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from subprocess import PIPE
from typing import Any

import seqlane

from .harness import command
from .sidecars.frames import OPEN, PLUGIN_ID, REF
from .workloads import Rendered, stream_ids

# A function that takes stream ids and perhaps a prompt, and returns the streams.
Open = Callable[..., Awaitable[list[Any]]]


def canned(*arguments: object) -> list[str]:
    return command("sidecars.canned", *arguments)


def replaying(reply: Rendered) -> list[str]:
    return canned("file", reply.path, len(reply.chars))


def provider_of(client: Any) -> seqlane.Provider:
    return seqlane.Resolver([client]).resolve(REF)


@contextlib.asynccontextmanager
async def ours(argv: list[str], **limits: Any) -> AsyncIterator[Open]:
    async with seqlane.Sidecar(PLUGIN_ID, argv, limits=seqlane.Limits(**limits)) as sidecar:
        provider = provider_of(sidecar)

        async def open_streams(ids: list[str], prompt: str = "go") -> list[seqlane.Stream]:
            request = seqlane.Request([seqlane.Message("user", prompt)])
            return await asyncio.gather(*(provider.stream(request, stream_id=id) for id in ids))

        yield open_streams


class Child:
    """A baseline's sidecar, behind pipes as large as seqlane's."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self.input, self.output = process.stdout.fileno(), process.stdin.fileno()
        self._stdin = process.stdin
        for fd in (self.input, self.output):
            with contextlib.suppress(AttributeError):  # Only Linux can resize a pipe.
                fcntl.fcntl(fd, fcntl.F_SETPIPE_SZ, 1 << 20)
        self._send(id=0, method="extension/initialize", params={})
        process.stdout.readline()

    def open(self, ids: list[str], prompt: str = "go") -> None:
        """Send opens that ask for no answer."""
        request = {"messages": [{"role": "user", "content": prompt}], "tools": [], "maxTokens": 0}
        for id in ids:
            self._send(method=OPEN, params={"streamId": id, "request": request})

    def _send(self, **fields: object) -> None:
        frame = json.dumps({"jsonrpc": "2.0", **fields}, separators=(",", ":"))
        self._stdin.write(frame.encode() + b"\n")


@contextlib.contextmanager
def spawned(argv: list[str]) -> Iterator[Child]:
    with subprocess.Popen(argv, 0, stdin=PIPE, stdout=PIPE) as process:
        child = Child(process)
        yield child
        asyncio.get_running_loop().remove_reader(child.input)


@contextlib.asynccontextmanager
async def msgspec_for_text(argv: list[str]) -> AsyncIterator[Open]:
    from .baselines.bulk_host import OneStreamHost, RoutingHost

    with spawned(argv) as child:

        async def open_streams(ids: list[str], prompt: str = "go") -> list[Any]:
            host = (OneStreamHost if len(ids) == 1 else RoutingHost)(child.input, ids)
            child.open(ids, prompt)
            return list(host.streams.values())

        yield open_streams


@contextlib.asynccontextmanager
async def msgspec_for_tokens(argv: list[str]) -> AsyncIterator[Open]:
    from .baselines.token_host import Host

    with spawned(argv) as child:
        host = Host(child.input)

        async def open_streams(ids: list[str]) -> list[Any]:
            child.open(ids)
            return [host.register(id) for id in ids]

        yield open_streams


@contextlib.asynccontextmanager
async def msgspec_for_any_chunk(argv: list[str]) -> AsyncIterator[Open]:
    from .baselines.chunk_host import Stream

    with spawned(argv) as child:
        stream = Stream(child.input)

        async def open_streams(ids: list[str]) -> list[Any]:
            [stream.id] = ids
            child.open(ids)
            return [stream]

        yield open_streams


async def unread(open_streams: Open, reply: Rendered, index: int = 0) -> seqlane.Stream:
    """Opens a connection's stream number `index`, and returns it once its whole reply waits."""
    [stream] = await open_streams([stream_ids(index + 1)[index]])
    while stream.stats.bytes < reply.text_bytes:
        await asyncio.sleep(0.01)
    return stream
