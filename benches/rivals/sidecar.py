"""seqlane, with its defaults."""

import contextlib
from collections.abc import AsyncIterator

import uvloop

import seqlane
from seqlane import Message, Request

from ..harness import command
from .model import SYSTEM_PROMPT, Read, generate


def serve(folder: str) -> None:
    server = seqlane.serve.Server("rival", "1")
    register = server.provider("x")
    register(lambda call: generate(call.request.messages[-1].content, call.request.max_tokens))
    server.run(loop_factory=uvloop.new_event_loop)


@contextlib.asynccontextmanager
async def host(folder: str) -> AsyncIterator[tuple[int, Read]]:
    async def read(load: str, count: int) -> int:
        request = Request(
            [Message("system", SYSTEM_PROMPT), Message("user", load)], max_tokens=count
        )
        length = 0
        async with provider.stream(request) as stream:
            if load == "merged":
                async for text in stream.text():
                    length += len(text)
            else:
                async for chunk in stream:
                    length += len(chunk.text)
        return length

    async with seqlane.Sidecar("rival", command("rivals", "sidecar", folder)) as sidecar:
        provider = seqlane.Resolver([sidecar]).resolve("plugin/rival/x")
        yield sidecar.pid, read
