"""A stand-in for a model, behind the example gateway. It reports to the file named by NOTES."""

import asyncio
import os

import seqlane
from seqlane import Chunk, ToolCall, Usage

server = seqlane.serve.Server("demo", "1.0")


def note(words):
    with open(os.environ["NOTES"], "a") as notes:
        print(words, file=notes)


@server.provider("fake/x")
async def reply(call):
    last = call.request.messages[-1]
    yield Chunk("reasoning", "thinking")
    yield f"{last.role} said {last.content}"
    if last.content == "worker":
        yield f" {os.getppid()}"
    if last.content == "fail":
        raise RuntimeError("out of memory")
    if last.content.startswith("stall"):
        try:
            await asyncio.Event().wait()
        finally:
            note(f"cancelled {last.content}")
    for index, tool in enumerate(call.request.tools):
        yield Chunk("tool_call", tool_call=ToolCall(f"call_{index}", tool.name, "{}"))
    finish_reason = "tool_calls" if call.request.tools else "stop"
    yield Chunk(
        "usage",
        usage=Usage(
            prompt_tokens=1, completion_tokens=2, total_tokens=3, finish_reason=finish_reason
        ),
    )


note(f"started {os.getpid()}")
server.run()
