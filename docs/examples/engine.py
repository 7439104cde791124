"""A sidecar around an engine that makes a token for every running stream in each step.

seqlane ask --plugin engine --prompt "one word in each step" -- python engine.py

The "model" says the prompt back, a word at a time. Put a real forward pass in `Engine.step`.
"""

import asyncio
import contextlib
import dataclasses
from collections.abc import AsyncIterator, Iterator

import seqlane
from seqlane.serve import ReplyWriter

STEP_SECONDS = 0.02


@dataclasses.dataclass(eq=False)
class Sequence:
    """One request in the engine's batch."""

    tokens: Iterator[str]
    writer: ReplyWriter
    finished: asyncio.Event = dataclasses.field(default_factory=asyncio.Event)


class Engine:
    """Steps all of its sequences together, for as long as it has any."""

    def __init__(self) -> None:
        self._batch: set[Sequence] = set()
        self._has_work = asyncio.Event()

    async def generate(self, prompt: str, writer: ReplyWriter) -> None:
        sequence = Sequence((word + " " for word in prompt.split()), writer)
        self._batch.add(sequence)
        self._has_work.set()
        try:
            await sequence.finished.wait()
        finally:  # Also when the host cancels, so that no step is spent on a reply nobody reads.
            self._batch.remove(sequence)
            if not self._batch:
                self._has_work.clear()

    async def run(self) -> None:
        while await self._has_work.wait():
            await asyncio.sleep(STEP_SECONDS)
            self.step()

    def step(self) -> None:
        for sequence in self._batch:
            if sequence.writer.is_paused:  # Its reader is behind, so it sits this step out.
                continue
            if (token := next(sequence.tokens, None)) is None:
                sequence.finished.set()
            else:
                sequence.writer.write(token)


engine = Engine()


@contextlib.asynccontextmanager
async def lifespan() -> AsyncIterator[None]:
    # If the engine raises, the group ends the process, and so no reply waits for it in vain.
    async with asyncio.TaskGroup() as tasks:
        stepping = tasks.create_task(engine.run())
        yield
        stepping.cancel()


server = seqlane.serve.Server("engine", "1.0", lifespan=lifespan)


@server.push_provider("echo")
async def reply(call: seqlane.OpenParams, writer: ReplyWriter) -> None:
    await engine.generate(call.request.messages[-1].content, writer)


if __name__ == "__main__":
    server.run()
