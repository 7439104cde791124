"""The model behind every worker, and the start of a worker."""

import asyncio
import contextlib
import subprocess
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator

import msgspec

from ..harness import command

TOKEN = " word"
PARAGRAPH = 'The reader returns a "value", and the writer waits until it has room for more. '
PIECE = (PARAGRAPH * 4)[:256]
STEP_SECONDS = 0.02
# What a rival may put in one message.
BATCH = 256
SYSTEM_PROMPT = "You are a helpful assistant."

# Takes a load's name and a number of chunks, and gives the length of the reply.
Read = Callable[[str, int], Awaitable[int]]


class Turn(msgspec.Struct, gc=False):
    role: str
    content: str


class Question(msgspec.Struct):
    id: int
    messages: list[Turn]
    count: int

    @classmethod
    def of(cls, load: str, count: int, id: int = 0) -> "Question":
        return cls(id, [Turn("system", SYSTEM_PROMPT), Turn("user", load)], count)

    @property
    def load(self) -> str:
        return self.messages[-1].content


class Pace:
    """Gives each stream a token every `STEP_SECONDS`, in groups that are spread over that time."""

    def __init__(self, groups: int) -> None:
        self._groups: list[list[asyncio.Future[str]]] = [[] for _ in range(groups)]
        self._joined = self._turn = 0
        self._due: float | None = None

    async def tokens(self, count: int) -> AsyncIterator[str]:
        loop, self._joined = asyncio.get_running_loop(), self._joined + 1
        group = self._groups[self._joined % len(self._groups)]
        for _ in range(count):
            group.append(token := loop.create_future())
            if self._due is None:
                self._due = time.monotonic()
                loop.call_soon(self._step, loop)
            yield await token

    def _step(self, loop: asyncio.AbstractEventLoop) -> None:
        if not any(self._groups):
            self._due = None
            return
        self._turn += 1
        group = self._groups[self._turn % len(self._groups)]
        for token in group:
            token.set_result(TOKEN)
        group.clear()
        self._due = max(self._due + STEP_SECONDS / len(self._groups), time.monotonic())
        loop.call_later(self._due - time.monotonic(), self._step, loop)


PACES = {"in step": Pace(1), "spread": Pace(20)}


def generate(load: str, count: int) -> AsyncIterator[str]:
    if load in PACES:
        return PACES[load].tokens(count)
    return _at_once(TOKEN if load == "calls" else PIECE, count)


async def _at_once(text: str, count: int) -> AsyncIterator[str]:
    for _ in range(count):
        yield text


async def batches(load: str, count: int) -> AsyncIterator[list[str]]:
    """For a rival with a connection for each stream, where a paced token has to go by itself."""
    batch, most = [], 1 if load in PACES else BATCH
    async for text in generate(load, count):
        batch.append(text)
        if len(batch) == most:
            yield batch
            batch = []
    if batch:
        yield batch


def reading(stream: Callable[[str, int], AsyncIterator[str]]) -> Read:
    async def read(load: str, count: int) -> int:
        length = 0
        async for text in stream(load, count):
            length += len(text)
        return length

    return read


@contextlib.contextmanager
def worker(rival: str, folder: str) -> Iterator[int]:
    """Gives the pid of a worker that is ready."""
    with subprocess.Popen(command("rivals", rival, folder), stdout=subprocess.PIPE) as child:
        try:
            child.stdout.readline()
            yield child.pid
        finally:
            child.kill()


async def ready_for_ever() -> None:
    print(flush=True)
    await asyncio.Event().wait()
