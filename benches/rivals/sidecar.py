"""seqlane with its default limits, and a generator for each stream."""

import contextlib
from collections.abc import AsyncIterator

import uvloop

import seqlane
from seqlane import Message, Request

from ..harness import command
from .common import SYSTEM_PROMPT, Reader, Weigh
from .replies import Plan, from_prompt, generate, to_prompt


def serve(folder: str) -> None:
    server = seqlane.serve.Server("rival", "1")
    server.provider("x")(lambda call: generate(from_prompt(call.request.messages[-1].content)))
    server.run(loop_factory=uvloop.new_event_loop)


@contextlib.asynccontextmanager
async def host(folder: str, module: str = __name__) -> AsyncIterator[Reader]:
    async def read(plan: Plan, weigh: Weigh) -> int:
        request = Request([Message("system", SYSTEM_PROMPT), Message("user", to_prompt(plan))])
        total = 0
        async with provider.stream(request) as stream:
            if plan.merged:
                async for text in stream.text():
                    total += weigh(text)
            else:
                async for chunk in stream:
                    total += weigh(chunk.text)
        return total

    async with seqlane.Sidecar("rival", command("rivals", module, folder)) as sidecar:
        provider = seqlane.Resolver([sidecar]).resolve("plugin/rival/x")
        yield Reader(read, sidecar.pid)
