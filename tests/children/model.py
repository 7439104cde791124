"""A stand-in for a model, behind the example gateway. It reports to the file named by NOTES."""

import asyncio
import json
import os
import sys

import seqlane
from seqlane import Chunk, ToolCall, Usage

server = seqlane.serve.Server("demo", "1.0")
prompts_seen = set()


def note(words):
    with open(os.environ["NOTES"], "a") as notes:
        print(words, file=notes)


async def stall(prompt):
    note(f"waiting: {prompt}")
    try:
        await asyncio.Event().wait()
    finally:
        note(f"cancelled: {prompt}")


async def misbehave_first(prompt):
    is_new = prompt not in prompts_seen
    prompts_seen.add(prompt)
    if prompt == "too long":
        raise seqlane.ProviderFailedError(prompt, code="context_length_exceeded", status=400)
    if prompt == "too many":
        raise seqlane.StreamInterruptedError(prompt, status=429, retry_after=60)
    if prompt == "busy once" and is_new:
        raise seqlane.StreamInterruptedError(prompt, status=503, retry_after=0)
    if prompt.startswith("think"):
        await stall(prompt)


async def misbehave_later(prompt):
    if prompt == "fail":
        raise RuntimeError("out of memory")
    if prompt == "crash":
        print("ValueError: another user's prompt", file=sys.stderr, flush=True)
        await asyncio.sleep(0)
        os._exit(1)
    if prompt.startswith("stall"):
        await stall(prompt)


@server.provider("fake/x")
async def reply(call):
    request, last = call.request, call.request.messages[-1]
    await misbehave_first(last.content)
    yield Chunk("reasoning", "thinking", signature="c2ln")
    if last.content == "options":
        yield json.dumps([request.options, request.metadata, call.effort])
    elif last.role == "tool":
        turn = request.messages[1]
        yield f"{turn.reasoning_signature} {turn.tool_calls[0].thought_signature} {last.content}"
    else:
        yield f"{last.role} said {last.content}"
    await misbehave_later(last.content)
    for index, tool in enumerate(request.tools):
        yield Chunk("tool_call", tool_call=ToolCall(f"call_{index}", tool.name, "{}", "dG9vbA"))
    yield Chunk("usage", usage=Usage(prompt_tokens=1, completion_tokens=2, total_tokens=3))


note(f"started {os.getpid()}")
server.run()
