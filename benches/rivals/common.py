"""What the contenders share: the request, the reader, batching, and the start of a worker."""

import asyncio
import contextlib
import subprocess
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import NamedTuple, Self

import msgspec

from ..harness import command
from .replies import Plan, from_prompt, generate, to_prompt

SYSTEM_PROMPT = "You are a helpful assistant."
# A rival gathers about this much of an unpaced reply into one message.
BATCH_BYTES = 64 << 10

# A function that is given each text that a reader gets, such as `len`.
Weigh = Callable[[str], int]


class Reader(NamedTuple):
    """A host. `read` asks for a reply, and returns the sum of the weights of its texts."""

    read: Callable[[Plan, Weigh], Awaitable[int]]
    worker_pid: int | None

    @classmethod
    def of_stream(
        cls, stream: Callable[[Plan], AsyncIterator[str]], worker_pid: int | None
    ) -> Self:
        async def read(plan: Plan, weigh: Weigh) -> int:
            total = 0
            async for text in stream(plan):
                total += weigh(text)
            return total

        return cls(read, worker_pid)


class Turn(msgspec.Struct, gc=False):
    role: str
    content: str


class Question(msgspec.Struct, gc=False):
    """A rival's request, which has the same two messages as seqlane's."""

    id: int
    messages: list[Turn]

    @classmethod
    def of(cls, plan: Plan, id: int = 0) -> Self:
        return cls(id, [Turn("system", SYSTEM_PROMPT), Turn("user", to_prompt(plan))])

    def plan(self) -> Plan:
        return from_prompt(self.messages[-1].content)


async def batches(plan: Plan) -> AsyncIterator[list[str]]:
    """A reply in lists of pieces, each joined into one if the reader merges.

    A paced piece goes by itself, as waiting for more would delay it.
    """
    batch, most = [], 1 if plan.groups else max(BATCH_BYTES // plan.piece_bytes, 1)
    async for text in generate(plan):
        batch.append(text)
        if len(batch) == most:
            yield ["".join(batch)] if plan.merged else batch
            batch = []
    if batch:
        yield ["".join(batch)] if plan.merged else batch


@contextlib.contextmanager
def worker(module: str, folder: str) -> Iterator[int]:
    """Starts a module's worker, and gives its pid once it is ready."""
    with subprocess.Popen(command("rivals", module, folder), stdout=subprocess.PIPE) as child:
        try:
            assert child.stdout.readline(), f"the worker of {module} did not start"
            yield child.pid
        finally:
            child.kill()


async def serve_for_ever() -> None:
    """Tells the host that this worker is ready, and waits to be killed."""
    print(flush=True)
    await asyncio.Event().wait()
