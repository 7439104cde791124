"""Hosts that make whole calls: build a request, open a stream, and collect its reply."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import seqlane

from . import hosts
from .prompts import Parts
from .sidecars.canned import WORD
from .sidecars.frames import PLUGIN_ID

SIDECAR = hosts.canned("replies")

# A function that takes a request and perhaps a stream id, and returns the reply.
Call = Callable[..., Awaitable[Any]]


@dataclass(frozen=True)
class Load:
    """The calls of one round: their request, the length of their replies, and their number."""

    prompt: Callable[[ModuleType], Parts]
    chunks: int
    at_once: int
    calls_each: int
    # An agent keeps its messages and tools from call to call; a gateway builds them anew.
    kept: bool = False


class Caller:
    """Makes the calls of a `Load` through one host, and checks each reply."""

    def __init__(self, load: Load, values: ModuleType, call: Call) -> None:
        self._load, self._values, self._call = load, values, call
        self._kept = load.prompt(values) if load.kept else None

    async def request_checksum(self) -> str:
        return (await self._call(self._request(), "check")).text

    async def cpu_a_call(self) -> float:
        """The microseconds of CPU that a call takes, with several going at once."""
        load, began = self._load, time.process_time()
        await asyncio.gather(*(self._calls(load.calls_each) for _ in range(load.at_once)))
        return (time.process_time() - began) * 1e6 / (load.at_once * load.calls_each)

    async def longest_block(self) -> float:
        """The most microseconds of CPU between two turns of the loop, during one call."""
        task, longest = asyncio.create_task(self._calls(1)), 0.0
        while not task.done():
            began = time.process_time()
            await asyncio.sleep(0)
            longest = max(longest, time.process_time() - began)
        await task
        return longest * 1e6

    def _request(self) -> Any:
        messages, tools = self._kept or self._load.prompt(self._values)
        return self._values.Request(messages, tools=tools, max_tokens=self._load.chunks)

    async def _calls(self, count: int) -> None:
        chunks = self._load.chunks
        for _ in range(count):
            reply = await self._call(self._request())
            assert reply.text == WORD * chunks and reply.usage.completion_tokens == chunks


def sidecar() -> seqlane.Sidecar:
    return seqlane.Sidecar(PLUGIN_ID, SIDECAR)


@contextlib.asynccontextmanager
async def ours(load: Load, make_client: Callable[[], Any] = sidecar) -> AsyncIterator[Caller]:
    async with make_client() as client:
        provider = hosts.provider_of(client)

        async def call(request: seqlane.Request, id: str | None = None) -> seqlane.Reply:
            async with provider.stream(request, stream_id=id) as stream:
                return await stream.collect()

        yield Caller(load, seqlane, call)


@contextlib.asynccontextmanager
async def msgspec(load: Load) -> AsyncIterator[Caller]:
    from .baselines import call_host

    with hosts.spawned(SIDECAR) as child:
        yield Caller(load, call_host, call_host.Host(child.input, child.output).call)
