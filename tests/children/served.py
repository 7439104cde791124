"""A sidecar built on `seqlane.serve`. The prompt picks what its generator does."""

import asyncio
import json
import os

import seqlane
from seqlane import Chunk, ToolCall, Usage

print("printed before run()")
server = seqlane.serve.Server("served", "1.0")
notes = {"closed": []}


@server.provider("fake/x", context_window=8192, efforts=["low"])
async def reply(call):
    prompt = call.request.messages[-1].content
    try:
        match prompt:
            case "notes":
                yield json.dumps(notes)
            case "request":
                yield repr((call.model, call.effort, call.request))
            case "rich":
                print("a stray print")
                os.system("echo a stray child")
                yield Chunk("reasoning", "hm", signature="s")
                yield ""
                yield Chunk("tool_call_args_delta", tool_call=ToolCall("c", "f"), arg_chars=2)
                yield Chunk("usage", usage=Usage(total_tokens=1))
            case "large":
                yield Chunk("reasoning", "\0🙂" * 3_000_000, signature="s")
            case "slow open":
                await asyncio.Event().wait()
            case "endless":
                while True:
                    yield "x" * 1000
            case _:
                yield "a"
                yield eval(prompt)
    finally:
        notes["closed"].append(prompt)


def throw(error):
    raise error


server.run()
