"""Sources for the stores' tests, and ways to read what they gave."""

import asyncio

from seqlane import Chunk, ToolCall, Usage

from ..support import complete, read_all, text

ANN = {"owner": "ann"}
USAGE = Usage(prompt_tokens=3, completion_tokens=300, total_tokens=2**63 - 1, finish_reason="stop")
EVERY_KIND = [
    Chunk("reasoning", "hm", signature="signed"),
    Chunk("text", "naïve \0 🙂\n"),
    Chunk("text", ""),
    Chunk("event", '{"a":\n1}', name="delta"),
    Chunk("event", "[DONE]"),
    Chunk("tool_call_start", tool_call=ToolCall("c1", "look")),
    Chunk("tool_call_args_delta", '{"q"', tool_call=ToolCall("c1", "look"), arg_chars=4),
    Chunk("tool_call", tool_call=ToolCall("c1", "look", '{"q":1}', thought_signature="t")),
    Chunk("unknown", raw='{"type":"later"}'),
    Chunk("usage", usage=USAGE),
    Chunk("done"),
]


def giving(*items):
    """A source of these chunks, which raises any exception among them."""

    async def source():
        for item in items:
            if isinstance(item, BaseException):
                raise item
            yield item

    return source


def streaming(*texts):
    """A source that gives a stream, which has all of its chunks."""
    return lambda: complete([text(each) for each in texts])


class Live:
    """A source that gives what it is told to, when it is told to."""

    def __init__(self, *items):
        self.calls = 0
        self.closed = asyncio.Event()
        self._items = asyncio.Queue()
        self.give(*items)

    def give(self, *items):
        """`None` is the clean end."""
        for item in items:
            self._items.put_nowait(item)

    async def __call__(self):
        self.calls += 1
        try:
            while (item := await self._items.get()) is not None:
                if isinstance(item, BaseException):
                    raise item
                yield item
        finally:
            self.closed.set()


async def read(store, id="r", after=None):
    """The texts of Ann's reply, and its error."""
    async with store.attach(id, after=after, **ANN) as stream:
        return await read_all(stream)


async def take(stream, count):
    return [(await anext(stream)).text for _ in range(count)]


async def finished(runner, reader, *items, id="r"):
    """Start a reply, and return once the reading store has seen its end."""
    assert await runner.start(id, giving(*items), **ANN)
    return await read(reader, id)
